apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  annotations:
    sandbar.dev/applied: 097a3c067c25f8c80f85322084c57c1f
  labels:
    sandbar.dev/machine: warm-10db4f93a7
    sandbar.dev/sandbox: lab
  name: warm-10db4f93a7
  namespace: default
  ownerReferences:
  - apiVersion: sandbar.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Sandbox
    name: lab
    uid: c0250f22-f33f-465e-8039-839ec20fae85
spec:
  dataVolumeTemplates:
  - metadata:
      name: warm-10db4f93a7-root
    spec:
      source:
        registry:
          url: docker://quay.io/containerdisks/debian:12
      storage:
        resources:
          requests:
            storage: 20Gi
  runStrategy: Always
  template:
    metadata:
      annotations:
        sandbar.dev/at-start: a205f206e93c4dadf3492da838c1c8d5
      labels:
        sandbar.dev/machine: warm-10db4f93a7
        team: a
    spec:
      domain:
        cpu:
          cores: 1
          sockets: 2
          threads: 1
        devices:
          disks:
          - bootOrder: 1
            disk:
              bus: virtio
            name: root
          - disk:
              bus: virtio
            name: cloudinit
          - disk:
              bus: virtio
            name: agent
            serial: sandbar-agent
          - disk:
              bus: virtio
            name: volume-scratch
            serial: sbx-4ab00021f1f131a3
          interfaces:
          - macAddress: 02:a3:c7:f8:65:62
            masquerade: {}
            name: default
          rng: {}
        firmware:
          uuid: 8429c406-0004-5ddf-af62-2d1d9f1e5e41
        memory:
          guest: 2Gi
        resources:
          limits:
            cpu: "2"
      hostname: warm-10db4f93a7
      networks:
      - name: default
        pod: {}
      tolerations:
      - key: sandboxes
        operator: Exists
      volumes:
      - dataVolume:
          name: warm-10db4f93a7-root
        name: root
      - cloudInitNoCloud:
          secretRef:
            name: warm-10db4f93a7
        name: cloudinit
      - containerDisk:
          image: registry.example/sandbar:dev
        name: agent
      - emptyDisk:
          capacity: 1Gi
        name: volume-scratch
status: {}
