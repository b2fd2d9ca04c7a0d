"""The limits of TokenRateLimitPolicies."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from maas_operator.dataplane.governance import budget_key
from maas_operator.dataplane.models import Model
from maas_operator.dataplane.policies import cel
from maas_operator.dataplane.policies.proof import SUBSCRIPTION_FIELD, USER_FIELD
from maas_operator.dataplane.policies.targets import policy_key
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import KUADRANT_LIMIT
from maas_operator.resources.subscription import MaaSSubscription

KEY_SERVICE_PATHS = ("/v1/models", "/v1/subscriptions", "/v1/api-keys", "/maas-api")

_SELECTED = f"auth.identity.{SUBSCRIPTION_FIELD}"
_COUNTER = f"auth.identity.{USER_FIELD}"
# Listing spends no tokens, and a client that has run out must still see its models.
_SPENDS = '!(request.method == "GET" && request.url_path.endsWith("/v1/models"))'
# Sorts first: Kuadrant can stall a reply without usage when another limit follows the one in use.
_UNMATCHED = "0-deny-without-subscription"


class LimitadorCounter(NamedTuple):
    """What Kuadrant's filter sends Limitador to select one user's counters."""

    namespace: str
    limit_identifier: str
    username: str

    @property
    def values(self) -> dict[str, str]:
        return {self.limit_identifier: "1", _COUNTER: self.username}


def limit_name(subscription: Key, model: Model) -> str:
    """Counters hang on this name. It is unique, as a model's subscriptions share a namespace."""
    return f"{subscription.namespace}-{subscription.name}-{model.key.name}-tokens"


def get_limit_identifier(subscription: Key, model: Model) -> str:
    """Return the name that Kuadrant gives this limit in its filter and in Limitador."""
    name = limit_name(subscription, model)
    digest = hashlib.sha256(f"{policy_key(KUADRANT_LIMIT, model.key)}/{name}".encode())
    return f"tokenlimit.{re.sub(r'[^a-zA-Z0-9]', '_', name)}__{digest.hexdigest()[:8]}"


def build_limitador_counter(subscription: Key, model: Model, username: str) -> LimitadorCounter:
    return LimitadorCounter(str(model.route), get_limit_identifier(subscription, model), username)


def subscription_limit(subscription: MaaSSubscription, model: Model) -> Object:
    selected = f"{_SELECTED} == {cel.string(budget_key(subscription.key, model))}"
    rates = [(rate.limit, rate.window) for rate in subscription.rates[model.key]]
    return _limit(rates, f"{selected} && {_SPENDS}")


def model_limits(model: Model, subscriptions: Sequence[MaaSSubscription]) -> Object:
    # A call that matches no limit is unlimited, as one on a just-deleted subscription would be.
    known = cel.lists(budget_key(subscription.key, model) for subscription in subscriptions)
    unmatched = _limit([(0, "1m")], *(f"!({_SELECTED} in {keys})" for keys in known), _SPENDS)
    return {_UNMATCHED: unmatched} | {
        limit_name(subscription.key, model): subscription_limit(subscription, model)
        for subscription in subscriptions
    }


def default_limits() -> Object:
    """No tokens for any route without limits of its own, but for the key service's."""
    outside = (
        f'request.url_path != "{path}" && !request.url_path.startsWith("{path}/")'
        for path in KEY_SERVICE_PATHS
    )
    return {"deny-all-by-default": _limit([(0, "1m")], *outside)}


def _limit(rates: Iterable[tuple[int, str]], *when: str) -> Object:
    return {
        "rates": [{"limit": limit, "window": window} for limit, window in rates],
        "when": cel.predicates(*when),
        "counters": [{"expression": _COUNTER}],
    }
