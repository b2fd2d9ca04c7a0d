# Two providers share a model. The entry whose provider is missing is left out.
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalProvider
metadata: {name: anthropic, namespace: llm}
spec: {provider: anthropic, endpoint: api.anthropic.com, auth: {type: apikey, secretRef: {name: a}}}
---
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalProvider
metadata: {name: vertex, namespace: llm}
spec:
  provider: vertex
  endpoint: aiplatform.googleapis.com
  auth: {type: oauth2, secretRef: {name: v}}
  config: {project: p, anthropicVersion: vertex-2023-10-16}
---
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalModel
metadata: {name: chat, namespace: llm}
spec:
  externalProviderRefs:
    - {ref: {name: anthropic}, targetModel: m, apiFormat: messages, path: /v1/messages, weight: 3}
    - {ref: {name: missing}, targetModel: m, apiFormat: messages, path: /v1/messages}
    - ref: {name: vertex}
      targetModel: m@1
      apiFormat: vertex-messages
      path: "/v1/projects/{project}/models/{model}:rawPredict"
