# The three kinds of disk. Needs a default StorageClass, and CDI for machine.disk.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: disks-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata:
  name: disks
spec:
  machine:
    image: quay.io/containerdisks/debian:12
    disk: # outlives a stop, and goes with the Sandbox
      size: 10Gi
    volumes:
      - name: home # outlives the Sandbox
        mountPath: /home/dev
        claimName: disks-home
      - name: scratch # blank after every stop
        mountPath: /scratch
        emptyDisk:
          size: 1Gi
  recipe:
    steps:
      - name: account
        user:
          name: dev
          uid: 2000 # the same in every Sandbox that mounts the claim
      - name: note
        runAs: dev
        run: echo "set up on $(hostname)" >>history
