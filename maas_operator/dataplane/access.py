"""The access decision: may this caller use this model, and which subscription pays?

The generated policies, the key service, built-in enforcement and `explain` all follow it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, Index, derived
from maas_operator.dataplane.governance import budget_key, grantees, subscriptions_of
from maas_operator.dataplane.models import Model, published
from maas_operator.dataplane.tenants import Tenancy
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import SUBSCRIPTION
from maas_operator.resources.subscription import MaaSSubscription, Rate

SERVING_PHASES = ("Active", "Degraded")


class Caller(NamedTuple):
    username: str
    groups: tuple[str, ...] = ()
    subscription: str = ""
    """The one that the key is bound to or the caller asks for: `name` or `namespace/name`."""


@dataclass(frozen=True)
class Refusal:
    reason: str
    """Sent as `x-ext-auth-reason`."""
    message: str
    status: int = 403
    phase: str | None = None
    """The subscription's phase, if that is what stands in the way; empty if it has none yet."""


class Admission(NamedTuple):
    model: Model
    subscription: MaaSSubscription
    rates: tuple[Rate, ...]

    @property
    def budget_key(self) -> str:
        return budget_key(self.subscription.key, self.model)


class Standing(NamedTuple):
    """What the operator last reported about a subscription."""

    phase: str
    limited: frozenset[Key]
    """The models on which its limit is in force."""


NOT_GRANTED = Refusal("unauthorized", "Access denied")
NO_SUBSCRIPTION = Refusal("not_found", "no matching subscription found for user")
UNKNOWN_SUBSCRIPTION = Refusal("not_found", "requested subscription not found")
NOT_OWNED = Refusal("access_denied", "access denied to requested subscription")
AMBIGUOUS = Refusal(
    "multiple_subscriptions",
    "user has access to multiple subscriptions, "
    "must specify subscription using X-MaaS-Subscription header",
)


def decide(catalog: Catalog, tenant: Tenancy, caller: Caller, key: Key) -> Admission | Refusal:
    """A call needs both a subscription that pays and a grant."""
    subscription = select(catalog, tenant, caller, key)
    if isinstance(subscription, Refusal):
        return subscription
    model = published(catalog, key)
    if model is None or not is_granted(catalog, tenant, caller, key):
        return NOT_GRANTED
    return Admission(model, subscription, subscription.rates[key])


def select(
    catalog: Catalog, tenant: Tenancy, caller: Caller, model: Key | None
) -> MaaSSubscription | Refusal:
    """The subscription that the caller names, or else the only usable one. Rank never decides."""
    if caller.subscription:
        named = _named(catalog, tenant, caller, model)
        return named if isinstance(named, Refusal) else _unfit(catalog, named, model) or named
    candidates = owned(catalog, tenant, caller, model)
    fit = [candidate for candidate in candidates if not _unfit(catalog, candidate, model)]
    if fit:
        return fit[0] if len(fit) == 1 else AMBIGUOUS
    return (_unfit(catalog, candidates[0], model) if candidates else None) or NO_SUBSCRIPTION


def subscription_for_key(
    catalog: Catalog, tenant: Tenancy, caller: Caller
) -> MaaSSubscription | Refusal:
    """The subscription that a new key is bound to: the named one, or the best usable one."""
    if caller.subscription:
        return select(catalog, tenant, caller, None)
    candidates = owned(catalog, tenant, caller)
    if not candidates:
        return NO_SUBSCRIPTION
    best = min(candidates, key=lambda one: (bool(_unfit(catalog, one, None)), _rank(one)))
    return _unfit(catalog, best, None) or best


def usable(
    catalog: Catalog, tenant: Tenancy, caller: Caller
) -> list[tuple[MaaSSubscription, list[Key]]]:
    """The caller's subscriptions, by name, each with the models that a call on it would reach."""
    if caller.subscription:
        named = _named(catalog, tenant, caller, None)
        candidates = [] if isinstance(named, Refusal) else [named]
    else:
        candidates = owned(catalog, tenant, caller)
    offers = []
    for subscription in candidates:
        models = [
            model
            for model in subscription.rates
            if not _unfit(catalog, subscription, model)
            and is_granted(catalog, tenant, caller, model)
        ]
        if models:
            offers.append((subscription, models))
    return offers


