# Three steps that need no network. Afterwards: kubectl sandbox exec hello -- cat /srv/hello/report
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: hello
spec:
  machine:
    image: quay.io/containerdisks/debian:12
  recipe:
    env:
      - name: GREETING
        value: Hello from Sandbar
    steps:
      - name: directory
        message: making /srv/hello
        file:
          path: /srv/hello
          state: Directory
      - name: report
        message: writing the report
        run: echo "$GREETING on $(hostname), Linux $(uname -r)" >/srv/hello/report
      - name: check
        message: checking the report
        run: grep -F "$GREETING" /srv/hello/report
