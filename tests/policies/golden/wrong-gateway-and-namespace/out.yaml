apiVersion: kuadrant.io/v1alpha1
kind: TokenRateLimitPolicy
metadata:
  name: maas-trlp-granite
  namespace: llm
  labels:
    maas.opendatahub.io/model: granite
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
    name: granite-kserve-route
  limits:
    0-deny-without-subscription:
      rates:
      - limit: 0
        window: 1m
      when:
      - predicate: '!(auth.identity.selected_subscription_key in ["models-as-a-service/free@llm/granite"])'
      - predicate: '!(request.method == "GET" && request.url_path.endsWith("/v1/models"))'
      counters:
      - expression: auth.identity.userid
    models-as-a-service-free-granite-tokens:
      rates:
      - limit: 100
        window: 1m
      when:
      - predicate: auth.identity.selected_subscription_key == "models-as-a-service/free@llm/granite" &&
          !(request.method == "GET" && request.url_path.endsWith("/v1/models"))
      counters:
      - expression: auth.identity.userid
