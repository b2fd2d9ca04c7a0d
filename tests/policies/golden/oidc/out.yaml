apiVersion: kuadrant.io/v1
kind: AuthPolicy
metadata:
  name: gateway-default-auth
  namespace: gateways
  labels:
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/component: default-denial
spec:
  targetRef:
    group: gateway.networking.k8s.io
    kind: Gateway
    name: edge
  defaults:
    rules:
      authorization:
        deny-unconfigured-models:
          patternMatching:
            patterns:
            - predicate: 'false'
          priority: 0
          metrics: false
      response:
        unauthorized:
          code: 403
          message:
            value: unauthorized
          body:
            value: No MaaSAuthPolicy grants access to this route
    strategy: atomic
---
apiVersion: kuadrant.io/v1alpha1
kind: TokenRateLimitPolicy
metadata:
  name: gateway-default-deny
  namespace: gateways
  labels:
    app.kubernetes.io/managed-by: maas-controller
    app.kubernetes.io/component: default-denial
spec:
  targetRef:
    group: gateway.networking.k8s.io
    kind: Gateway
    name: edge
  defaults:
    limits:
      deny-all-by-default:
        rates:
        - limit: 0
          window: 1m
        when:
        - predicate: request.url_path != "/v1/models" && !request.url_path.startsWith("/v1/models/")
        - predicate: request.url_path != "/v1/subscriptions" && !request.url_path.startsWith("/v1/subscriptions/")
        - predicate: request.url_path != "/v1/api-keys" && !request.url_path.startsWith("/v1/api-keys/")
        - predicate: request.url_path != "/maas-api" && !request.url_path.startsWith("/maas-api/")
        counters:
        - expression: auth.identity.userid
    strategy: atomic
