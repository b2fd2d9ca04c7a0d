# A call needs both a grant and a subscription.
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSAuthPolicy
metadata:
  name: staff
  namespace: models-as-a-service
spec:
  subjects:
    groups: [{name: staff}]
  modelRefs:
    - {name: granite, namespace: llm}
    - {name: claude, namespace: llm}
    - {name: gpt, namespace: llm}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata:
  name: standard
  namespace: models-as-a-service
spec:
  owner:
    groups: [{name: staff}]
  modelRefs:
    - name: granite
      namespace: llm
      tokenRateLimits:
        - {limit: 20000, window: 1m}
        - {limit: 2000000, window: 24h}
    - name: claude
      namespace: llm
      tokenRateLimits: [{limit: 100000, window: 24h}]
    - name: gpt
      namespace: llm
      tokenRateLimits: [{limit: 100000, window: 24h}]
