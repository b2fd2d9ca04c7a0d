{{- $source := .Values.certificates.source }}
{{- $configuration := tpl (.Files.Get "generated/webhooks.yaml") . | fromYaml }}
{{- $service := (first $configuration.webhooks).clientConfig.service.name }}
{{- /* Whoever issues the certificate also fills in caBundle. */}}
{{- if eq $source "openshift" }}
{{- $_ := set $configuration.metadata "annotations" (dict "service.beta.openshift.io/inject-cabundle" "true") }}
{{- else if eq $source "cert-manager" }}
{{- $_ := set $configuration.metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/maas-controller-webhook-cert" .Release.Namespace)) }}
{{- end }}
{{ include "maas.labelledObject" (list . $configuration) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "maas.labels" . | nindent 4 }}
  {{- if eq $source "openshift" }}
  annotations:
    service.beta.openshift.io/serving-cert-secret-name: maas-controller-webhook-cert
  {{- end }}
spec:
  selector:
    control-plane: maas-controller
  ports:
    - {port: 443, targetPort: 9443, protocol: TCP}
{{- if eq $source "cert-manager" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: maas-controller-webhook-cert
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  secretName: maas-controller-webhook-cert
  privateKey: {algorithm: ECDSA, size: 256}
  dnsNames:
    - {{ $service }}.{{ .Release.Namespace }}.svc
    - {{ $service }}.{{ .Release.Namespace }}.svc.cluster.local
  issuerRef:
    kind: ClusterIssuer
    name: {{ .Values.certificates.issuer | quote }}
{{- end }}