---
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
    maas.opendatahub.io/auth-policies: staff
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
      oidc-identities:
        when:
        - predicate: '"authorization" in request.headers && !(("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            && request.headers.authorization.matches("^Bearer [^.]+[.][^.]+[.][^.]+$")'
        overrides:
          maas_credential:
            value: oidc
        jwt:
          issuerUrl: https://id.example/realm
          ttl: 300
        credentials:
          authorizationHeader:
            prefix: Bearer
        priority: 1
        metrics: false
      oidc-identities-lower-case:
        when:
        - predicate: '"authorization" in request.headers && !(("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            && request.headers.authorization.matches("^bearer [^.]+[.][^.]+[.][^.]+$")'
        overrides:
          maas_credential:
            value: oidc
        jwt:
          issuerUrl: https://id.example/realm
          ttl: 300
        credentials:
          authorizationHeader:
            prefix: bearer
        priority: 1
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
            ? auth.metadata.apiKeyValidation.valid == true : auth.identity.maas_credential == "oidc" ?
            (auth.identity.iss == "https://id.example/realm" && (has(auth.identity.azp) ? auth.identity.azp
            == "maas" : has(auth.identity.cid) ? auth.identity.cid == "maas" : has(auth.identity.client_id)
            ? auth.identity.client_id == "maas" : has(auth.identity.appid) ? auth.identity.appid == "maas"
            : has(auth.identity.aud) && (type(auth.identity.aud) == list ? "maas" in auth.identity.aud
            : auth.identity.aud == "maas")) && !(has(auth.identity.preferred_username) && auth.identity.preferred_username
            != null && auth.identity.preferred_username != "" ? auth.identity.preferred_username : auth.identity.sub).matches("^(system:|kube:)"))
            : auth.identity.authenticated == true) && type(((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            ? auth.metadata.apiKeyValidation.username : auth.identity.maas_credential == "oidc" ? (has(auth.identity.preferred_username)
            && auth.identity.preferred_username != null && auth.identity.preferred_username != "" ? auth.identity.preferred_username
            : auth.identity.sub) : auth.identity.user.username)) == string && ((("authorization" in request.headers
            && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) || ("x-api-key" in request.headers
            && request.headers["x-api-key"].startsWith("sk-oai-"))) ? auth.metadata.apiKeyValidation.username
            : auth.identity.maas_credential == "oidc" ? (has(auth.identity.preferred_username) && auth.identity.preferred_username
            != null && auth.identity.preferred_username != "" ? auth.identity.preferred_username : auth.identity.sub)
            : auth.identity.user.username) != "" && ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups : [])
            : auth.identity.maas_credential == "oidc" ? (["system:authenticated"] + (!has(auth.identity.groups)
            || auth.identity.groups == null ? [] : type(auth.identity.groups) == string ? [auth.identity.groups]
            : [] + auth.identity.groups).filter(claimed, !claimed.matches("^(system:|kube:)"))) : (has(auth.identity.user.groups)
            ? auth.identity.user.groups : [])).all(group, type(group) == string)'
        http:
          url: https://maas-api.opendatahub.svc.cluster.local:8443/internal/v1/subscriptions/select
          method: POST
          contentType: application/json
          body:
            expression: '{"username": ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.maas_credential == "oidc" ? (has(auth.identity.preferred_username)
              && auth.identity.preferred_username != null && auth.identity.preferred_username != "" ?
              auth.identity.preferred_username : auth.identity.sub) : auth.identity.user.username), "groups":
              ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups :
              []) : auth.identity.maas_credential == "oidc" ? (["system:authenticated"] + (!has(auth.identity.groups)
              || auth.identity.groups == null ? [] : type(auth.identity.groups) == string ? [auth.identity.groups]
              : [] + auth.identity.groups).filter(claimed, !claimed.matches("^(system:|kube:)"))) : (has(auth.identity.user.groups)
              ? auth.identity.user.groups : [])), "requestedSubscription": ((("authorization" in request.headers
              && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) || ("x-api-key" in
              request.headers && request.headers["x-api-key"].startsWith("sk-oai-"))) ? auth.metadata.apiKeyValidation.subscription
              : "x-maas-subscription" in request.headers ? request.headers["x-maas-subscription"] : ""),
              "requestedModel": "llm/granite", "omitModelRefs": true}'
        cache:
          key:
            expression: '([((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.maas_credential == "oidc" ? (has(auth.identity.preferred_username)
              && auth.identity.preferred_username != null && auth.identity.preferred_username != "" ?
              auth.identity.preferred_username : auth.identity.sub) : auth.identity.user.username), ((("authorization"
              in request.headers && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-"))
              || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.subscription : "x-maas-subscription" in request.headers
              ? request.headers["x-maas-subscription"] : "")] + ((("authorization" in request.headers
              && request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) || ("x-api-key" in
              request.headers && request.headers["x-api-key"].startsWith("sk-oai-"))) ? (has(auth.metadata.apiKeyValidation.groups)
              ? auth.metadata.apiKeyValidation.groups : []) : auth.identity.maas_credential == "oidc"
              ? (["system:authenticated"] + (!has(auth.identity.groups) || auth.identity.groups == null
              ? [] : type(auth.identity.groups) == string ? [auth.identity.groups] : [] + auth.identity.groups).filter(claimed,
              !claimed.matches("^(system:|kube:)"))) : (has(auth.identity.user.groups) ? auth.identity.user.groups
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
              ? auth.metadata.apiKeyValidation.valid == true : auth.identity.maas_credential == "oidc"
              ? (auth.identity.iss == "https://id.example/realm" && (has(auth.identity.azp) ? auth.identity.azp
              == "maas" : has(auth.identity.cid) ? auth.identity.cid == "maas" : has(auth.identity.client_id)
              ? auth.identity.client_id == "maas" : has(auth.identity.appid) ? auth.identity.appid ==
              "maas" : has(auth.identity.aud) && (type(auth.identity.aud) == list ? "maas" in auth.identity.aud
              : auth.identity.aud == "maas")) && !(has(auth.identity.preferred_username) && auth.identity.preferred_username
              != null && auth.identity.preferred_username != "" ? auth.identity.preferred_username : auth.identity.sub).matches("^(system:|kube:)"))
              : auth.identity.authenticated == true) && type(((("authorization" in request.headers &&
              request.headers.authorization.matches("^(Bearer|bearer) sk-oai-")) || ("x-api-key" in request.headers
              && request.headers["x-api-key"].startsWith("sk-oai-"))) ? auth.metadata.apiKeyValidation.username
              : auth.identity.maas_credential == "oidc" ? (has(auth.identity.preferred_username) && auth.identity.preferred_username
              != null && auth.identity.preferred_username != "" ? auth.identity.preferred_username : auth.identity.sub)
              : auth.identity.user.username)) == string && ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? auth.metadata.apiKeyValidation.username : auth.identity.maas_credential == "oidc" ? (has(auth.identity.preferred_username)
              && auth.identity.preferred_username != null && auth.identity.preferred_username != "" ?
              auth.identity.preferred_username : auth.identity.sub) : auth.identity.user.username) !=
              "" && ((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
              sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
              ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups :
              []) : auth.identity.maas_credential == "oidc" ? (["system:authenticated"] + (!has(auth.identity.groups)
              || auth.identity.groups == null ? [] : type(auth.identity.groups) == string ? [auth.identity.groups]
              : [] + auth.identity.groups).filter(claimed, !claimed.matches("^(system:|kube:)"))) : (has(auth.identity.user.groups)
              ? auth.identity.user.groups : [])).all(group, type(group) == string)'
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
              ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups :
              []) : auth.identity.maas_credential == "oidc" ? (["system:authenticated"] + (!has(auth.identity.groups)
              || auth.identity.groups == null ? [] : type(auth.identity.groups) == string ? [auth.identity.groups]
              : [] + auth.identity.groups).filter(claimed, !claimed.matches("^(system:|kube:)"))) : (has(auth.identity.user.groups)
              ? auth.identity.user.groups : [])).exists(group, group in ["staff"])'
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
                    ? auth.metadata.apiKeyValidation.username : auth.identity.maas_credential == "oidc"
                    ? (has(auth.identity.preferred_username) && auth.identity.preferred_username != null
                    && auth.identity.preferred_username != "" ? auth.identity.preferred_username : auth.identity.sub)
                    : auth.identity.user.username)'
                groups:
                  expression: '((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
                    sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
                    ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups
                    : []) : auth.identity.maas_credential == "oidc" ? (["system:authenticated"] + (!has(auth.identity.groups)
                    || auth.identity.groups == null ? [] : type(auth.identity.groups) == string ? [auth.identity.groups]
                    : [] + auth.identity.groups).filter(claimed, !claimed.matches("^(system:|kube:)")))
                    : (has(auth.identity.user.groups) ? auth.identity.user.groups : []))'
                groups_str:
                  expression: '((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
                    sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
                    ? (has(auth.metadata.apiKeyValidation.groups) ? auth.metadata.apiKeyValidation.groups
                    : []) : auth.identity.maas_credential == "oidc" ? (["system:authenticated"] + (!has(auth.identity.groups)
                    || auth.identity.groups == null ? [] : type(auth.identity.groups) == string ? [auth.identity.groups]
                    : [] + auth.identity.groups).filter(claimed, !claimed.matches("^(system:|kube:)")))
                    : (has(auth.identity.user.groups) ? auth.identity.user.groups : [])).join(",")'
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
            ? auth.metadata["subscription-info"].message : (((("authorization" in request.headers && request.headers.authorization.matches("^(Bearer|bearer)
            sk-oai-")) || ("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-")))
            ? false : auth.identity.maas_credential == "oidc" ? (!(has(auth.identity.azp) ? auth.identity.azp
            == "maas" : has(auth.identity.cid) ? auth.identity.cid == "maas" : has(auth.identity.client_id)
            ? auth.identity.client_id == "maas" : has(auth.identity.appid) ? auth.identity.appid == "maas"
            : has(auth.identity.aud) && (type(auth.identity.aud) == list ? "maas" in auth.identity.aud
            : auth.identity.aud == "maas"))) : false) ? "Access denied: the token was issued to another
            client. Request one with the tenant''s clientId." : "Access denied")'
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
    maas.opendatahub.io/subscriptions: ''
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
      - predicate: '!(request.method == "GET" && request.url_path.endsWith("/v1/models"))'
      counters:
      - expression: auth.identity.userid
