{{- if .Values.valkey.enabled }}
{{- $namespace := include "maas.apiNamespace" . }}
{{- /* The operator generates this Secret, so that each render is the same. */}}
{{- include "maas.validateTrialSecret" (list . "maas-valkey-config") }}
apiVersion: v1
kind: Service
metadata:
  name: maas-valkey
  namespace: {{ quote $namespace }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  selector: {app: maas-valkey}
  ports:
    - {name: valkey, port: 6379, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: maas-valkey
  namespace: {{ quote $namespace }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app: maas-valkey}
  ingress:
    - ports:
        - {port: 6379, protocol: TCP}
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote .Values.gateway.namespace }}
          podSelector:
            matchLabels: {app: payload-enforcement}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: maas-valkey
  namespace: {{ quote $namespace }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  serviceName: maas-valkey
  selector:
    matchLabels: {app: maas-valkey}
  template:
    metadata:
      labels: {app: maas-valkey}
    spec:
      automountServiceAccountToken: false
      securityContext: {{- include "maas.databaseSecurity" . | nindent 8 }}
      containers:
        - name: valkey
          image: {{ quote .Values.valkey.image }}
          command: [valkey-server]
          # When full it refuses, and so do calls: an evicted counter would be a fresh budget.
          args: [--requirepass, $(PASSWORD), --maxmemory, 192mb, --dir, /data, --appendonly, "yes", --save, ""]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: maas-valkey-config, key: password}
          ports:
            - {name: valkey, containerPort: 6379, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 5
          resources:
            requests: {cpu: 25m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext: {{- include "maas.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates: {{- include "maas.volumeClaimTemplates" .Values.valkey | nindent 4 }}
{{- end }}
