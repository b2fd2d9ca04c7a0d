{{- if .Values.postgresql.enabled }}
{{- $namespace := include "maas.apiNamespace" . }}
{{- /* The operator generates this Secret, so that each render is the same. */}}
{{- include "maas.validateTrialSecret" (list . "maas-db-config") }}
apiVersion: v1
kind: Service
metadata:
  name: maas-postgresql
  namespace: {{ quote $namespace }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  selector: {app: maas-postgresql}
  ports:
    - {name: postgresql, port: 5432, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: maas-postgresql
  namespace: {{ quote $namespace }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app: maas-postgresql}
  ingress:
    - ports:
        - {port: 5432, protocol: TCP}
      from:
        - podSelector:
            matchLabels: {app: maas-api}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: maas-postgresql
  namespace: {{ quote $namespace }}
  labels: {{- include "maas.labels" . | nindent 4 }}
spec:
  serviceName: maas-postgresql
  selector:
    matchLabels: {app: maas-postgresql}
  template:
    metadata:
      labels: {app: maas-postgresql}
    spec:
      automountServiceAccountToken: false
      securityContext: {{- include "maas.databaseSecurity" . | nindent 8 }}
      containers:
        - name: postgresql
          image: {{ quote .Values.postgresql.image }}
          env:
            - {name: POSTGRES_USER, value: maas}
            - {name: PGDATA, value: /var/lib/postgresql/data/maas}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: maas-db-config, key: password}
          ports:
            - {name: postgresql, containerPort: 5432, protocol: TCP}
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=maas]
            periodSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext: {{- include "maas.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: sockets, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: sockets, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates: {{- include "maas.volumeClaimTemplates" .Values.postgresql | nindent 4 }}
{{- end }}
