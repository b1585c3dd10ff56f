{{/* Sandboxes' network policies admit the manager by the first of these labels. */}}
{{- define "sandbar.labels" -}}
app.kubernetes.io/name: sandbar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sandbar.image" -}}
{{ required "set image.repository to where `make image-push` put the image: none is published" .Values.image.repository }}:
{{- .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Takes (list $ NAME-SUFFIX NAMESPACE EXTRA-LABELS). The namespace is "" for a cluster-wide object. */}}
{{- define "sandbar.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ print $root.Release.Name (index . 1) | quote }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- merge (include "sandbar.labels" $root | fromYaml) (index . 3) | toYaml | nindent 4 }}
{{- end }}

{{/* Takes (list $ NAME-SUFFIX NAMESPACE RULES), and gives the manager those rules. */}}
{{- define "sandbar.grant" -}}
{{- $root := index . 0 }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 2)) }}
{{- $metadata := include "sandbar.metadata" (append (initial .) dict) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
{{ toYaml (last .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ print $root.Release.Name (index . 1) | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ quote $root.Release.Name }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
