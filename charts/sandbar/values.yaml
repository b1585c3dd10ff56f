image:
  # Required: where `make image-push` put the image. VMs in every namespace pull it too, as their agent disk.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., to pin the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For the manager's pods only.
imagePullSecrets: []
# The agent disk of VMs that are made or started. Default: the manager's image.
agentImage: ""

# The namespaces to serve; they must exist. Empty: all of them.
namespaces: []
# Where KubeVirt runs; on OpenShift, openshift-cnv. Sandboxes' network policies admit its virt-api.
kubevirtNamespace: kubevirt
# How the manager reaches agents: direct (the pod IP) or portforward (through the API server).
guestDialer: direct
network:
  # More addresses or CIDRs at which guests may reach port 53, or [any]. `kubectl sandbox doctor` says when it is needed.
  dnsServers: []
  # The ranges of your pods, Services and nodes, if they are not private ones. Guests with egress: Internet cannot reach them.
  privateRanges: []
# More flags for the manager, such as --user-data-limit.
extraArgs: []

crds:
  # They are upgraded with the chart, and stay when it is uninstalled. Turn off for a second release.
  install: true
userRoles:
  # Adds Sandbar's kinds to the view, edit and admin roles.
  install: true

replicas: 2
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

metrics:
  enabled: true
  # Service accounts that may read the metrics, as {namespace, name}.
  readers: []
  # These two need the Prometheus operator's CRDs.
  serviceMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
