# Docker, with its images on a scratch disk of their own. Needs the internet.
# Try it with: kubectl sandbox exec docker -- docker run --rm hello-world
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: docker
spec:
  machine:
    image: quay.io/containerdisks/debian:12
    cpus: 2
    memory: 4Gi
    volumes:
      - name: docker
        mountPath: /var/lib/docker
        emptyDisk:
          size: 30Gi
  recipe:
    steps:
      - name: settings
        file:
          path: /etc/docker/daemon.json
          # A cluster's overlay network often carries less than 1500 bytes a packet.
          content: |
            {"log-driver": "local", "mtu": 1400}
      - name: packages
        message: installing Docker
        packages: [docker.io, apparmor]
      - name: access
        user:
          name: debian
          groups: [docker]
      - name: docker
        message: starting Docker
        service:
          name: docker
        watch: [settings]
      - name: check
        runAs: debian
        run: docker info
        retries: 5
        timeout: 1m
