{{- /* Helm never upgrades what is in crds/, so these are templates. Deleting one would delete every Sandbox. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/sandbar.dev_*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := set $crd.metadata.annotations "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
