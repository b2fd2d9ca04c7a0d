"""One call, step by step. The verdict is `access.decide`'s; the steps only tell it."""

from collections.abc import Iterator
from typing import Literal

from maas_operator.dataplane import access
from maas_operator.dataplane.access import Caller, Refusal
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.governance import grantees, grants_of
from maas_operator.dataplane.models import Model, published
from maas_operator.dataplane.policies.targets import POLICY_KINDS, foreign_auth_policies, policy_key
from maas_operator.insight import remedies, routes
from maas_operator.insight.answer import Answer, condition, limits_text, reported, tenant_status
from maas_operator.insight.audience import Subject, subjects
from maas_operator.insight.remedies import Fix
from maas_operator.resources import labels
from maas_operator.resources.auth_policy import MaaSAuthPolicy
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AUTH_POLICY, HTTP_ROUTE, MODEL_REF, SUBSCRIPTION
from maas_operator.resources.subscription import MaaSSubscription
from maas_operator.wording import some_of


class Step(Answer):
    name: Literal["route", "grant", "subscription", "limits"]
    passed: bool | None
    """None for a step that was not reached."""
    objects: list[str] = []  # noqa: RUF012
    detail: str = ""


class Explanation(Answer):
    user: str
    groups: list[str]
    model: str
    allowed: bool
    status: int
    reason: str
    """The gateway's word for a refusal."""
    steps: list[Step]
    fixes: list[Fix]
    warnings: list[str]


def explain(catalog: Catalog, caller: Caller, key: Key) -> Explanation:
    model = published(catalog, key)
    if model is None:
        status, reason, cause, _ = routes.unpublished(catalog, key)
        skipped = [Step("grant", None), Step("subscription", None), Step("limits", None)]
        steps = [Step("route", False, [f"{MODEL_REF} {key}"], cause), *skipped]
        return _explanation(caller, key, status, reason, steps, [Fix(cause)], [])

    obstacle = routes.obstacle(catalog, model)
    decision = access.decide(catalog, model.tenant, caller, key)
    selection = access.select(catalog, model.tenant, caller, key)
    grant = _grant_step(catalog, model, caller)
    steps = [_route_step(model, obstacle), grant, *_payment(catalog, model, caller, selection)]
    fixes = [Fix(obstacle.cause)] if obstacle else []
    if not grant.passed:
        fixes.append(remedies.for_grant(catalog, model, caller.username))
    if isinstance(selection, Refusal):
        fixes.append(remedies.for_subscription(catalog, model, caller, selection))

    refusal = decision if isinstance(decision, Refusal) else None
    first = obstacle if obstacle and obstacle.before_access else refusal or obstacle
    status, reason = (first.status, first.reason) if first else (200, "")
    warnings = [*_policy_warnings(catalog, model)]
    if not first:
        warnings += [*_health_warnings(catalog, model), *_key_warnings(catalog, model, caller)]
    return _explanation(caller, key, status, reason, steps, fixes, warnings)


def _explanation(
    caller: Caller,
    key: Key,
    status: int,
    reason: str,
    steps: list[Step],
    fixes: list[Fix],
    warnings: list[str],
) -> Explanation:
    who = caller.username, list(caller.groups)
    return Explanation(*who, str(key), status == 200, status, reason, steps, fixes, warnings)


def _route_step(model: Model, obstacle: routes.Obstacle | None) -> Step:
    served = f"{model.prefix} on Gateway {model.tenant.gateway}, tenant {model.tenant.name}."
    detail = obstacle.cause if obstacle else served
    return Step("route", not obstacle, [f"{HTTP_ROUTE} {model.route}"], detail)


def _grant_step(catalog: Catalog, model: Model, caller: Caller) -> Step:
    namespace, mine = model.tenant.namespace, subjects([caller.username], caller.groups)
    granted = grantees(catalog, namespace, model.key)
    grants = grants_of(catalog, namespace, model.key)
    grants = [one for one in grants if granted and one.metadata.name in granted.sources]
    if access.is_granted(catalog, model.tenant, caller, model.key):
        deciding = next(one for one in grants if mine & _subjects_of(one))
        detail = f"It grants the model to {min(mine & _subjects_of(deciding))}."
        return Step("grant", True, [f"{AUTH_POLICY} {deciding.key}"], detail)
    named = subjects(granted.users, granted.groups) if granted else set()
    detail = f"No {AUTH_POLICY} in namespace {namespace} names the model."
    if named:
        detail = f"The model is granted only to {some_of(sorted(named))}.{_near_miss(mine, named)}"
    strays = [
        one.key
        for one in catalog.all(AUTH_POLICY)
        if one.key.namespace != namespace and model.key in one.models
    ]
    objects = [f"{AUTH_POLICY} {one.key}" for one in grants]
    return Step("grant", False, objects, detail + _misplaced(strays, namespace))


