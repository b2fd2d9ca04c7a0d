"""From Kuadrant to built-in enforcement and back, with no state that is open or shut to all."""

from maas_operator.dataplane.policies.handover import KUADRANT_FILTER
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.standins.launch import stand_ins
from tests.platform import site as sites
from tests.platform import witness as judges
from tests.platform.filter_chains import apply_filter_patches
from tests.platform.site import ENFORCEMENT, KEY_SERVICE, POST, PRE, TENANT
from tests.support.objects import GATEWAY, HOME, grant
from tests.support.scene import logged
from tests.support.waiting import wait_until


def keeps_kuadrant_filter(site):
    patches = site.cluster.get(kinds.ENVOY_FILTER, POST)["spec"]["configPatches"]
    return KUADRANT_FILTER in apply_filter_patches(patches, [KUADRANT_FILTER])


def test_there_and_back(tmp_path):
    with sites.site(tmp_path) as site:
        cluster = site.cluster
        cluster.apply_all([sites.database(), sites.valkey()])
        with stand_ins(cluster, "kuadrant") as kuadrant:
            with Operator(cluster):
                for key in (KEY_SERVICE, PRE, POST):
                    site.roll(key)
                _, subscription, _ = site.publish("m")
            witness = judges.Witness(cluster)
            with Operator(cluster, "--enforcement=builtin") as operator:
                to_builtin(site, subscription)
                assert logged(operator, "error") == []
            kuadrant.stop()
            with Operator(cluster) as operator:
                to_kuadrant(site, kuadrant)
                assert logged(operator, "error") == []

        assert not witness.faults(
            judges.never_open(GATEWAY),
            judges.always_served(GATEWAY, Key("llm", "m-kserve-route"), Key(HOME, "m")),
            judges.keys_always_served(GATEWAY, KEY_SERVICE),
        )


def to_builtin(site, subscription):
    site.waits(TENANT, "DeploymentsNotReady", f"waits for Deployment {ENFORCEMENT}")
    # Until then Kuadrant decides, so its policies must follow edits.
    site.cluster.apply(grant("m", "m", groups=["latecomers"]))
    wait_until(lambda: "latecomers" in site.members("m"))

    site.roll(ENFORCEMENT)

    for kind in (kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT):
        wait_until(lambda kind=kind: not site.cluster.items(kind))
    for key in (PRE, POST):
        site.lacks(kinds.DEPLOYMENT, key)
    wait_until(lambda: keeps_kuadrant_filter(site))
    site.reaches(subscription, "Active")


def to_kuadrant(site, kuadrant):
    for key in (PRE, POST):
        site.roll(key)
    site.waits(TENANT, "DeploymentsNotReady", "waits for Kuadrant to accept")

    kuadrant.start()

    site.lacks(kinds.DEPLOYMENT, ENFORCEMENT)
    site.reaches(TENANT, "Active")
    assert keeps_kuadrant_filter(site)
