# The whole operator. The image is named sandbar: point it at yours with `images` in an overlay (docs/install.md).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../crd
- ../rbac
- ../manager
