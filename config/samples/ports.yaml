# A server behind the Service "ports". Only pods labelled role=client reach it, and it reaches nothing.
# From your machine: kubectl sandbox port-forward ports 8080
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: ports
spec:
  machine:
    image: quay.io/containerdisks/debian:12
  recipe:
    steps:
      - name: page
        file:
          path: /srv/www/index.html
          content: |
            behind the fence
      - name: server
        service:
          name: www
          command: python3 -m http.server --directory /srv/www 8080
      - name: check
        run: python3 -c 'import urllib.request as r; r.urlopen("http://127.0.0.1:8080")'
        retries: 5
  network:
    ports:
      - name: http
        port: 8080
    allowFrom:
      - podSelector:
          matchLabels:
            role: client
    egress: None
