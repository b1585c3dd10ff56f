apiVersion: v1
kind: ServiceAccount
{{ include "sandbar.metadata" (list $ "" .Release.Namespace dict) }}

{{- /* The rules are generated from the code. A Role among them is for the manager's own namespace. */}}
{{- range compact (splitList "---\n" (.Files.Get "files/role.yaml")) }}
{{- $role := fromYaml . }}
{{- if eq $role.kind "Role" }}
{{- include "sandbar.grant" (list $ "-leader" $.Release.Namespace $role.rules) }}
{{- else if not $.Values.namespaces }}
{{- include "sandbar.grant" (list $ "" "" $role.rules) }}
{{- else }}
{{- $reviews := list }}
{{- $namespaced := list }}
{{- range $role.rules }}
{{- if has (first .apiGroups) (list "authentication.k8s.io" "authorization.k8s.io") }}
{{- $reviews = append $reviews . }}
{{- else }}
{{- $namespaced = append $namespaced . }}
{{- end }}
{{- end }}
{{- include "sandbar.grant" (list $ "" "" $reviews) }}
{{- range $.Values.namespaces }}
{{- include "sandbar.grant" (list $ "" . $namespaced) }}
{{- end }}
{{- end }}
{{- end }}
