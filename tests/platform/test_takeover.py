"""Starting on a cluster that the Go controller ran. Every state on the way is judged."""

import json

import pytest

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.standins.launch import stand_ins
from tests.platform import predecessor
from tests.platform import site as sites
from tests.platform import witness as judges
from tests.platform.site import API, TENANT
from tests.support import objects
from tests.support.clusters import condition
from tests.support.objects import GATEWAY, HOME
from tests.support.scene import logged
from tests.support.waiting import wait_until

CONFIG = kinds.TENANT_CONFIG.new(Key.of(TENANT))
FOREIGN_CERTIFICATE = sites.secret(Key(API, "maas-api-serving-cert"), **{"tls.crt": "theirs"})


@pytest.fixture
def site(tmp_path):
    with sites.site(tmp_path) as site, stand_ins(site.cluster, "kuadrant") as site.kuadrant:
        yield site


def install(site, per_gateway, api_namespace, *tenants):
    """The Go controller's objects, as they are once all is well."""
    cluster = site.cluster
    cluster.ensure_namespace(api_namespace)
    config = cluster.apply(kinds.CONFIG.new(Key("", "default")))
    platforms = [
        predecessor.Platform(config, per_gateway, api_namespace, name) for name in ("", *tenants)
    ]
    paying = objects.subscription("s", "m")
    users = [objects.service("m"), objects.model_ref("m"), objects.grant("g", "m"), paying]
    cluster.apply_all([*users, sites.database(api_namespace), *map(sites.gateway, tenants)])
    site.edit(paying, {"status": predecessor.active_status("m")}, "status")
    for raw in predecessor.model_policies("m", "s", per_gateway):
        cluster.apply(raw, manager="maas-controller")
    for platform in platforms:
        for raw in platform.objects():
            cluster.apply(raw, manager="maas-controller")
        for key in (platform.key_service, *platform.stages):
            site.roll(key)
    for kind in (kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT):
        wait_until(lambda kind=kind: all(condition(p, "Enforced") for p in cluster.items(kind)))
    return platforms


def replace_pods(site, platforms):
    """Old and new pods serve side by side, for as long as the operator needs to see that."""
    deployments = [key for one in platforms for key in (one.key_service, *one.stages)]
    for key in deployments:
        wait_until(lambda key=key: "OF_GO" not in json.dumps(site.cluster.get("Deployment", key)))
        site.roll(key, old_pods=1)
    site.publish("meanwhile")
    assert site.cluster.get(kinds.CLUSTER_ROLE, "maas-api"), "the old pods need their rights"
    for key in deployments:
        site.roll(key)


def assert_taken_over(site, witness, platforms):
    cluster = site.cluster
    wait_until(lambda: not cluster.items(kinds.CRON_JOB))
    site.lacks(kinds.CLUSTER_ROLE, "maas-api")
    wait_until(lambda: "insecureSkipVerify" not in str(cluster.items(kinds.DESTINATION_RULE)))
    wait_until(lambda: "X-MaaS-Username" not in str(cluster.items(kinds.KUADRANT_AUTH)))
    assert cluster.get(kinds.SERVICE_ACCOUNT, Key(platforms[0].api_namespace, "maas-api"))
    assert not witness.faults(
        judges.always_served(GATEWAY, Key("llm", "m-kserve-route"), Key(HOME, "s")),
        judges.counters_kept(Key("llm", "maas-trlp-m")),
        *(judges.never_open(one.gateway) for one in platforms),
        *(judges.keys_always_served(one.gateway, one.key_service) for one in platforms),
    )


def test_from_the_version_with_a_policy_for_each_model(site):
    platforms = install(site, False, API)
    site.cluster.apply_all([TENANT | {"spec": {}}, FOREIGN_CERTIFICATE])
    witness = judges.Witness(site.cluster)

    with Operator(site.cluster, name="with-the-default-flags"):
        # Authorino trusts the issuer of that certificate, and would not trust ours.
        site.waits(TENANT, "PrerequisitesNotMet", "--certificates openshift")
        assert "OF_GO" in json.dumps(site.cluster.get(kinds.DEPLOYMENT, sites.KEY_SERVICE))
    with Operator(site.cluster, "--certificates=openshift") as operator:
        replace_pods(site, platforms)
        site.reaches(TENANT, "Active")
        assert_taken_over(site, witness, platforms)
        assert logged(operator, "error") == []

        # From here on the annotation is a user's.
        policy = kinds.KUADRANT_AUTH.new(Key(API, "maas-api-auth-policy"))
        change = {"rules": {"authentication": {"mine": {"anonymous": {}}}}}
        site.edit(policy, {"metadata": {"annotations": predecessor.STAMP}, "spec": change})
        site.publish("afterwards")
        assert "mine" in site.live(policy)["spec"]["rules"]["authentication"]


def test_from_the_version_with_a_policy_for_each_gateway(site):
    cluster = site.cluster
    platforms = install(site, True, "odh-ai-gateway-infra", "red")
    for namespace in ("ai-tenants", "ai-tenant-red"):
        cluster.ensure_namespace(namespace)
    owned = {"ownerReferences": [platforms[0].owner]}
    home = sites.ai_tenant(HOME, "ai-tenants", gateway={"name": GATEWAY.name})
    red = sites.ai_tenant("red", "ai-tenants")
    config = kinds.TENANT_CONFIG.new(
        Key.of(TENANT), owned | {"finalizers": ["maas.opendatahub.io/tenant-cleanup"]}
    )
    red_config = kinds.TENANT_CONFIG.new(Key("ai-tenant-red", "default-tenant"))
    for raw in (home | {"metadata": home["metadata"] | owned}, red, config, red_config):
        cluster.create(raw)
    witness = judges.Witness(cluster)
    site.kuadrant.stop()

    with Operator(cluster, "--infra-namespace=AUTO", "--aitenant-namespace=ai-tenants") as operator:
        wait_until(lambda: site.auth_policy("m"))
        site.shows(CONFIG, "Degraded", "PrerequisitesWarning")
        assert cluster.get(kinds.KUADRANT_AUTH, f"{GATEWAY.namespace}/gateway-default-auth") is None
        site.kuadrant.start()
        replace_pods(site, platforms)
        for manifest in (CONFIG, home, red):
            site.reaches(manifest, "Active")
        assert logged(operator, "error") == []
        wait_until(lambda: not cluster.items(kinds.CRON_JOB))

    assert_taken_over(site, witness, platforms)
    plugins = cluster.get(kinds.CONFIG_MAP, f"{GATEWAY.namespace}/payload-processing-plugins")
    assert plugins["metadata"]["annotations"]["opendatahub.io/managed"] == "true"
    edited = cluster.get(kinds.CONFIG_MAP, f"{GATEWAY.namespace}/payload-processing-plugins-red")
    assert predecessor.build_plugin_data(True, "engine").items() <= edited["data"].items()
    assert "fieldName: engine" in edited["data"]["builtin-ipp-config.yaml"]
    assert not {"ownerReferences", "finalizers"} & set(site.live(CONFIG)["metadata"])
    assert "ownerReferences" not in site.live(home)["metadata"]
    assert cluster.items(kinds.TENANT) == []
