apiVersion: sandbar.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: base, namespace: default, generation: 2}
spec:
  machine:
    image: quay.io/containerdisks/debian:12
    cpus: 2
    memory: 2Gi
    disk: {size: 20Gi}
    volumes: [{name: scratch, mountPath: /scratch, emptyDisk: {size: 1Gi}}]
    podMetadata: {labels: {team: a}}
    resources: {limits: {cpu: "2"}}
    tolerations: [{key: sandboxes, operator: Exists}]
  userData: {value: "#cloud-config\ntimezone: UTC\n"}
  recipe:
    env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: ci, key: token}}}]
    steps:
    - {name: tools, packages: [git]}
    - {name: page, file: {path: /srv/page, content: hello, mode: "0644"}}
    - {name: dev, user: {name: dev, sudo: true}}
    - {name: code, git: {url: "https://git.example/code", path: /srv/code, secretRef: {name: ci}}}
    - {name: web, service: {name: web, command: sleep infinity}, watch: [page]}
    - {name: restart, reboot: {}, watch: []}
