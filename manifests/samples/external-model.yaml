# A model at a provider. Several models can share a provider, and a model can have several.
apiVersion: v1
kind: Secret
metadata:
  name: anthropic
  namespace: llm
  labels:
    inference.llm-d.ai/ipp-managed: "true"
stringData:
  api-key: replace-me
---
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalProvider
metadata:
  name: anthropic
  namespace: llm
spec:
  provider: anthropic
  endpoint: api.anthropic.com
  auth:
    type: apikey
    secretRef: {name: anthropic}
---
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalModel
metadata:
  name: claude
  namespace: llm
spec:
  externalProviderRefs:
    - ref: {name: anthropic}
      targetModel: claude-sonnet-4-5
      apiFormat: messages
      path: /v1/messages
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata:
  name: claude
  namespace: llm
spec:
  modelRef: {kind: ExternalModel, name: claude}
