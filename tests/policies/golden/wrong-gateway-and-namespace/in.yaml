# A route on another Gateway gets nothing, and only the tenant's own subscription counts.
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: granite, namespace: llm}
spec: {modelRef: {kind: LLMInferenceService, name: granite}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: stray, namespace: llm}
spec: {modelRef: {kind: LLMInferenceService, name: stray}}
---
apiVersion: serving.kserve.io/v1alpha1
kind: LLMInferenceService
metadata: {name: stray, namespace: llm}
spec: {router: {route: {}, gateway: {refs: [{name: other, namespace: gateways}]}}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata: {name: free, namespace: models-as-a-service}
spec:
  owner: {groups: [{name: staff}]}
  modelRefs:
    - {name: granite, namespace: llm, tokenRateLimits: [{limit: 100, window: 1m}]}
    - {name: stray, namespace: llm, tokenRateLimits: [{limit: 100, window: 1m}]}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata: {name: self-service, namespace: llm}
spec:
  owner: {groups: [{name: staff}]}
  modelRefs: [{name: granite, namespace: llm, tokenRateLimits: [{limit: 999999, window: 1s}]}]
