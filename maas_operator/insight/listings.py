"""All that one caller can use, and all who can call one model."""

from maas_operator.dataplane import names
from maas_operator.dataplane.access import Caller, Refusal, subscription_for_key, usable
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.governance import grants_of
from maas_operator.dataplane.models import published
from maas_operator.dataplane.tenants import tenants
from maas_operator.insight.answer import Answer
from maas_operator.insight.audience import Audience, Path, Reach, Subject, subjects
from maas_operator.insight.lookup import in_scope, tenant_of
from maas_operator.insight.routes import unpublished
from maas_operator.resources.base import Key


class Offer(Answer):
    model: str
    call_as: str
    """What to put in a request's `model` field."""
    tenant: str
    subscription: str
    limits: list[str]
    default_for_keys: bool
    """Whether a new API key that names no subscription is bound to this one."""


class Offers(Answer):
    user: str
    groups: list[str]
    allowed: bool
    models: list[Offer]


class Entrant(Answer):
    kind: str
    name: str
    subscription: str
    limits: list[str]
    granted_by: list[str]
    lacks: str
    """`grant` or `subscription`, if that half must come from another of the caller's groups."""


class Entrants(Answer):
    model: str
    allowed: bool
    problem: str
    callers: list[Entrant]


def offers(catalog: Catalog, caller: Caller, namespace: str) -> Offers:
    found = []
    for tenant in tenants(catalog).by_name.values():
        default = subscription_for_key(catalog, tenant, caller._replace(subscription=""))
        found += [
            Offer(
                model=str(key),
                call_as=names.public_name(catalog, model),
                tenant=tenant.name,
                subscription=subscription.metadata.name,
                limits=list(map(str, subscription.rates[key])),
                default_for_keys=not isinstance(default, Refusal) and default is subscription,
            )
            for subscription, keys in usable(catalog, tenant, caller)
            for key in keys
            if in_scope(catalog, key, namespace) and (model := published(catalog, key))
        ]
    found.sort(key=lambda offer: (offer.model, offer.subscription))
    return Offers(caller.username, list(caller.groups), bool(found), found)


def entrants(catalog: Catalog, key: Key) -> Entrants:
    audience = Audience(catalog, key)
    if audience.model is None:
        return Entrants(str(key), False, unpublished(catalog, key).cause, [])
    sources: dict[Subject, list[str]] = {}
    for grant in grants_of(catalog, tenant_of(catalog, key).namespace, key):
        for subject in subjects(grant.spec.subjects.users, grant.spec.subjects.group_names):
            sources.setdefault(subject, []).append(grant.metadata.name)

    def entrant(path: Path, lacks: str) -> Entrant:
        subject, name = path
        named_as = sorted({subject} | subjects((), subject.caller().groups))
        return Entrant(
            *subject,
            subscription=name,
            limits=list(map(str, audience.subscriptions[name].rates[key])) if name else [],
            granted_by=sorted({grant for one in named_as for grant in sources.get(one, ())}),
            lacks=lacks,
        )

    callers = []
    for path in sorted(audience.paths()):
        reach, subscribed = audience.reach(path), bool(path[1])
        if reach is Reach.MAYBE:
            callers.append(entrant(path, "grant" if subscribed else "subscription"))
        elif reach is Reach.SURE and subscribed:
            callers.append(entrant(path, ""))
    return Entrants(str(key), bool(callers), "" if callers else _why_nobody(audience), callers)


def _why_nobody(audience: Audience) -> str:
    if not audience.granted:
        return "No MaaSAuthPolicy of its tenant names it. Create one."
    if not audience.subscriptions:
        return "No MaaSSubscription of its tenant is in force on it. Create one, or mend it."
    return "Its auth policies and its subscriptions name different users. Put a user in both."
