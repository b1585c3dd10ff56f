# Every field of a grain recipe.
apiVersion: grain/v1
kind: sandbox
metadata:
  name: web-dev
  description: A web server, café included
spec:
  image: grain-ubuntu
  cpus: 4
  memory_mb: 3072
  disk_gb: 20
  persistent: true
  arch: aarch64
  gpu: virtio
  network: slirp
  wait: Bootstrap
  ready_timeout: 15m
  userdata: |
    touch /etc/first-boot
  bootstrap:
    ready_name: web
    steps:
      - name: packages
        message: installing nginx
        run: |
          apt-get update
          apt-get install -y nginx
      - name: check
        run: true
  forwards:
    - guest_port: 80
      host_port: 8080
    - guest_port: 53
      proto: udp
  mounts:
    - host: .
      guest: /src
  socket_forwards:
    - host_path: app.sock
      guest_path: /run/app.sock
