apiVersion: kuadrant.io/v1alpha1
kind: TokenRateLimitPolicy
metadata:
  name: maas-trlp-mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm
  namespace: llm
  labels:
    maas.opendatahub.io/model: mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm
    maas.opendatahub.io/model-namespace: llm
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/part-of: maas-subscription
    app.kubernetes.io/component: token-rate-limit-policy
  annotations:
    maas.opendatahub.io/subscriptions: sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.a,sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.b
spec:
  targetRef:
    group: gateway.networking.k8s.io
    kind: HTTPRoute
    name: mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm-7e260f92
  limits:
    0-deny-without-subscription:
      rates:
      - limit: 0
        window: 1m
      when:
      - predicate: '!(auth.identity.selected_subscription_key in ["models-as-a-service/sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.a@llm/mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm",
          "models-as-a-service/sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.b@llm/mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm"])'
      - predicate: '!(request.method == "GET" && request.url_path.endsWith("/v1/models"))'
      counters:
      - expression: auth.identity.userid
    ? models-as-a-service-sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.a-mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm-tokens
    : rates:
      - limit: 100
        window: 1m
      when:
      - predicate: auth.identity.selected_subscription_key == "models-as-a-service/sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.a@llm/mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm"
          && !(request.method == "GET" && request.url_path.endsWith("/v1/models"))
      counters:
      - expression: auth.identity.userid
    ? models-as-a-service-sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.b-mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm-tokens
    : rates:
      - limit: 100
        window: 1m
      when:
      - predicate: auth.identity.selected_subscription_key == "models-as-a-service/sssssssssssssssssssssssssssssssssssssssssssssssssssssssssssssss.b@llm/mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm"
          && !(request.method == "GET" && request.url_path.endsWith("/v1/models"))
      counters:
      - expression: auth.identity.userid
