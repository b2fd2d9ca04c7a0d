{{- /* Templates rather than a crds/ folder, which Helm would never upgrade. */}}
{{- if .Values.crds.install }}
{{- /* Deleting a CRD deletes its resources, so neither Helm, Argo CD nor Flux may do that. */}}
{{- $annotations := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled"
}}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
{{- $crd := merge ($.Files.Get $path | fromYaml) (dict "metadata" (dict "annotations" $annotations)) }}
{{ include "maas.labelledObject" (list $ $crd) }}
{{- end }}
{{- end }}
