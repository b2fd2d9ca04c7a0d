# Two grants and two subscriptions become one policy of each kind.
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
  subjects: {groups: [{name: staff}, {name: 'a"b\c'}]}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSAuthPolicy
metadata: {name: robots, namespace: models-as-a-service}
spec:
  modelRefs: [{name: granite, namespace: llm}]
  subjects: {users: ["system:serviceaccount:ci:bot"], groups: [{name: staff}]}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata: {name: free, namespace: models-as-a-service}
spec:
  owner: {groups: [{name: staff}]}
  modelRefs:
    - {name: granite, namespace: llm, tokenRateLimits: [{limit: 100, window: 1m}]}
---
# Of two rates with equal windows, the tighter is kept.
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata: {name: premium, namespace: models-as-a-service}
spec:
  priority: 10
  owner: {users: ["system:serviceaccount:ci:bot"]}
  modelRefs:
    - name: granite
      namespace: llm
      tokenRateLimits:
        - {limit: 9000, window: 1m}
        - {limit: 5000, window: 60s}
        - {limit: 1000000, window: 24h}
