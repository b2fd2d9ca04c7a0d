# A model that KServe runs, published at /llm/granite.
apiVersion: serving.kserve.io/v1alpha1
kind: LLMInferenceService
metadata:
  name: granite
  namespace: llm
spec:
  model:
    name: ibm-granite/granite-3.3-2b-instruct
    uri: hf://ibm-granite/granite-3.3-2b-instruct
  router:
    route: {}
    gateway:
      refs:
        - {name: maas-default-gateway, namespace: openshift-ingress}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata:
  name: granite
  namespace: llm
spec:
  modelRef: {kind: LLMInferenceService, name: granite}
