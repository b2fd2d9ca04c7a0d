"""A model's AuthPolicy and TokenRateLimitPolicy, each merged from all its contributors."""

from collections.abc import Iterable
from functools import partial

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.governance import grantees, subscriptions_of
from maas_operator.dataplane.models import Model, model_on, published
from maas_operator.dataplane.policies.auth_rules import model_rules
from maas_operator.dataplane.policies.gateway import default_denials
from maas_operator.dataplane.policies.handover import builtin_has_taken_over, kuadrant_wanted
from maas_operator.dataplane.policies.limits import model_limits
from maas_operator.dataplane.policies.targets import PolicyKind, is_ours, policy_key, target_ref
from maas_operator.dataplane.tenants import tenants
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import HTTP_ROUTE, KUADRANT_AUTH, KUADRANT_LIMIT, MODEL_REF
from maas_operator.resources.neighbours.kuadrant import KuadrantPolicy

_CONTRIBUTORS = {
    KUADRANT_AUTH: "maas.opendatahub.io/auth-policies",
    KUADRANT_LIMIT: "maas.opendatahub.io/subscriptions",
}
# An object's annotations hold 256 KiB in all.
_MAX_ANNOTATION = 128 * 1024


@derived
def wanted_policy(catalog: Catalog, kind: PolicyKind, key: Key) -> Object | None:
    model = published(catalog, key)
    if model is None or not kuadrant_wanted(catalog, model.tenant.gateway):
        return None
    return (_auth_policy if kind is KUADRANT_AUTH else _limit_policy)(catalog, model)


@derived
def live_policy(catalog: Catalog, kind: PolicyKind, model: Key) -> Object | None:
    """Decoded once for all its contributors. Do not change it."""
    return catalog.live(kind, policy_key(kind, model))


@derived
def contributors(catalog: Catalog, kind: PolicyKind, model: Key) -> frozenset[str]:
    """The names of the objects that the live policy was made from."""
    policy = catalog.get(kind, policy_key(kind, model))
    listed = policy.metadata.annotations.get(_CONTRIBUTORS[kind], "") if policy else ""
    return frozenset(entry.rpartition("/")[2] for entry in listed.split(",") if entry)


def is_being_changed(catalog: Catalog, kind: PolicyKind, model: Key) -> bool:
    """Whether the operator rewrites or deletes the live policy when a contributor leaves."""
    live = live_policy(catalog, kind, model)
    plan = _plan(kind, catalog, model)
    return bool(live and not labels.opted_out(live) and plan and (plan.wanted or plan.unwanted))


def _auth_policy(catalog: Catalog, model: Model) -> Object | None:
    granted = grantees(catalog, model.tenant.namespace, model.key)
    if granted is None:
        return None
    kind_labels = {labels.PART_OF: "maas-auth-policy", labels.COMPONENT: "auth-policy"}
    rules = model_rules(model, granted, catalog.settings)
    return _policy(KUADRANT_AUTH, model, kind_labels, granted.sources, rules=rules)


def _limit_policy(catalog: Catalog, model: Model) -> Object | None:
    found = subscriptions_of(catalog, model.tenant.namespace, model.key)
    valid = [subscription for subscription in found if subscription.rates[model.key]]
    if not valid and grantees(catalog, model.tenant.namespace, model.key) is None:
        return None
    kind_labels = {labels.PART_OF: "maas-subscription", labels.COMPONENT: "token-rate-limit-policy"}
    names = (subscription.metadata.name for subscription in valid)
    policy = _policy(KUADRANT_LIMIT, model, kind_labels, names, limits=model_limits(model, valid))
    if (route := catalog.get(HTTP_ROUTE, model.route)) and route.metadata.uid:
        policy["metadata"]["ownerReferences"] = HTTP_ROUTE.owner_reference(route)
    return policy


def _policy(
    kind: PolicyKind, model: Model, kind_labels: Object, sources: Iterable[str], **spec: Object
) -> Object:
    listed = ",".join(sorted(sources))
    if len(listed) > _MAX_ANNOTATION:
        listed = listed[:_MAX_ANNOTATION].rpartition(",")[0]
    metadata = {
        "labels": {
            labels.MODEL: model.key.name,
            labels.MODEL_NAMESPACE: model.key.namespace,
            labels.MANAGED_BY: labels.CONTROLLER,
            **kind_labels,
        },
        "annotations": {_CONTRIBUTORS[kind]: listed},
    }
    target = target_ref(Ref(HTTP_ROUTE, model.route))
    return kind.new(policy_key(kind, model.key), metadata, spec={"targetRef": target, **spec})


def _plan(kind: PolicyKind, catalog: Catalog, key: Key) -> Plan | None:
    if wanted := wanted_policy(catalog, kind, key):
        return Plan() if _awaits_limit_policy(catalog, kind, key) else Plan([wanted])
    live = catalog.get(kind, policy_key(kind, key))
    if live is None or not is_ours(live):
        return Plan() if catalog.get(MODEL_REF, key) else None
    if _still_guards(catalog, kind, key, live):
        return Plan()
    return Plan(unwanted=[Ref(kind, live.key)])


def _awaits_limit_policy(catalog: Catalog, kind: PolicyKind, key: Key) -> bool:
    """Whether creating the AuthPolicy now could let calls pass uncounted.

    Limitador drops the Gateway's default limit for a route that gains limits of its own. An Envoy
    that still had the AuthPolicy and that default would ask for a limit that no longer exists.
    """
    return (
        kind is KUADRANT_AUTH
        and not catalog.settings.assume_reconciled
        and catalog.get(kind, policy_key(kind, key)) is None
        and catalog.get(KUADRANT_LIMIT, policy_key(KUADRANT_LIMIT, key)) is None
    )


def _still_guards(catalog: Catalog, kind: PolicyKind, key: Key, live: KuadrantPolicy) -> bool:
    """Whether deleting a policy that is no longer wanted could open its route or reset counters.

    Keeping it admits nobody who lost access, since it also asks the key service.
    """
    route = catalog.get(HTTP_ROUTE, live.target[1])
    if route and (heir := model_on(catalog, route)) and heir.key != key:
        return False
    if route and route.gateways and not any(kuadrant_wanted(catalog, g) for g in route.gateways):
        return not all(builtin_has_taken_over(catalog, gateway) for gateway in route.gateways)
    ref = catalog.get(MODEL_REF, key)
    if catalog.flaw(MODEL_REF, key) or (
        ref and not ref.terminating and not published(catalog, key)
    ):
        return True
    ours = tenants(catalog).by_gateway
    return route is not None and any(
        gateway in ours and not default_denials(catalog, kind, gateway)
        for gateway in route.gateways
    )


def _model_of(policy: KuadrantPolicy) -> list[Key]:
    name = policy.metadata.labels.get(labels.MODEL)
    return [Key(policy.metadata.namespace, name)] if name and is_ours(policy) else []


AUTH_POLICIES, LIMIT_POLICIES = (
    Generator(name, partial(_plan, kind), {MODEL_REF: itself, kind: _model_of})
    for name, kind in (("auth-policies", KUADRANT_AUTH), ("token-limits", KUADRANT_LIMIT))
)
