# Models may live in any namespace. The operator creates the tenants' namespaces itself.
apiVersion: v1
kind: Namespace
metadata:
  name: llm