def is_granted(catalog: Catalog, tenant: Tenancy, caller: Caller, model: Key) -> bool:
    granted = grantees(catalog, tenant.namespace, model)
    return granted is not None and (
        caller.username in granted.users or not granted.groups.isdisjoint(caller.groups)
    )


def owned(
    catalog: Catalog, tenant: Tenancy, caller: Caller, model: Key | None = None
) -> list[MaaSSubscription]:
    """The subscriptions that name the caller, and the model if one is given, by name."""
    subjects = _subjects([caller.username], caller.groups)
    if model is None:
        found = (one for s in subjects for one in catalog.find(_OWNERS, (tenant.namespace, s)))
    else:
        roster = _roster(catalog, tenant.namespace, model)
        found = (one for subject in subjects for one in roster.get(subject, ()))
    by_name = {subscription.metadata.name: subscription for subscription in found}
    return [by_name[name] for name in sorted(by_name)]


@derived
def standing(catalog: Catalog, key: Key) -> Standing | None:
    subscription = catalog.get(SUBSCRIPTION, key)
    if subscription is None:
        return None
    if catalog.settings.assume_reconciled:
        phase, reported = "Active", set(subscription.rates)
    else:
        status = (catalog.live(SUBSCRIPTION, key) or {}).get("status", {})
        phase, reported = status.get("phase", ""), _reported_ready(status)
    # A status can lag behind an edit, so the spec and the route must agree with it.
    limited = frozenset(
        model_key
        for model_key in reported
        if subscription.rates.get(model_key)
        and (model := published(catalog, model_key))
        and model.tenant.namespace == key.namespace
    )
    return Standing(phase, limited)


def _reported_ready(status: Object) -> set[Key]:
    entries = status.get("tokenRateLimitStatuses", [])
    return {Key(entry["namespace"], entry["model"]) for entry in entries if entry["ready"]}


def _unfit(catalog: Catalog, subscription: MaaSSubscription, model: Key | None) -> Refusal | None:
    phase, limited = standing(catalog, subscription.key) or ("", frozenset())
    if phase not in SERVING_PHASES and (model or phase != "Pending"):
        message = f"subscription is in {phase or 'unreconciled'} phase (allowed: Active, Degraded)"
    elif model and model not in limited:
        message = "subscription rate limiting policies are not ready"
    else:
        return None
    return Refusal("model_unhealthy", message, phase=phase)


def _named(
    catalog: Catalog, tenant: Tenancy, caller: Caller, model: Key | None
) -> MaaSSubscription | Refusal:
    key = Key.parse(caller.subscription, tenant.namespace)
    subscription = catalog.get(SUBSCRIPTION, key) if key.namespace == tenant.namespace else None
    if subscription is None or subscription.terminating:
        return UNKNOWN_SUBSCRIPTION
    users, groups = subscription.owners
    if caller.username not in users and groups.isdisjoint(caller.groups):
        return NOT_OWNED
    if model and model not in subscription.rates:
        return Refusal(
            "model_not_in_subscription",
            f"subscription {caller.subscription} does not include model {model}",
        )
    return subscription


def _rank(subscription: MaaSSubscription) -> tuple[int, int, str]:
    limits = (rate.limit for rates in subscription.rates.values() for rate in rates)
    return -max(subscription.spec.priority, 0), -max(limits, default=0), subscription.metadata.name


_Subject = tuple[str, str]


def _subjects(users: Iterable[str], groups: Iterable[str]) -> list[_Subject]:
    return [("user", user) for user in users] + [("group", group) for group in groups]


def _owner_terms(subscription: MaaSSubscription) -> list[tuple[str, _Subject]]:
    subjects = [] if subscription.terminating else _subjects(*subscription.owners)
    return [(subscription.metadata.namespace, subject) for subject in subjects]


_OWNERS = Index(SUBSCRIPTION, _owner_terms)


@derived
def _roster(catalog: Catalog, namespace: str, model: Key) -> dict[_Subject, list[MaaSSubscription]]:
    roster: dict[_Subject, list[MaaSSubscription]] = {}
    for subscription in subscriptions_of(catalog, namespace, model):
        for subject in _subjects(*subscription.owners):
            roster.setdefault(subject, []).append(subscription)
    return roster
