apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: maas-provider-tls
  namespace: openshift-ingress
  labels:
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/component: provider-connection
spec:
  host: '*.tls.provider.maas.invalid'
  exportTo:
  - .
  workloadSelector: {}
  trafficPolicy:
    tls:
      mode: SIMPLE
      sni: tls.provider.maas.invalid
      subjectAltNames:
      - tls.provider.maas.invalid
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: maas-anthropic-27fde3f3cc59210a
  namespace: openshift-ingress
  labels:
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/component: provider-connection
    inference.opendatahub.io/external-provider: anthropic
spec:
  host: anthropic-b25921fb7e4cb327.tls.provider.maas.invalid
  exportTo:
  - .
  workloadSelector: {}
  trafficPolicy:
    tls:
      mode: SIMPLE
      subjectAltNames:
      - api.anthropic.com
      sni: api.anthropic.com
    connectionPool:
      tcp:
        tcpKeepalive:
          time: 60s
          interval: 30s
          probes: 4
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: maas-vertex-dee28361139e9c98
  namespace: openshift-ingress
  labels:
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/component: provider-connection
    inference.opendatahub.io/external-provider: vertex
spec:
  host: vertex-79aced0a10aaaf5a.tls.provider.maas.invalid
  exportTo:
  - .
  workloadSelector: {}
  trafficPolicy:
    tls:
      mode: SIMPLE
      subjectAltNames:
      - aiplatform.googleapis.com
      sni: aiplatform.googleapis.com
    connectionPool:
      tcp:
        tcpKeepalive:
          time: 60s
          interval: 30s
          probes: 4
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: maas-anthropic-27fde3f3cc59210a
  namespace: llm
  labels:
    app.kubernetes.io/managed-by: ipp-external-provider-reconciler
    inference.opendatahub.io/external-provider: anthropic
spec:
  hosts:
  - anthropic-b25921fb7e4cb327.tls.provider.maas.invalid
  exportTo:
  - openshift-ingress
  location: MESH_EXTERNAL
  resolution: DNS
  ports:
  - number: 443
    name: https
    protocol: HTTPS
  endpoints:
  - address: api.anthropic.com
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: maas-vertex-dee28361139e9c98
  namespace: llm
  labels:
    app.kubernetes.io/managed-by: ipp-external-provider-reconciler
    inference.opendatahub.io/external-provider: vertex
spec:
  hosts:
  - vertex-79aced0a10aaaf5a.tls.provider.maas.invalid
  exportTo:
  - openshift-ingress
  location: MESH_EXTERNAL
  resolution: DNS
  ports:
  - number: 443
    name: https
    protocol: HTTPS
  endpoints:
  - address: aiplatform.googleapis.com
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: chat
  namespace: llm
  labels:
    app.kubernetes.io/managed-by: ipp-external-model-reconciler
    inference.opendatahub.io/external-model: chat
spec:
  parentRefs:
  - group: gateway.networking.k8s.io
    kind: Gateway
    namespace: openshift-ingress
    name: maas-default-gateway
  rules:
  - matches:
    - path:
        type: PathPrefix
        value: /llm/chat
      headers:
      - type: Exact
        name: x-ipp-selected-provider
        value: anthropic
    - path:
        type: PathPrefix
        value: /
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: llm/chat
      - type: Exact
        name: x-ipp-selected-provider
        value: anthropic
    - path:
        type: PathPrefix
        value: /
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: chat
      - type: Exact
        name: x-ipp-selected-provider
        value: anthropic
    - path:
        type: Exact
        value: /v1/messages
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: llm/chat
      - type: Exact
        name: x-ipp-selected-provider
        value: anthropic
    filters:
    - type: RequestHeaderModifier
      requestHeaderModifier:
        set:
        - name: Host
          value: api.anthropic.com
    backendRefs:
    - group: networking.istio.io
      kind: Hostname
      name: anthropic-b25921fb7e4cb327.tls.provider.maas.invalid
      port: 443
      weight: 1
    timeouts:
      request: 0s
  - matches:
    - path:
        type: PathPrefix
        value: /llm/chat
      headers:
      - type: Exact
        name: x-ipp-selected-provider
        value: vertex
    - path:
        type: PathPrefix
        value: /
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: llm/chat
      - type: Exact
        name: x-ipp-selected-provider
        value: vertex
    - path:
        type: PathPrefix
        value: /
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: chat
      - type: Exact
        name: x-ipp-selected-provider
        value: vertex
    - path:
        type: Exact
        value: /v1/projects/p/models/m@1:rawPredict
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: llm/chat
      - type: Exact
        name: x-ipp-selected-provider
        value: vertex
    - path:
        type: Exact
        value: /v1/projects/p/models/m@1:streamRawPredict
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: llm/chat
      - type: Exact
        name: x-ipp-selected-provider
        value: vertex
    filters:
    - type: RequestHeaderModifier
      requestHeaderModifier:
        set:
        - name: Host
          value: aiplatform.googleapis.com
    backendRefs:
    - group: networking.istio.io
      kind: Hostname
      name: vertex-79aced0a10aaaf5a.tls.provider.maas.invalid
      port: 443
      weight: 1
    timeouts:
      request: 0s
  - matches:
    - path:
        type: PathPrefix
        value: /llm/chat
    filters:
    - type: RequestHeaderModifier
      requestHeaderModifier:
        set:
        - name: Host
          value: api.anthropic.com
    backendRefs:
    - group: networking.istio.io
      kind: Hostname
      name: anthropic-b25921fb7e4cb327.tls.provider.maas.invalid
      port: 443
      weight: 1
    timeouts:
      request: 0s
