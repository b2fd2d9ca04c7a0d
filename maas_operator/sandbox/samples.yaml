# Three models, and two tiers of callers.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: small, namespace: llm}
spec:
  model: {name: sandbox/small, uri: "hf://sandbox/small"}
  router: {route: {}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: small, namespace: llm}
spec:
  modelRef: {kind: LLMInferenceService, name: small}
---
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: large, namespace: llm}
spec:
  model: {name: sandbox/large, uri: "hf://sandbox/large"}
  router: {route: {}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: large, namespace: llm}
spec:
  modelRef: {kind: LLMInferenceService, name: large}
---
apiVersion: v1
kind: Secret
metadata:
  name: anthropic
  namespace: llm
  labels: {inference.llm-d.ai/ipp-managed: "true"}
stringData: {api-key: simulated-anthropic-key}
---
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalProvider
metadata: {name: anthropic, namespace: llm}
spec:
  provider: anthropic
  endpoint: anthropic.sandbox.test
  auth: {type: apikey, secretRef: {name: anthropic}}
---
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalModel
metadata: {name: claude, namespace: llm}
spec:
  externalProviderRefs:
    - ref: {name: anthropic}
      targetModel: claude-simulated
      apiFormat: messages
      path: /v1/messages
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: claude, namespace: llm}
spec:
  modelRef: {kind: ExternalModel, name: claude}
---
# Free: anyone with a token may spend a little on the small model.
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSAuthPolicy
metadata: {name: free, namespace: models-as-a-service}
spec:
  modelRefs: [{name: small, namespace: llm}]
  subjects:
    groups: [{name: "system:authenticated"}]
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata: {name: free, namespace: models-as-a-service}
spec:
  owner:
    groups: [{name: "system:authenticated"}]
  modelRefs:
    - name: small
      namespace: llm
      tokenRateLimits: [{limit: 500, window: 1m}]
---
# Premium: the ServiceAccounts of one namespace get every model.
apiVersion: v1
kind: Namespace
metadata: {name: premium-users}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSAuthPolicy
metadata: {name: premium, namespace: models-as-a-service}
spec:
  modelRefs:
    - {name: large, namespace: llm}
    - {name: claude, namespace: llm}
  subjects:
    groups: [{name: "system:serviceaccounts:premium-users"}]
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata: {name: premium, namespace: models-as-a-service}
spec:
  priority: 10
  owner:
    groups: [{name: "system:serviceaccounts:premium-users"}]
  modelRefs:
    - name: small
      namespace: llm
      tokenRateLimits: [{limit: 100000, window: 1m}]
    - name: large
      namespace: llm
      tokenRateLimits: [{limit: 50000, window: 1m}, {limit: 1000000, window: 24h}]
    - name: claude
      namespace: llm
      tokenRateLimits: [{limit: 50000, window: 1m}]
