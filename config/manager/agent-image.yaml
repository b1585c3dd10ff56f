# Makes an overlay's `images` change the agent disk's image along with the manager's.
images:
- kind: Deployment
  path: spec/template/spec/containers/env/value
