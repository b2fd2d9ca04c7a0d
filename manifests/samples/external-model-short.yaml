# A model at one provider, in a single object.
apiVersion: v1
kind: Secret
metadata:
  name: openai
  namespace: llm
  labels:
    inference.llm-d.ai/ipp-managed: "true"
stringData:
  api-key: replace-me
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: ExternalModel
metadata:
  name: gpt
  namespace: llm
spec:
  provider: openai
  targetModel: gpt-4o-mini
  endpoint: api.openai.com
  credentialRef: {name: openai}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata:
  name: gpt
  namespace: llm
spec:
  modelRef: {kind: ExternalModel, name: gpt}
