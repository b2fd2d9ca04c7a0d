# Without a configuration: plain body-based routing.
apiVersion: llm-d.ai/v1alpha1
kind: PayloadProcessorConfig
plugins:
  - type: body-field-to-header
    name: model-extractor
    parameters:
      fieldName: model
      headerName: X-Gateway-Model-Name
  - type: base-model-to-header
profiles:
  - name: default
    plugins:
      request:
        - pluginRef: model-extractor
        - pluginRef: base-model-to-header
