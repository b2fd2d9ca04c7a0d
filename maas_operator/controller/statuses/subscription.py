"""A MaaSSubscription's status. It gates traffic, so it must neither flap nor flatter."""

from maas_operator.controller.reports import (
    Report,
    Reporter,
    clip,
    condition,
    conditions_of,
    invalid,
)
from maas_operator.controller.statuses.contributors import (
    Verdict,
    build_not_live_verdict,
    find_model,
    outside_tenants,
    settling,
    still_listed,
    summary,
    unwritten,
    uptake,
    without_kuadrant,
)
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.governance import priority_is_shared
from maas_operator.dataplane.models import Model
from maas_operator.dataplane.policies.limits import limit_name, subscription_limit
from maas_operator.dataplane.policies.live_config import has_limitador_rates, is_limit_live
from maas_operator.dataplane.policies.model import live_policy
from maas_operator.dataplane.policies.targets import policy_key
from maas_operator.dataplane.tenants import namespace_problem
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import KUADRANT_LIMIT, SUBSCRIPTION
from maas_operator.resources.subscription import WINDOW_CAP, MaaSSubscription

_FOUND = Verdict(True, "Valid", "The model has a route on this tenant's Gateway.")
_INHERITED = "In force under the Go controller."


def _report(catalog: Catalog, key: Key, previous: Object) -> Report | None:
    if namespace_problem(catalog, key.namespace):
        return outside_tenants(catalog, key, previous)
    subscription = catalog.get(SUBSCRIPTION, key)
    if subscription is None:
        return invalid(catalog.flaw(SUBSCRIPTION, key))
    # The Go controller words its entries otherwise, and a takeover rewrites every policy.
    seen = conditions_of(previous).get("Ready", {}).get("observedGeneration")
    inherited = "observedGeneration" not in previous and seen == subscription.metadata.generation
    in_force = {
        (entry["namespace"], entry["model"]): _INHERITED if inherited else entry.get("message")
        for entry in previous.get("tokenRateLimitStatuses", [])
        if entry["ready"]
    }
    models, limits, verdicts, usable = [], [], [], False
    for model_key, rates in subscription.rates.items():
        model = find_model(catalog, key, model_key)
        if isinstance(model, Verdict):
            verdict = model._replace(reason="BackendNotReady")
        elif not rates:
            message = f"The limits for {model_key} are invalid: {WINDOW_CAP.message}."
            verdict = Verdict(False, "InvalidSpec", message, settling=False)
        else:
            verdict, usable = _limit(catalog, subscription, model, in_force.get(model_key)), True
        models.append((model if isinstance(model, Verdict) else _FOUND).entry(model_key))
        limits.append(verdict.entry(policy_key(KUADRANT_LIMIT, model_key), model=model_key.name))
        verdicts.append(verdict)
    phase, ready = summary(verdicts, usable, "The limits are in force on every model.")
    status = {
        "phase": phase,
        "modelRefStatuses": models,
        "tokenRateLimitStatuses": limits,
        "conditions": [ready, _priority(catalog, subscription)],
    }
    return Report(status, settling(verdicts))


def _limit(
    catalog: Catalog, subscription: MaaSSubscription, model: Model, was_in_force: str | None
) -> Verdict:
    rates = ", ".join(map(str, subscription.rates[model.key]))
    good = Verdict(True, "Accepted", f"Each user's tokens are limited to {rates}.")
    if verdict := without_kuadrant(catalog, model, good):
        return verdict
    live = live_policy(catalog, KUADRANT_LIMIT, model.key)
    progress = uptake(catalog, KUADRANT_LIMIT, model.key)
    if live is None or progress is None:
        return unwritten(catalog, KUADRANT_LIMIT, model.key)
    written = live["spec"].get("limits", {}).get(limit_name(subscription.key, model))
    if written and labels.opted_out(live):
        good = good._replace(message="The limit is in a policy that is managed by hand.")
    elif written != subscription_limit(subscription, model):
        return unwritten(catalog, KUADRANT_LIMIT, model.key)
    # The message holds the rates, so an equal one means that this entry is unchanged.
    unchanged = was_in_force in (clip(good.message), _INHERITED)
    if verdict := progress.refusal or (None if unchanged else progress.lag):
        return verdict
    if not is_limit_live(catalog, subscription.key, model):
        return build_not_live_verdict(catalog, model, f"The limit on {model.key}")
    if not (labels.opted_out(live) or has_limitador_rates(catalog, subscription, model)):
        message = (
            f"The rates for {model.key} are not in the Limitador object's spec.limits. "
            "Check that the Kuadrant operator runs, and its log."
        )
        return Verdict(False, "NotEnforced", message)
    return good


def _priority(catalog: Catalog, subscription: MaaSSubscription) -> Object:
    priority = subscription.spec.priority
    if priority_is_shared(catalog, subscription):
        return condition("SpecPriorityDuplicate", True, "SharedPriority", shared_priority(priority))
    message = f"No other subscription in this namespace has priority {priority}."
    return condition("SpecPriorityDuplicate", False, "NoDuplicatePeers", message)


def shared_priority(priority: int) -> str:
    return (
        f"Another subscription in this namespace has priority {priority}. A new key of someone "
        "who owns both goes to the larger limit, then the first name. Set distinct priorities "
        "to choose yourself."
    )


def _holds(catalog: Catalog, key: Key) -> bool:
    subscription = catalog.get(SUBSCRIPTION, key)
    return still_listed(catalog, KUADRANT_LIMIT, key, subscription.rates if subscription else ())


SUBSCRIPTIONS = Reporter(SUBSCRIPTION, _report, "subscription-cleanup", _holds)
