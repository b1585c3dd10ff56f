# Two VMs of template.yaml, booted and set up. For more: kubectl scale sandboxpool base --replicas=5
apiVersion: sandbar.dev/v1alpha1
kind: SandboxPool
metadata:
  name: base
spec:
  templateRef:
    name: base
  replicas: 2
