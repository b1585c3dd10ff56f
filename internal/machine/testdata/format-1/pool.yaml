apiVersion: sandbar.dev/v1alpha1
kind: SandboxPool
metadata: {name: warm, namespace: default, generation: 1}
spec: {templateRef: {name: base}, replicas: 1}
status: {observedGeneration: 1, replicas: 1, readyReplicas: 1, availableReplicas: 1}
