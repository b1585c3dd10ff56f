# nginx behind a Service. Edit the page or the site and apply again: only what changed is done again.
# Try it with: kubectl sandbox port-forward web 8080:80
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: web
spec:
  machine:
    image: quay.io/containerdisks/debian:12
  network:
    ports:
      - name: http
        port: 80
  recipe:
    steps:
      - name: packages
        message: installing nginx
        packages: [nginx-light, curl]
      - name: page
        file:
          path: /srv/www/index.html
          content: |
            <h1>Hello from Sandbar</h1>
      - name: site
        file:
          path: /etc/nginx/sites-available/default
          content: |
            server {
                listen 80 default_server;
                root /srv/www;
            }
      - name: nginx
        message: starting nginx
        service:
          name: nginx
        watch: [site] # a new page needs no restart
      - name: check
        message: fetching the page
        run: curl -fsS http://localhost/
        retries: 3
        timeout: 30s
