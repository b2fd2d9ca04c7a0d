"""The access decision, against a plain reading of the manifests."""

from random import Random

import pytest

from maas_operator.dataplane import access
from maas_operator.dataplane.access import Admission, Caller
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.resources.base import Key
from tests.policies import worlds
from tests.support.objects import HOME, grant, model_ref, route, subscription

MODEL = Key("llm", "one")
ANN = Caller("ann", ("everyone",))
PUBLISHED = (model_ref("one"), route("one"), grant("g", "one"))


def reported(manifest, phase, **ready):
    entries = [
        {"model": "one", "namespace": namespace, "ready": state}
        for namespace, state in ready.items()
    ]
    return manifest | {"status": {"phase": phase, "tokenRateLimitStatuses": entries}}


def payer(manifests, caller, model):
    def naming(kind, field):
        return [
            raw["metadata"]["name"]
            for raw in manifests
            if (raw["kind"], raw["metadata"]["namespace"]) == (kind, HOME)
            and any((ref["namespace"], ref["name"]) == model for ref in raw["spec"]["modelRefs"])
            and (
                caller.username in raw["spec"][field]["users"]
                or any(group["name"] in caller.groups for group in raw["spec"][field]["groups"])
            )
        ]

    names = [n for n in naming("MaaSSubscription", "owner") if caller.subscription in ("", n)]
    return names[0] if len(names) == 1 and naming("MaaSAuthPolicy", "subjects") else None


def test_a_call_needs_a_grant_and_exactly_one_subscription(catalog_of):
    admitted = 0
    for seed in range(200):
        random = Random(seed)
        manifests = worlds.manifests(random)
        catalog = catalog_of(*manifests, assume_reconciled=True)
        tenant = home_tenant(catalog)
        for caller in [worlds.visitor(random).caller for _ in range(10)]:
            listed = {m for _, models in access.usable(catalog, tenant, caller) for m in models}
            for model in map(Key.parse, worlds.MODELS):
                verdict = access.decide(catalog, tenant, caller, model)
                paid = isinstance(verdict, Admission) and verdict.subscription.metadata.name
                assert (paid or None) == payer(manifests, caller, model)
                assert (model in listed) >= bool(paid)
                assert not caller.subscription or (model in listed) == bool(paid)
                admitted += bool(paid)
    assert admitted > 200


@pytest.mark.parametrize(
    ("phase", "ready", "admitted"),
    [
        ("Active", {"llm": True}, True),
        ("Degraded", {"lab": False, "llm": True}, True),
        ("Degraded", {"lab": True, "llm": False}, False),
        ("Active", {}, False),
        ("Failed", {"llm": True}, False),
        ("Pending", {"llm": True}, False),
    ],
)
def test_no_call_passes_before_its_own_limit_is_in_force(catalog_of, phase, ready, admitted):
    catalog = catalog_of(*PUBLISHED, reported(subscription("s", "one", "lab/one"), phase, **ready))
    verdict = access.decide(catalog, home_tenant(catalog), ANN, MODEL)
    assert isinstance(verdict, Admission) if admitted else verdict.reason == "model_unhealthy"


def test_a_stale_status_does_not_admit_a_window_that_no_policy_holds(catalog_of):
    endless = subscription("s", "one", rates=[(5, "9999h")])
    catalog = catalog_of(*PUBLISHED, reported(endless, "Active", llm=True))
    assert access.decide(catalog, home_tenant(catalog), ANN, MODEL).reason == "model_unhealthy"


def test_a_broken_subscription_does_not_make_a_good_one_ambiguous(catalog_of):
    catalog = catalog_of(
        *PUBLISHED,
        reported(subscription("broken", "one", priority=9), "Failed"),
        reported(subscription("good", "one"), "Active", llm=True),
    )
    tenant = home_tenant(catalog)
    assert access.decide(catalog, tenant, ANN, MODEL).subscription.metadata.name == "good"
    assert access.subscription_for_key(catalog, tenant, ANN).metadata.name == "good"


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [((1, 10), (0, 999), "a"), ((0, 10), (-5, 999), "b"), ((0, 10), (0, 10), "a")],
)
def test_a_key_goes_by_priority_then_limit_then_name(catalog_of, first, second, winner):
    subscriptions = [
        subscription(name, "one", priority=priority, rates=[(limit, "1m")])
        for name, (priority, limit) in {"b": second, "a": first}.items()
    ]
    catalog = catalog_of(*PUBLISHED, *subscriptions, assume_reconciled=True)
    assert access.subscription_for_key(catalog, home_tenant(catalog), ANN).metadata.name == winner


def test_a_grant_too_large_for_the_policy_harms_no_other(catalog_of):
    crowd = [f"user-{number}@example.com" for number in range(40_000)]
    catalog = catalog_of(
        *PUBLISHED, grant("crowd", "one", users=crowd), grant("z", "one", users=["z"])
    )
    tenant = home_tenant(catalog)
    granted = [access.is_granted(catalog, tenant, Caller(user), MODEL) for user in ("z", crowd[0])]
    assert granted == [True, False]
