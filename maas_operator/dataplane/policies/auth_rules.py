"""The rules of a model's AuthPolicy: the access decision, as Authorino runs it.

Authorino skips a rule whose `when` fails and carries on when a metadata call fails. So no
authorization rule has a `when`, and each demands a positive value: any error denies.
"""

from collections.abc import Iterator
from typing import Any

from maas_operator.dataplane.access import NOT_GRANTED
from maas_operator.dataplane.governance import Grantees
from maas_operator.dataplane.models import Model
from maas_operator.dataplane.oidc_claims import BEARER_SCHEMES, OTHER_CLIENT_MESSAGE
from maas_operator.dataplane.policies import cel, oidc_rules
from maas_operator.dataplane.settings import Settings
from maas_operator.resources.base import Object
from maas_operator.resources.tenant import Oidc

_KEY = "auth.metadata.apiKeyValidation"
_SELECTION = 'auth.metadata["subscription-info"]'
_HAS_SELECTION = 'has(auth.metadata) && "subscription-info" in auth.metadata'

_BEARER_KEY = (
    '("authorization" in request.headers'
    f' && request.headers.authorization.matches("^({"|".join(BEARER_SCHEMES)}) sk-oai-"))'
)
_HEADER_KEY = (
    '("x-api-key" in request.headers && request.headers["x-api-key"].startsWith("sk-oai-"))'
)
_IS_KEY = f"({_BEARER_KEY} || {_HEADER_KEY})"
_IS_TOKEN = f'"authorization" in request.headers && !{_IS_KEY}'
_JWT_PATTERN = "[^.]+[.][^.]+[.][^.]+$"
_KEY_TEXT = (
    f'({_BEARER_KEY} ? request.headers.authorization.substring(7) : request.headers["x-api-key"])'
)
_SUBSCRIPTION = (
    f'({_IS_KEY} ? {_KEY}.subscription : "x-maas-subscription" in request.headers'
    ' ? request.headers["x-maas-subscription"] : "")'
)
NO_IDENTITY_HEADERS = (
    '!("x-maas-username" in request.headers) && !("x-maas-group" in request.headers)'
)


def rule(priority: int = 0, /, metrics: bool = False, **fields: object) -> Object:
    """With the API server's defaults spelled out, so that a stored policy equals ours."""
    return {**fields, "priority": priority, "metrics": metrics}


def requires(*patterns: Object) -> Object:
    return rule(patternMatching={"patterns": list(patterns)})


def model_rules(model: Model, granted: Grantees, settings: Settings) -> Object:
    caller = _Caller(model.tenant.oidc)
    return {
        "authentication": _authentication(model.tenant.oidc, settings),
        "metadata": _metadata(model, caller, settings),
        "authorization": {
            "deny-client-identity-headers": requires(*cel.predicates(NO_IDENTITY_HEADERS)),
            "auth-valid": requires(*cel.predicates(caller.verified)),
            "subscription-valid": requires(
                *cel.predicates(
                    f'{_SELECTION}.name != "" && {_SELECTION}.namespace != ""',
                    f'{_SELECTION}.phase in ["Active", "Degraded"]',
                    f"!has({_SELECTION}.error) && !has({_SELECTION}.deletionTimestamp)",
                    # A second lock, for the time that an edit takes to reach this policy.
                    f"!has({_SELECTION}.accessAllowed) || {_SELECTION}.accessAllowed == true",
                    f"!has({_SELECTION}.resolvedModel)"
                    f" || {_SELECTION}.resolvedModel == {cel.string(str(model.key))}",
                )
            ),
            "require-group-membership": requires(_membership(caller, granted)),
        },
        "response": _response(model, caller),
    }


class _Caller:
    """Expressions for who is calling, whichever credential they sent."""

    def __init__(self, oidc: Oidc | None) -> None:
        self._oidc = oidc
        self.username = self._by_credential(
            f"{_KEY}.username",
            oidc_rules.USERNAME,
            "auth.identity.user.username",
        )
        self.groups = self._by_credential(
            _optional(f"{_KEY}.groups", "[]"),
            oidc_rules.GROUPS,
            _optional("auth.identity.user.groups", "[]"),
        )
        valid = self._by_credential(
            f"{_KEY}.valid == true",
            oidc_rules.build_validity_check(oidc) if oidc else "",
            "auth.identity.authenticated == true",
        )
        self.denial_message = cel.string(NOT_GRANTED.message)
        if oidc:
            is_other_client = f"!{oidc_rules.build_client_check(oidc.client_id)}"
            self.denial_message = (
                f"({self._by_credential('false', is_other_client, 'false')}"
                f" ? {cel.string(OTHER_CLIENT_MESSAGE)} : {self.denial_message})"
            )
        self.verified = (
            f'{valid} && type({self.username}) == string && {self.username} != ""'
            f" && {self.groups}.all(group, type(group) == string)"
        )

    def _by_credential(self, key: str, oidc: str, kubernetes: str) -> str:
        token = f'auth.identity.maas_credential == "oidc" ? ({oidc}) : ' if self._oidc else ""
        return f"({_IS_KEY} ? {key} : {token}{kubernetes})"


def _optional(path: str, default: str) -> str:
    return f"(has({path}) ? {path} : {default})"


