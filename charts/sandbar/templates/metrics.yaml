{{- if .Values.metrics.enabled }}
apiVersion: v1
kind: Service
{{ include "sandbar.metadata" (list $ "-metrics" .Release.Namespace dict) }}
spec:
  selector:
    {{- include "sandbar.labels" . | nindent 4 }}
  ports:
  - {name: metrics, port: 8443, targetPort: metrics}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "sandbar.metadata" (list $ "-metrics-reader" "" dict) }}
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
{{- with .Values.metrics.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "sandbar.metadata" (list $ "-metrics-reader" "" dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $.Release.Name }}-metrics-reader}
subjects:
{{- range . }}
- {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ quote .namespace }}}
{{- end }}
{{- end }}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "sandbar.metadata" (list $ "" .Release.Namespace .Values.metrics.serviceMonitor.labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "sandbar.labels" . | nindent 6 }}
  endpoints:
  - port: metrics
    scheme: https
    # A pool's namespace label is the pool's, not the manager's.
    honorLabels: true
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    # The manager signs its own certificate at each start.
    tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- if .Values.metrics.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "sandbar.metadata" (list $ "" .Release.Namespace .Values.metrics.alerts.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "sandbar.metadata" (list $ "-dashboard" .Release.Namespace .Values.metrics.dashboard.labels) }}
data:
  sandbar.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
