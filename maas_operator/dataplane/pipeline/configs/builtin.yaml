# The only stage under built-in enforcement.
apiVersion: llm-d.ai/v1alpha1
kind: PayloadProcessorConfig
plugins:
  - type: authenticate
  - type: maas-headers-guard
  - type: body-field-to-header
    name: model-extractor
    parameters:
      fieldName: model
      headerName: X-Gateway-Model-Name
  - type: model-provider-resolver
  - type: quota
  - type: stream-usage-enforcer
  - type: api-translation
  - type: apikey-injection
profiles:
  - name: default
    plugins:
      request:
        - pluginRef: authenticate
        - pluginRef: maas-headers-guard
        - pluginRef: model-extractor
        - pluginRef: model-provider-resolver
        - pluginRef: quota
        - pluginRef: stream-usage-enforcer
        - pluginRef: api-translation
        - pluginRef: apikey-injection
