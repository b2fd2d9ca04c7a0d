"""The smallest change that would let a refused caller through."""

from maas_operator.dataplane.access import (
    AMBIGUOUS,
    Caller,
    Refusal,
    owned,
    select,
)
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.governance import grants_of, subscriptions_of
from maas_operator.dataplane.models import Model
from maas_operator.insight.answer import Answer, condition, limits_text, reported
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AUTH_POLICY, SUBSCRIPTION, AnyKind
from maas_operator.resources.subscription import MaaSSubscription

_STARTING_LIMIT = {"limit": 10_000, "window": "1h"}


class Fix(Answer):
    summary: str
    manifest: Object | None = None
    """The object as it would be, ready for `kubectl apply`."""
    subscription: str | None = None
    """The subscription to call on afterwards, if the caller must name another."""


def for_grant(catalog: Catalog, model: Model, user: str) -> Fix:
    namespace = model.tenant.namespace
    grants = grants_of(catalog, namespace, model.key)
    # Joining a policy that names other models would grant those too.
    if grant := next((one for one in grants if one.models == [model.key]), None):
        manifest = _editable(catalog, AUTH_POLICY, grant.key)
        manifest["spec"]["subjects"].setdefault("users", []).append(user)
        return Fix(f"Add {user} to spec.subjects.users of {AUTH_POLICY} {grant.key}.", manifest)
    key = _free_key(catalog, AUTH_POLICY, namespace, f"{model.key.name}-access")
    spec = {"modelRefs": [model.key._asdict()], "subjects": {"users": [user]}}
    summary = f"Create a {AUTH_POLICY} in namespace {namespace} that grants {model.key} to {user}."
    return Fix(summary, AUTH_POLICY.new(key, spec=spec))


def for_subscription(catalog: Catalog, model: Model, caller: Caller, refusal: Refusal) -> Fix:
    """From the least to the most that has to change."""
    mine = owned(catalog, model.tenant, caller, model.key)
    if working := [one.metadata.name for one in mine if _works(catalog, model, caller, one)]:
        how = "in the header X-MaaS-Subscription, or use an API key that is bound to it"
        if refusal is not AMBIGUOUS:
            how = "instead: an API key keeps its subscription, so create a new one"
        return Fix(f"Name subscription {' or '.join(working)} {how}.", subscription=working[0])
    if mine:
        named = Key.parse(caller.subscription, model.tenant.namespace)
        stuck = next((one for one in mine if one.key == named), mine[0])
        return Fix(f"Mend {SUBSCRIPTION} {stuck.key}. {trouble(catalog, stuck, model.key)}")
    fix = _edit(catalog, model, caller)
    assert fix.manifest
    name = fix.manifest["metadata"]["name"]
    if caller.subscription and Key.parse(caller.subscription).name != name:
        fix.summary += f" Then call on {name}: an API key keeps its subscription."
    fix.subscription = name if caller.subscription else None
    return fix


def trouble(catalog: Catalog, subscription: MaaSSubscription, model: Key) -> str:
    """Why a subscription's limit on a model is not in force."""
    status = reported(catalog, SUBSCRIPTION, subscription.key)
    for entry in status.get("tokenRateLimitStatuses", []):
        if (entry["namespace"], entry["model"]) == model and not entry["ready"]:
            return str(entry.get("message") or entry.get("reason"))
    if (ready := condition(status, "Ready")).get("status") == "False":
        return str(ready["message"])
    return "The operator has not reported this limit as in force. Check that it runs."


def _works(catalog: Catalog, model: Model, caller: Caller, one: MaaSSubscription) -> bool:
    asking = caller._replace(subscription=one.metadata.name)
    return not isinstance(select(catalog, model.tenant, asking, model.key), Refusal)


def _edit(catalog: Catalog, model: Model, caller: Caller) -> Fix:
    namespace, user = model.tenant.namespace, caller.username
    named = Key.parse(caller.subscription, namespace)
    paying = subscriptions_of(catalog, namespace, model.key)
    joinable = [one for one in paying if one.rates[model.key]]
    mine = owned(catalog, model.tenant, caller)
    if chosen := next((one for one in mine if one.key == named), None):
        return _add_model(catalog, chosen, model.key)
    if joinable:
        chosen = min(joinable, key=lambda one: (one.key != named, *_worth(one, model.key)))
        return _add_owner(catalog, chosen, model.key, user)
    if mine:
        return _add_model(catalog, min(mine, key=_crowd), model.key)
    key = _free_key(catalog, SUBSCRIPTION, namespace, f"{model.key.name}-subscription")
    entry = model.key._asdict() | {"tokenRateLimits": [_STARTING_LIMIT]}
    return Fix(
        f"Create a {SUBSCRIPTION} in namespace {namespace} with the owner {user} and a token "
        f"limit for {model.key}.",
        SUBSCRIPTION.new(key, spec={"owner": {"users": [user]}, "modelRefs": [entry]}),
    )


def _worth(subscription: MaaSSubscription, model: Key) -> tuple[int, float]:
    pace = min(rate.limit / rate.seconds for rate in subscription.rates[model])
    return len(subscription.rates), pace


def _crowd(subscription: MaaSSubscription) -> tuple[int, int]:
    users, groups = subscription.owners
    return len(groups), len(users)


def _add_owner(catalog: Catalog, subscription: MaaSSubscription, model: Key, user: str) -> Fix:
    manifest = _editable(catalog, SUBSCRIPTION, subscription.key)
    manifest["spec"]["owner"].setdefault("users", []).append(user)
    others = len(subscription.rates) - 1
    also = f" It also pays for {others} more of the tenant's models." if others else ""
    return Fix(
        f"Add {user} to spec.owner.users of {SUBSCRIPTION} {subscription.key} "
        f"({limits_text(subscription.rates[model])}).{also}",
        manifest,
    )


def _add_model(catalog: Catalog, subscription: MaaSSubscription, model: Key) -> Fix:
    manifest = _editable(catalog, SUBSCRIPTION, subscription.key)
    rates = [rate.model_dump() for rate in next(iter(subscription.rates.values()))]
    entry = model._asdict() | {"tokenRateLimits": rates or [_STARTING_LIMIT]}
    manifest["spec"]["modelRefs"].append(entry)
    shared = _crowd(subscription) != (0, 1)
    also = " Its other owners get that budget too." if shared else ""
    summary = f"Add {model}, with a limit, to spec.modelRefs of {SUBSCRIPTION} {subscription.key}."
    return Fix(summary + also, manifest)


def _editable(catalog: Catalog, kind: AnyKind, key: Key) -> Object:
    live = catalog.live(kind, key)
    assert live
    kept = {name: live["metadata"].get(name, {}) for name in ("labels", "annotations")}
    kept["annotations"].pop("kubectl.kubernetes.io/last-applied-configuration", None)
    metadata = {name: entries for name, entries in kept.items() if entries}
    return kind.new(key, metadata, spec=live["spec"])


def _free_key(catalog: Catalog, kind: AnyKind, namespace: str, name: str) -> Key:
    key, number = Key(namespace, labels.shorten(name)), 1
    while catalog.live(kind, key):
        number += 1
        key = Key(namespace, labels.shorten(f"{name}-{number}"))
    return key
