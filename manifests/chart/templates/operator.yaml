{{- /* A selector cannot change, so one that is taken over keeps its own. */}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace "maas-controller" }}
{{- $ours := dict "control-plane" "maas-controller" }}
{{- $selector := dig "spec" "selector" "matchLabels" $ours $live }}
{{- $names := merge (dict "app.kubernetes.io/name" "maas-controller") $ours (include "maas.labels" . | fromYaml) }}
{{- $mounted := ne .Values.certificates.source "operator" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: maas-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $names | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{- merge (dict) $selector $names | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: maas-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $ours | nindent 14 }}
      {{- with .Values.image.pullSecret }}
      imagePullSecrets:
        - name: {{ quote . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: manager
          image: {{ include "maas.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [maas-operator]
          args:
            - run
            - --leader-elect
            - --enforcement={{ .Values.enforcement }}
            - --gateway-name={{ .Values.gateway.name }}
            - --gateway-namespace={{ .Values.gateway.namespace }}
            - --maas-subscription-namespace={{ .Values.namespaces.subscriptions }}
            - --aitenant-namespace={{ .Values.namespaces.aitenants }}
            - --maas-api-namespace={{ .Values.namespaces.api | default "$(POD_NAMESPACE)" }}
            - --certificates={{ .Values.certificates.source }}
            {{- if eq .Values.certificates.source "cert-manager" }}
            - --certificate-issuer={{ .Values.certificates.issuer }}
            {{- end }}
            {{- with .Values.image.pullSecret }}
            - --image-pull-secret={{ . }}
            {{- end }}
            {{- with .Values.trustedCA.configMap }}
            - --trusted-ca-configmap={{ . }}
            {{- end }}
            {{- with .Values.proxy.url }}
            - {{ print "--https-proxy=" . | quote }}
            {{- end }}
            {{- with .Values.proxy.noProxy }}
            - {{ join "," . | print "--no-proxy=" | quote }}
            {{- end }}
            {{- if .Values.postgresql.enabled }}
            - --trial-postgresql
            {{- end }}
            {{- if .Values.valkey.enabled }}
            - --trial-valkey
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: RELATED_IMAGE_MAAS_OPERATOR
              value: {{ include "maas.image" . | quote }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
            - {name: probes, containerPort: 8081, protocol: TCP}
            - {name: webhooks, containerPort: 9443, protocol: TCP}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The API server goes on sending reviews until it hears that the pod is leaving.
            preStop:
              sleep: {seconds: 5}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "maas.containerSecurity" . | nindent 12 }}
          {{- if $mounted }}
          volumeMounts:
            - name: webhook-cert
              mountPath: /tmp/k8s-webhook-server/serving-certs
              readOnly: true
      volumes:
        - name: webhook-cert
          secret: {secretName: maas-controller-webhook-cert}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: maas-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $ours | nindent 6 }}
