apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata: {name: lab, namespace: default, generation: 1, uid: c0250f22-f33f-465e-8039-839ec20fae85}
spec:
  templateRef: {name: base}
  revision: "1"
  sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA]
  recipe:
    steps: [{name: check, run: test -e /srv/page, retries: 3, timeout: 30s}]
  network: {ports: [{name: http, port: 80}]}
  lifetime: {ttl: 2h}
status:
  observedGeneration: 1
  phase: Ready
  virtualMachine: warm-10db4f93a7
  pool: warm
  templateGeneration: 2
  progress: 7/7
  steps: [{run: 1, name: check, state: Succeeded, duration: 30ms, changed: true}]
  readiness: {state: ready, phase: done, readyName: lab, updatedAt: "2026-12-25T19:47:26Z"}
  attemptStartedAt: "2026-12-25T19:47:18Z"
  startedAt: "2026-12-25T19:47:18Z"
  expiresAt: "2026-12-25T21:47:18Z"
  conditions:
  - {type: Ready, status: "True", reason: Ready, message: the recipe finished, observedGeneration: 1, lastTransitionTime: "2026-12-25T19:47:26Z"}