def _authentication(oidc: Oidc | None, settings: Settings) -> Object:
    def build_token_rules(
        name: str, priority: int, credential: str, pattern: str, **method: Any
    ) -> Iterator[tuple[str, Object]]:
        # An override beats any claim, so a token cannot pose as another kind of credential.
        stamp = {"maas_credential": {"value": credential}}
        for scheme, suffix in zip(BEARER_SCHEMES, ("", "-lower-case"), strict=True):
            when = f'{_IS_TOKEN} && request.headers.authorization.matches("^{scheme} {pattern}")'
            method["credentials"] = {"authorizationHeader": {"prefix": scheme}}
            yield (
                name + suffix,
                rule(priority, when=cel.predicates(when), overrides=stamp, **method),
            )

    # The key service judges a key later, as metadata. The identity must not hold the key itself.
    rules = {"api-keys": rule(when=cel.predicates(_IS_KEY), plain={"selector": "request.method"})}
    if oidc:
        jwt = {"issuerUrl": oidc.issuer_url, "ttl": oidc.ttl}
        rules.update(build_token_rules("oidc-identities", 1, "oidc", _JWT_PATTERN, jwt=jwt))
    review = {"audiences": list(settings.cluster_audiences)}
    rules.update(
        build_token_rules("kubernetes-tokens", 2, "kubernetes", "", kubernetesTokenReview=review)
    )
    return rules


def _metadata(model: Model, caller: _Caller, settings: Settings) -> Object:
    def call(priority: int, when: str, path: str, body: str, cache_key: str, ttl: int) -> Object:
        http = {
            "url": f"{model.tenant.key_service_url(settings)}/internal/v1/{path}",
            "method": "POST",
            "contentType": "application/json",
            "body": {"expression": body},
        }
        # Authorino reads a TTL of 0 as 60.
        cache = {"cache": {"key": {"expression": cache_key}, "ttl": ttl}} if ttl else {}
        return rule(priority, metrics=True, when=cel.predicates(when), http=http, **cache)

    # Without the list of models, the reply is small enough for Authorino's cache.
    selection = (
        f'{{"username": {caller.username}, "groups": {caller.groups}, '
        f'"requestedSubscription": {_SUBSCRIPTION}, '
        f'"requestedModel": {cel.string(str(model.key))}, "omitModelRefs": true}}'
    )
    # Each part carries its length, so no two callers share a key. The cache is this policy's own.
    selection_key = (
        f"([{caller.username}, {_SUBSCRIPTION}] + {caller.groups})"
        '.map(part, string(size(part)) + ":" + part).join()'
    )
    return {
        "apiKeyValidation": call(
            0,
            _IS_KEY,
            "api-keys/validate",
            f'{{"key": {_KEY_TEXT}}}',
            _KEY_TEXT,
            settings.metadata_cache_ttl,
        ),
        "subscription-info": call(
            1,
            f"{NO_IDENTITY_HEADERS} && {caller.verified}",
            "subscriptions/select",
            selection,
            selection_key,
            min(settings.metadata_cache_ttl, settings.authz_cache_ttl),
        ),
    }


def _membership(caller: _Caller, granted: Grantees) -> Object:
    clauses = [f"{caller.username} in {users}" for users in cel.lists(granted.users)] + [
        f"{caller.groups}.exists(group, group in {groups})" for groups in cel.lists(granted.groups)
    ]
    if len(clauses) > 2:
        return {"any": cel.predicates(*clauses)}
    return {"predicate": " || ".join(clauses) or "false"}


def _response(model: Model, caller: _Caller) -> Object:
    def selected(field: str, default: str) -> Object:
        path = f"{_SELECTION}.{field}"
        return {"expression": f"{_HAS_SELECTION} && has({path}) ? {path} : {default}"}

    def of_key(field: str) -> str:
        return f'{_IS_KEY} && has({_KEY}.{field}) ? {_KEY}.{field} : ""'

    # Authorino lets a request pass when one of these fails. Authorization proved that none can.
    identity = {
        "userid": caller.username,
        "groups": caller.groups,
        "groups_str": f'{caller.groups}.join(",")',
        "keyId": of_key("keyId"),
        "keyName": of_key("keyName"),
        "selected_subscription": f"{_SELECTION}.name",
        "selected_subscription_key": (
            f'{_SELECTION}.namespace + "/" + {_SELECTION}.name + {cel.string(f"@{model.key}")}'
        ),
        "subscription_info": _SELECTION,
        "subscription_error": '""',
        "subscription_error_message": '""',
    }
    # Authorino garbles a static value here, so even this is an expression.
    blank = {"expression": '""'}
    properties = {name: {"expression": expression} for name, expression in identity.items()}
    return {
        "success": {
            # Lower-case, or the gateway adds them beside the client's instead of replacing those.
            "headers": {
                "authorization": rule(plain=blank),
                "x-api-key": rule(plain=blank),
                "x-maas-subscription": rule(plain={"expression": f"{_SELECTION}.name"}),
            },
            "filters": {"identity": rule(metrics=True, json={"properties": properties})},
        },
        "unauthenticated": {
            "code": 401,
            "message": {"value": "Authentication required"},
            "headers": {"www-authenticate": {"value": "Bearer"}},
        },
        "unauthorized": {
            "code": 403,
            "body": selected("message", caller.denial_message),
            # Authorino sends the message as x-ext-auth-reason.
            "message": selected("error", cel.string(NOT_GRANTED.reason)),
            "headers": {"content-type": {"value": "text/plain"}},
        },
    }
