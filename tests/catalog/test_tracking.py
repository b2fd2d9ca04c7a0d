"""A catalog that followed many edits answers as a new one does, and redoes no more than it must."""

import copy
from random import Random

import pytest

from maas_operator.dataplane import access, names
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.policies.model import wanted_policy
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.dataplane.tracking import Reader
from maas_operator.kube.mirror import Mirror
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import KUADRANT_AUTH, KUADRANT_LIMIT, SUBSCRIPTION, kind_of
from tests.policies import worlds
from tests.support import objects


def catalog_of(manifests):
    catalog = Catalog(Settings(assume_reconciled=True))
    for manifest in manifests:
        catalog.put(manifest)
    return catalog


def answers(catalog, callers):
    tenant, models = home_tenant(catalog), list(map(Key.parse, worlds.MODELS))
    return (
        [
            wanted_policy(catalog, kind, m)
            for kind in (KUADRANT_AUTH, KUADRANT_LIMIT)
            for m in models
        ],
        [access.decide(catalog, tenant, caller, model) for caller in callers for model in models],
        [access.usable(catalog, tenant, caller) for caller in callers],
        [names.model_named(catalog, tenant.gateway, name) for name in ("one", "two", "lab/one")],
    )


@pytest.mark.parametrize("seed", range(15))
def test_no_edit_leaves_a_stale_answer_or_goes_unannounced(seed):
    random = Random(seed)
    callers = [worlds.visitor(random).caller for _ in range(6)]
    catalog, held, wakes = catalog_of([]), {}, []
    reader = Reader(lambda: wakes.append(True))
    before = catalog.tracker.run(reader, answers, catalog, callers)
    for _ in range(80):
        manifest = random.choice(worlds.manifests(random))
        place = kind_of(manifest), Key.of(manifest)
        if random.random() < 0.2:
            held.pop(place, None)
            catalog.remove(*place)
        else:
            if random.random() < 0.1:
                manifest["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
            held[place] = manifest
            catalog.put(manifest)
        fresh = answers(catalog_of(held.values()), callers)
        assert wakes or fresh == before
        wakes.clear()
        before = catalog.tracker.run(reader, answers, catalog, callers)
        assert before == fresh


def test_an_edit_wakes_only_the_model_that_it_touches():
    makers = (objects.model_ref, objects.route, lambda name: objects.subscription(name, name))
    catalog = catalog_of(make(f"m{number}") for number in range(20) for make in makers)
    woken = []
    for number in range(20):
        reader = Reader(lambda number=number: woken.append(number))
        catalog.tracker.run(
            reader, wanted_policy, catalog, KUADRANT_LIMIT, Key("llm", f"m{number}")
        )

    catalog.put(objects.subscription("m3", "m3") | {"status": {"phase": "Active"}})
    catalog.put(objects.subscription("m7", "m7", rates=[(5, "1h")]))

    assert woken == [7]


def test_questions_about_missing_things_take_no_memory():
    catalog = catalog_of([objects.model_ref("one"), objects.route("one")])
    tenant = home_tenant(catalog)
    before = copy.copy(catalog.tracker._remembered), len(catalog.tracker._readers)
    for number in range(100):
        caller = access.Caller("ann", (f"g{number}",), f"s{number}" * (number % 2))
        assert names.model_named(catalog, tenant.gateway, f"x{number}") is None
        assert access.decide(catalog, tenant, caller, Key("llm", f"x{number}")).status == 403
    assert (catalog.tracker._remembered, len(catalog.tracker._readers)) == before


def test_a_late_reply_neither_undoes_an_edit_nor_revives_an_object():
    def version(number):
        raw = objects.subscription("free", "one", priority=number)
        return raw | {"metadata": raw["metadata"] | {"resourceVersion": str(number)}}

    mirror, key = Mirror(catalog_of([])), Key(objects.HOME, "free")
    priorities = []
    for step in (10, 9, -8, -11, 11, 12, "restored", 3):
        if step == "restored":
            mirror.rewind(SUBSCRIPTION, [key])
        elif step < 0:
            mirror.forget(SUBSCRIPTION, key, -step)
        else:
            mirror.observe(version(step))
        held = mirror.catalog.get(SUBSCRIPTION, key)
        priorities.append(held and held.spec.priority)
    assert priorities == [10, 10, 10, None, None, 12, 12, 3]
