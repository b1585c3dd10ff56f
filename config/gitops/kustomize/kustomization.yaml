# List this directory under `components`, so that Sandbar's references follow generated and prefixed names.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
- references.yaml
