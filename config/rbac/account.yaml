apiVersion: v1
kind: Namespace
metadata:
  name: sandbar-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandbar
  namespace: sandbar-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandbar
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandbar}
subjects:
- {kind: ServiceAccount, name: sandbar, namespace: sandbar-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandbar
  namespace: sandbar-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandbar}
subjects:
- {kind: ServiceAccount, name: sandbar, namespace: sandbar-system}
