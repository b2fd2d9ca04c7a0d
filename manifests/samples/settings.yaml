# The operator creates the Config and the Tenant. Apply them only to change a setting.
apiVersion: maas.opendatahub.io/v1alpha1
kind: Config
metadata:
  name: default
spec:
  limitadorScrapeInterval: 30s
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: Tenant
metadata:
  name: default-tenant
  namespace: models-as-a-service
spec:
  gatewayRef: {name: maas-default-gateway, namespace: openshift-ingress}
---
# What this sets wins over the Tenant.
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaasTenantConfig
metadata:
  name: default-tenant
  namespace: models-as-a-service
spec:
  apiKeys: {maxExpirationDays: 30}
  payloadProcessing: {replicas: 2}
