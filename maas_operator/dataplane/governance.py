"""The subscriptions and grants that count for a model: those of its own tenant."""

from collections.abc import Iterable
from dataclasses import dataclass

from maas_operator.dataplane.catalog import Catalog, Index, derived
from maas_operator.dataplane.models import ROUTING_KINDS, Model
from maas_operator.resources.auth_policy import MaaSAuthPolicy
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AUTH_POLICY, SUBSCRIPTION, TENANT_CONFIG, AnyKind
from maas_operator.resources.subscription import MaaSSubscription

ACCESS_KINDS: tuple[AnyKind, ...] = (*ROUTING_KINDS, SUBSCRIPTION, AUTH_POLICY, TENANT_CONFIG)
"""What a catalog must hold to decide who may call a model."""

MAX_SUBJECT_BYTES = 768 * 1024
"""Of one model's users and groups. Its AuthPolicy lists them, and must fit in etcd's 1.5 MB."""


def _terms(owner: MaaSSubscription | MaaSAuthPolicy, models: Iterable[Key]) -> list[object]:
    return [] if owner.terminating else [(owner.metadata.namespace, model) for model in models]


_SUBSCRIPTIONS = Index(SUBSCRIPTION, lambda found: _terms(found, found.rates))
_GRANTS = Index(AUTH_POLICY, lambda found: _terms(found, found.models))
_PRIORITIES = Index(
    SUBSCRIPTION,
    lambda found: [] if found.terminating else [(found.metadata.namespace, found.spec.priority)],
)


@dataclass(frozen=True)
class Grantees:
    users: frozenset[str]
    groups: frozenset[str]
    sources: frozenset[str]
    """The names of the auth policies that they come from."""


def subscriptions_of(catalog: Catalog, namespace: str, model: Key) -> list[MaaSSubscription]:
    return catalog.find(_SUBSCRIPTIONS, (namespace, model))


def grants_of(catalog: Catalog, namespace: str, model: Key) -> list[MaaSAuthPolicy]:
    return catalog.find(_GRANTS, (namespace, model))


@derived
def grantees(catalog: Catalog, namespace: str, model: Key) -> Grantees | None:
    """The subjects of a tenant's auth policies for a model: oldest first, as many as fit."""
    fitting: list[MaaSAuthPolicy] = []
    room = MAX_SUBJECT_BYTES
    for grant in sorted(grants_of(catalog, namespace, model), key=lambda one: one.seniority):
        if grant.subject_bytes <= room:
            room -= grant.subject_bytes
            fitting.append(grant)
    if not fitting:
        return None
    subjects = [grant.spec.subjects for grant in fitting]
    return Grantees(
        users=frozenset(user for some in subjects for user in some.users),
        groups=frozenset(group for some in subjects for group in some.group_names),
        sources=frozenset(grant.metadata.name for grant in fitting),
    )


def priority_is_shared(catalog: Catalog, subscription: MaaSSubscription) -> bool:
    term = (subscription.metadata.namespace, subscription.spec.priority)
    return catalog.several(_PRIORITIES, term)


def priority_is_taken(catalog: Catalog, subscription: MaaSSubscription) -> bool:
    """For one that is about to be created or edited: whether another has its priority."""
    term = (subscription.metadata.namespace, subscription.spec.priority)
    return catalog.several(_PRIORITIES, term) or any(
        other.key != subscription.key for other in catalog.find(_PRIORITIES, term)
    )


def budget_key(subscription: Key, model: Model) -> str:
    """Names one subscription's budget on one model, for limits and counters."""
    return f"{subscription}@{model.key}"
