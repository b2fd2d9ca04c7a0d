# The stage after Kuadrant: it prepares the request for that model's backend.
apiVersion: llm-d.ai/v1alpha1
kind: PayloadProcessorConfig
plugins:
  - type: maas-headers-guard
  - type: stream-usage-enforcer
  - type: model-provider-resolver
  - type: api-translation
  - type: apikey-injection
profiles:
  - name: default
    plugins:
      request:
        - pluginRef: maas-headers-guard
        - pluginRef: stream-usage-enforcer
        - pluginRef: model-provider-resolver
        - pluginRef: api-translation
        - pluginRef: apikey-injection
