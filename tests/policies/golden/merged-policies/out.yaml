apiVersion: kuadrant.io/v1
kind: AuthPolicy
metadata:
  name: maas-auth-granite
  namespace: llm
  labels:
    maas.opendatahub.io/model: granite
    maas.opendatahub.io/model-namespace: llm
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/part-of: maas-auth-policy
    app.kubernetes.io/component: auth-policy
  annotations:
    maas.opendatahub.io/auth-policies: robots,staff
spec:
  targetRef:
    group: gateway.networking.k8s.io
    kind: HTTPRoute
    name: granite-kserve-route
  rules:
    authentication:
      api-keys:
        when:
        - predicate: (("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
        plain:
          selector: request.method
        priority: 0
        metrics: false
      kubernetes-tokens:
        when:
        - predicate: '"authorization" in request.headers && !(("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            && request.headers.authorization.matches("^Bearer ")'
        overrides:
          maas_credential:
            value: kubernetes
        kubernetesTokenReview:
          audiences:
          - https://kubernetes.default.svc
        credentials:
          authorizationHeader:
            prefix: Bearer
        priority: 2
        metrics: false
      kubernetes-tokens-lower-case:
        when:
        - predicate: '"authorization" in request.headers && !(("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            && request.headers.authorization.matches("^bearer ")'
        overrides:
          maas_credential:
            value: kubernetes
        kubernetesTokenReview:
          audiences:
          - https://kubernetes.default.svc
        credentials:
          authorizationHeader:
            prefix: bearer
        priority: 2
        metrics: false
    metadata:
      apiKeyValidation:
        when:
        - predicate: (("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
        http:
          url: https://maas-api.opendatahub.svc.cluster.local:8443/internal/v1/api-keys/validate
          method: POST
          contentType: application/json
          body:
            expression: '{"key": (("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) ? request.headers.authorization.substring(7) : request.headers["x-api-key"])}'
        cache:
          key:
            expression: '(("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) ? request.headers.authorization.substring(7) : request.headers["x-api-key"])'
          ttl: 5
        priority: 0
        metrics: true
      subscription-info:
        when:
        - predicate: '!("x-maas-username" in request.headers) && !("x-maas-group" in request.headers)
            && ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            ? auth.metadata.apiKeyValidation.valid == true : auth.identity.authenticated == true) && type(((("authorization"
            in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) ||
            ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-"))) ?
            auth.metadata.apiKeyValidation.username : auth.identity.user.username)) == string && ((("authorization"
            in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) ||
            ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-"))) ?
            auth.metadata.apiKeyValidation.username : auth.identity.user.username) != "" && ((("authorization"
            in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) ||
            ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-"))) ?
            (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups : [])
            : (has(auth.identity.user.groups) ? auth.identity.user.groups : [])).all(group, type(group)
            == string)'
        http:
          url: https://maas-api.opendatahub.svc.cluster.local:8443/internal/v1/subscriptions/select
          method: POST
          contentType: application/json
          body:
            expression: '{"username": ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.user.username), "groups": ((("authorization"
              in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-"))
              || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups :
              []) : (has(auth.identity.user.groups) ? auth.identity.user.groups : [])), "requestedSubscription":
              ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.subscription : "x-maas-subscription" in request.headers
              ? request.headers["x-maas-subscription"] : ""), "requestedModel": "llm/granite", "omitModelRefs":
              true}'
        cache:
          key:
            expression: '([((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.user.username), ((("authorization"
              in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-"))
              || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.subscription : "x-maas-subscription" in request.headers
              ? request.headers["x-maas-subscription"] : "")] + ((("authorization" in request.headers
              && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) || ("x-api-key" in
              request.headers && request.headers["x-api-key"].startsWith("sk-oai-"))) ? (has(auth.metadata.apiKeyValidation.groups)
              ? auth.metadata.apiKeyValidation.groups : []) : (has(auth.identity.user.groups) ? auth.identity.user.groups
              : []))).map(part, string(size(part)) + ":" + part).join()'
          ttl: 5
        priority: 1
        metrics: true
    authorization:
      deny-client-identity-headers:
        patternMatching:
          patterns:
          - predicate: '!("x-maas-username" in request.headers) && !("x-maas-group" in request.headers)'
        priority: 0
        metrics: false
      auth-valid:
        patternMatching:
          patterns:
          - predicate: '((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.valid == true : auth.identity.authenticated == true) &&
              type(((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.user.username)) == string && ((("authorization"
              in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-"))
              || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.user.username) != "" && ((("authorization"
              in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-"))
              || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups :
              []) : (has(auth.identity.user.groups) ? auth.identity.user.groups : [])).all(group, type(group)
              == string)'
        priority: 0
        metrics: false
      subscription-valid:
        patternMatching:
          patterns:
          - predicate: auth.metadata["subscription-info"].name != "" && auth.metadata["subscription-info"].namespace
              != ""
          - predicate: auth.metadata["subscription-info"].phase in ["Active", "Degraded"]
          - predicate: '!has(auth.metadata["subscription-info"].error) && !has(auth.metadata["subscription-info"].deletionTimestamp)'
          - predicate: '!has(auth.metadata["subscription-info"].accessAllowed) || auth.metadata["subscription-info"].accessAllowed
              == true'
          - predicate: '!has(auth.metadata["subscription-info"].resolvedModel) || auth.metadata["subscription-info"].resolvedModel
              == "llm/granite"'
        priority: 0
        metrics: false
      require-group-membership:
        patternMatching:
          patterns:
          - predicate: '((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.user.username) in ["system:serviceaccount:ci:bot"]
              || ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups :
              []) : (has(auth.identity.user.groups) ? auth.identity.user.groups : [])).exists(group, group
              in ["a\"b\\c", "staff"])'
        priority: 0
        metrics: false
    response:
      success:
        headers:
          authorization:
            plain:
              expression: '""'
            priority: 0
            metrics: false
          x-api-key:
            plain:
              expression: '""'
            priority: 0
            metrics: false
          x-maas-subscription:
            plain:
              expression: auth.metadata["subscription-info"].name
            priority: 0
            metrics: false
        filters:
          identity:
            json:
              properties:
                userid:
                  expression: '((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
                    sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
                    ? auth.metadata.apiKeyValidation.username : auth.identity.user.username)'
                groups:
                  expression: '((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
                    sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
                    ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups
                    : []) : (has(auth.identity.user.groups) ? auth.identity.user.groups : []))'
                groups_str:
                  expression: '((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
                    sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
                    ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups
                    : []) : (has(auth.identity.user.groups) ? auth.identity.user.groups : [])).join(",")'
                keyId:
                  expression: '(("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
                    sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
                    && has(auth.metadata.apiKeyValidation.keyId) ? auth.metadata.apiKeyValidation.keyId
                    : ""'
                keyName:
                  expression: '(("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
                    sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
                    && has(auth.metadata.apiKeyValidation.keyName) ? auth.metadata.apiKeyValidation.keyName
                    : ""'
                selected_subscription:
                  expression: auth.metadata["subscription-info"].name
                selected_subscription_key:
                  expression: auth.metadata["subscription-info"].namespace + "/" + auth.metadata["subscription-info"].name
                    + "@llm/granite"
                subscription_info:
                  expression: auth.metadata["subscription-info"]
                subscription_error:
                  expression: '""'
                subscription_error_message:
                  expression: '""'
            priority: 0
            metrics: true
      unauthenticated:
        code: 401
        message:
          value: Authentication required
        headers:
          www-authenticate:
            value: Bearer
      unauthorized:
        code: 403
        body:
          expression: 'has(auth.metadata) && "subscription-info" in auth.metadata && has(auth.metadata["subscription-info"].message)
            ? auth.metadata["subscription-info"].message : "Access denied"'
        message:
          expression: 'has(auth.metadata) && "subscription-info" in auth.metadata && has(auth.metadata["subscription-info"].error)
            ? auth.metadata["subscription-info"].error : "unauthorized"'
        headers:
          content-type:
            value: text/plain
---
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
    maas.opendatahub.io/subscriptions: free,premium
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
      - predicate: '!(auth.identity.selected_subscription_key in ["models-as-a-service/free@llm/granite",
          "models-as-a-service/premium@llm/granite"])'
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
    models-as-a-service-premium-granite-tokens:
      rates:
      - limit: 5000
        window: 60s
      - limit: 1000000
        window: 24h
      when:
      - predicate: auth.identity.selected_subscription_key == "models-as-a-service/premium@llm/granite"
          && !(request.method == "GET" && request.url_path.endsWith("/v1/models"))
      counters:
      - expression: auth.identity.userid
