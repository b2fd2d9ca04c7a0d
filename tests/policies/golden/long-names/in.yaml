# Names that together exceed a label's length stay valid and distinct.
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: &model mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm, namespace: llm}
spec: {modelRef: {kind: LLMInferenceService, name: *model}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata:
  name: sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.a
  namespace: models-as-a-service
spec:
  owner: {groups: [{name: staff}]}
  modelRefs:
    - name: mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm
      namespace: llm
      tokenRateLimits: [{limit: 100, window: 1m}]
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata:
  name: sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.b
  namespace: models-as-a-service
spec:
  owner: {groups: [{name: staff}]}
  modelRefs:
    - name: mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm
      namespace: llm
      tokenRateLimits: [{limit: 100, window: 1m}]
