{{- range tpl (.Files.Get "generated/rbac.yaml") . | splitList "\n---\n" }}
{{ include "maas.labelledObject" (list $ (fromYaml .)) }}
{{- end }}
