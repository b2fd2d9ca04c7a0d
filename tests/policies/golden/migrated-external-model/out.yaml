apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalProvider
metadata:
  name: lab
  namespace: llm
  labels:
    app.kubernetes.io/managed-by: ipp-legacy-migration
    inference.opendatahub.io/migrated-from: lab
  annotations:
    inference.opendatahub.io/port: '8000'
    inference.opendatahub.io/tls: F
spec:
  provider: openai
  endpoint: gpu.lab.example
  auth:
    type: apikey
    secretRef:
      name: key
---
apiVersion: inference.opendatahub.io/v1alpha1
kind: ExternalModel
metadata:
  name: lab
  namespace: llm
  labels:
    app.kubernetes.io/managed-by: ipp-legacy-migration
    inference.opendatahub.io/migrated-from: lab
spec:
  externalProviderRefs:
  - ref:
      name: lab
    targetModel: small
    apiFormat: openai-chat
    path: /v1/chat/completions
    weight: 1
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: maas-lab-667efbd3abf1913d
  namespace: openshift-ingress
  labels:
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/component: provider-connection
    inference.opendatahub.io/external-provider: lab
spec:
  host: lab-261fb90239d059e2.plaintext.provider.maas.invalid
  exportTo:
  - .
  workloadSelector: {}
  trafficPolicy:
    tls:
      mode: DISABLE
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
  name: maas-lab-667efbd3abf1913d
  namespace: llm
  labels:
    app.kubernetes.io/managed-by: ipp-external-provider-reconciler
    inference.opendatahub.io/external-provider: lab
spec:
  hosts:
  - lab-261fb90239d059e2.plaintext.provider.maas.invalid
  exportTo:
  - openshift-ingress
  location: MESH_EXTERNAL
  resolution: DNS
  ports:
  - number: 8000
    name: http
    protocol: HTTP
  endpoints:
  - address: gpu.lab.example
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: lab
  namespace: llm
  labels:
    app.kubernetes.io/managed-by: ipp-external-model-reconciler
    inference.opendatahub.io/external-model: lab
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
        value: /llm/lab
      headers:
      - type: Exact
        name: x-ipp-selected-provider
        value: lab
    - path:
        type: PathPrefix
        value: /
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: llm/lab
      - type: Exact
        name: x-ipp-selected-provider
        value: lab
    - path:
        type: PathPrefix
        value: /
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: lab
      - type: Exact
        name: x-ipp-selected-provider
        value: lab
    - path:
        type: Exact
        value: /v1/chat/completions
      headers:
      - type: Exact
        name: x-gateway-model-name
        value: llm/lab
      - type: Exact
        name: x-ipp-selected-provider
        value: lab
    filters:
    - type: RequestHeaderModifier
      requestHeaderModifier:
        set:
        - name: Host
          value: gpu.lab.example
    backendRefs:
    - group: networking.istio.io
      kind: Hostname
      name: lab-261fb90239d059e2.plaintext.provider.maas.invalid
      port: 8000
      weight: 1
    timeouts:
      request: 0s
  - matches:
    - path:
        type: PathPrefix
        value: /llm/lab
    filters:
    - type: RequestHeaderModifier
      requestHeaderModifier:
        set:
        - name: Host
          value: gpu.lab.example
    backendRefs:
    - group: networking.istio.io
      kind: Hostname
      name: lab-261fb90239d059e2.plaintext.provider.maas.invalid
      port: 8000
      weight: 1
    timeouts:
      request: 0s
---
apiVersion: kuadrant.io/v1alpha1
kind: TokenRateLimitPolicy
metadata:
  name: maas-trlp-lab
  namespace: llm
  labels:
    maas.opendatahub.io/model: lab
    maas.opendatahub.io/model-namespace: llm
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/part-of: maas-subscription
    app.kubernetes.io/component: token-rate-limit-policy
  annotations:
    maas.opendatahub.io/subscriptions: free
spec:
  targetRef:
    group: gateway.networking.k8s.io
    kind: HTTPRoute
    name: lab
  limits:
    0-deny-without-subscription:
      rates:
      - limit: 0
        window: 1m
      when:
      - predicate: '!(auth.identity.selected_subscription_key in ["models-as-a-service/free@llm/lab"])'
      - predicate: '!(request.method == "GET" && request.url_path.endsWith("/v1/models"))'
      counters:
      - expression: auth.identity.userid
    models-as-a-service-free-lab-tokens:
      rates:
      - limit: 100
        window: 1m
      when:
      - predicate: auth.identity.selected_subscription_key == "models-as-a-service/free@llm/lab" && !(request.method
          == "GET" && request.url_path.endsWith("/v1/models"))
      counters:
      - expression: auth.identity.userid
