# A Tenant's issuer reaches its models' policies, and its Gateway gets both default denials.
apiVersion: maas.opendatahub.io/v1alpha1
kind: Tenant
metadata: {name: default-tenant, namespace: models-as-a-service}
spec:
  gatewayRef: {name: edge, namespace: gateways}
  externalOIDC: {issuerUrl: "https://id.example/realm", clientId: maas}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: granite, namespace: llm}
spec: {modelRef: {kind: LLMInferenceService, name: granite}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSAuthPolicy
metadata: {name: staff, namespace: models-as-a-service}
spec:
  modelRefs: [{name: granite, namespace: llm}]
  subjects: {groups: [{name: staff}]}
