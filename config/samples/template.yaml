# What a team's Sandboxes share. See pool.yaml for spares of it, and from-template.yaml for a Sandbox.
apiVersion: sandbar.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: base
spec:
  machine:
    image: quay.io/containerdisks/debian:12
  recipe:
    env:
      - name: WORKSPACE
        value: /srv/work
    steps:
      - name: tools
        message: installing tools
        packages: [git, jq]
      - name: workspace
        run: mkdir -p "$WORKSPACE"
  lifetime:
    ttl: 8h # counts for each Sandbox from its creation; spares do not expire