def _payment(
    catalog: Catalog, model: Model, caller: Caller, selection: MaaSSubscription | Refusal
) -> list[Step]:
    """The subscription and its limits."""
    if isinstance(selection, Refusal):
        return [_unpaid(catalog, model, caller, selection), Step("limits", None)]
    objects = [f"{SUBSCRIPTION} {selection.key}"]
    owner = min(subjects([caller.username], caller.groups) & subjects(*selection.owners))
    why = "the call names it" if caller.subscription else "no other of the caller's has the model"
    limits = f"Tokens for each user: {limits_text(selection.rates[model.key])}. Past that, 429."
    return [
        Step("subscription", True, objects, f"It is owned by {owner}, and {why}."),
        Step("limits", True, objects, limits),
    ]


def _unpaid(catalog: Catalog, model: Model, caller: Caller, refusal: Refusal) -> Step:
    namespace = model.tenant.namespace
    concerned = access.owned(catalog, model.tenant, caller, model.key)
    if caller.subscription:
        named = catalog.get(SUBSCRIPTION, Key.parse(caller.subscription, namespace))
        concerned = [named] if named else []
    detail = f"{refusal.message[0].upper()}{refusal.message[1:]}."
    if refusal is access.NO_SUBSCRIPTION:
        paying = [one for one in catalog.all(SUBSCRIPTION) if model.key in one.rates]
        concerned = [one for one in paying if one.key.namespace == namespace]
        owners = {owner for one in concerned for owner in subjects(*one.owners)}
        detail = f"No {SUBSCRIPTION} in namespace {namespace} names the model."
        if owners:
            detail = f"The model's subscriptions are owned only by {some_of(sorted(owners))}."
        detail += _near_miss(subjects([caller.username], caller.groups), owners)
        detail += _misplaced(
            [one.key for one in paying if one.key.namespace != namespace], namespace
        )
    elif refusal.phase is not None:
        detail += f" {remedies.trouble(catalog, concerned[0], model.key)}"
    return Step("subscription", False, [f"{SUBSCRIPTION} {one.key}" for one in concerned], detail)


def _subjects_of(grant: MaaSAuthPolicy) -> set[Subject]:
    return subjects(grant.spec.subjects.users, grant.spec.subjects.group_names)


def _near_miss(mine: set[Subject], named: set[Subject]) -> str:
    """Another case, a stray space, or a group listed among the users."""
    loosely = {subject.name.strip().casefold(): subject for subject in sorted(mine)}
    for subject in sorted(named):
        if meant := loosely.get(subject.name.strip().casefold()):
            return f" Names must match exactly: {subject.kind} {subject.name!r} is not {meant}."
    return ""


def _misplaced(strays: list[Key], namespace: str) -> str:
    if not strays:
        return ""
    return f" Without effect, since only namespace {namespace} counts: {some_of(strays)}."


def _policy_warnings(catalog: Catalog, model: Model) -> Iterator[str]:
    if catalog.settings.sidecar_mode != "kuadrant":
        return
    for kind in POLICY_KINDS:
        live = catalog.live(kind, policy_key(kind, model.key))
        if live and labels.opted_out(live):
            yield f"{kind} {Key.of(live)} is managed by hand, so the gateway may answer otherwise."
    for policy in foreign_auth_policies(catalog, Ref(HTTP_ROUTE, model.route)):
        yield (
            f"AuthPolicy {policy.key} targets the same route and is not the operator's, so the "
            "gateway may answer otherwise. Delete it."
        )


def _health_warnings(catalog: Catalog, model: Model) -> Iterator[str]:
    platform = condition(tenant_status(catalog, model.tenant), "Ready")
    if platform.get("status") == "False":
        yield f"The tenant's platform is not ready, so the call may fail. {platform['message']}"
    yield from dict.fromkeys(
        f"The gateway may not follow the grants yet. {entry.get('message', '')}"
        for grant in grants_of(catalog, model.tenant.namespace, model.key)
        for entry in reported(catalog, AUTH_POLICY, grant.key).get("authPolicies", [])
        if (entry["modelNamespace"], entry["model"]) == model.key and not entry["ready"]
    )
    runtime = condition(reported(catalog, MODEL_REF, model.key), "RuntimeReady")
    if runtime.get("status") == "False":
        yield f"The call is let through, but its backend may fail it. {runtime['message']}"


def _key_warnings(catalog: Catalog, model: Model, caller: Caller) -> Iterator[str]:
    """A token gets the one subscription that fits; a key is bound before the model is known."""
    default = access.subscription_for_key(catalog, model.tenant, caller)
    if not isinstance(default, Refusal) and model.key not in default.rates:
        yield (
            f"An API key that was created without naming a subscription is bound to "
            f"{default.metadata.name}, which lacks this model, and gets 403. Create the key with "
            "the subscription above."
        )
