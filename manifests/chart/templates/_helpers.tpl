{{- define "maas.labels" -}}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" | quote }}
app.kubernetes.io/name: {{ .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
app.kubernetes.io/part-of: models-as-a-service
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list $ OBJECT). Prints OBJECT as a YAML document with the chart's labels added. */}}
{{- define "maas.labelledObject" -}}
{{- $labels := include "maas.labels" (first .) | fromYaml -}}
---
{{ merge (last .) (dict "metadata" (dict "labels" $labels)) | toYaml }}
{{- end }}

{{- define "maas.image" -}}
{{- with .Values.image -}}
{{- /* A number in a values file is a float64, which toString prints as 2.0270108e+07. */ -}}
{{- $tag := kindIs "float64" .tag | ternary (toJson .tag) (print .tag | trimPrefix "<nil>") -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ $tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "maas.apiNamespace" -}}
{{ .Values.namespaces.api | default .Release.Namespace }}
{{- end }}

{{- define "maas.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The databases' images start as root unless told a user. OpenShift assigns one itself. */}}
{{- define "maas.databaseSecurity" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
runAsUser: 999
runAsGroup: 999
fsGroup: 999
fsGroupChangePolicy: OnRootMismatch
{{- end }}
{{- end }}

{{/* Takes a trial database's values. */}}
{{- define "maas.volumeClaimTemplates" -}}
- metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests: {storage: {{ quote .storage }}}
{{- end }}

{{/* Takes (list $ SECRET). Fails if SECRET exists and is not a trial database's. */}}
{{- define "maas.validateTrialSecret" -}}
{{- $namespace := include "maas.apiNamespace" (first .) }}
{{- $live := lookup "v1" "Secret" $namespace (last .) }}
{{- if and $live (not (dig "data" "password" "" $live)) }}
{{- fail (printf "Secret %s/%s already names a database. Turn the chart's own off, or delete that Secret." $namespace (last .)) }}
{{- end }}
{{- end }}
