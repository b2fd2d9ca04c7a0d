# Without TLS there is no DestinationRule. The model gets its policies like any other.
apiVersion: maas.opendatahub.io/v1alpha1
kind: ExternalModel
metadata:
  name: lab
  namespace: llm
  annotations: {maas.opendatahub.io/port: "8000", maas.opendatahub.io/tls: "F"}
spec: {provider: openai, targetModel: small, endpoint: gpu.lab.example, credentialRef: {name: key}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata: {name: lab, namespace: llm}
spec: {modelRef: {kind: ExternalModel, name: lab}}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSSubscription
metadata: {name: free, namespace: models-as-a-service}
spec:
  owner: {groups: [{name: staff}]}
  modelRefs: [{name: lab, namespace: llm, tokenRateLimits: [{limit: 100, window: 1m}]}]
