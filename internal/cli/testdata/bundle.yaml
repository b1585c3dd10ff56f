# A Sandbox with all that it refers to, and an object that is none of Sandbar's business.
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: lab
spec:
  templateRef: {name: base}
  machine: {cpus: 3}
  network:
    ports: [{name: http, port: 80}]
  recipe:
    env:
      - name: TOKEN
        valueFrom:
          secretKeyRef: {name: ci, key: token}
    steps:
      - name: page
        file:
          path: /srv/index.html
          contentFrom:
            configMapKeyRef: {name: site, key: page}
      - name: check
        run: |
          grep café /srv/index.html
          test -n "$TOKEN"
---
apiVersion: sandbar.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: base
spec:
  machine: {image: "quay.io/containerdisks/debian:12"}
  userData:
    value: |
      #cloud-config
      timezone: Europe/Oslo
  recipe:
    script: echo from-the-template
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
data:
  page: a café page
---
apiVersion: v1
kind: Secret
metadata:
  name: ci
stringData:
  token: not-for-the-vm-object
---
apiVersion: batch/v1
kind: Job
metadata:
  name: lab
