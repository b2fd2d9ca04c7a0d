# values.schema.json describes each value; docs/install.md lists them.
image:
  repository: localhost/maas-operator
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecret: ""

enforcement: kuadrant

gateway:
  name: maas-default-gateway
  namespace: openshift-ingress

namespaces:
  subscriptions: models-as-a-service
  aitenants: redhat-ai-gateway-infra
  api: ""

certificates:
  source: operator
  issuer: rhai-ca-issuer

trustedCA:
  configMap: ""

proxy:
  url: ""
  noProxy: []

crds:
  install: true

replicas: 2
resources:
  requests: {cpu: 50m, memory: 256Mi}
  limits: {memory: 1Gi}
extraArgs: []
extraEnv: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

monitoring:
  podMonitor: false
  alerts: false
  dashboard: false
  labels: {}

postgresql:
  enabled: false
  image: docker.io/library/postgres:17
  storage: 1Gi
  storageClass: ""

valkey:
  enabled: false
  image: docker.io/valkey/valkey:8
  storage: 1Gi
  storageClass: ""
