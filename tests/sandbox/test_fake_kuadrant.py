"""The objects that the fake Kuadrant and gateway controllers write, on a real API server."""

import json

import pytest

from maas_operator.dataplane.policies.model import wanted_policy
from maas_operator.dataplane.settings import Settings
from maas_operator.offline import simulate
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.standins.launch import stand_ins
from tests.support import objects
from tests.support.clusters import condition
from tests.support.scene import prepare
from tests.support.waiting import retry_assertions, wait_until

CONFIGURATION_KEY = Key(objects.GATEWAY.namespace, f"kuadrant-{objects.GATEWAY.name}")
LIMITADOR_KEY = "kuadrant-system/limitador"


@pytest.fixture(scope="module", autouse=True)
def controllers(cluster):
    prepare(cluster)
    cluster.apply(objects.service("chat"))
    with stand_ins(cluster) as process:
        yield process


def apply_policies(cluster, subscription_count):
    """Apply the policies of the model `chat`, and wait until both report Enforced."""
    resources = [objects.model_ref("chat"), objects.grant("chat", "chat")]
    resources += [
        objects.subscription(f"tier-{index}", "chat", priority=index)
        for index in range(subscription_count)
    ]
    catalog = simulate(resources, Settings()).catalog
    for kind in (kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT):
        policy = cluster.apply(wanted_policy(catalog, kind, Key("llm", "chat")))

        def assert_enforced(kind=kind, policy=policy):
            live = cluster.get(kind, Key.of(policy))
            assert live["status"]["observedGeneration"] == policy["metadata"]["generation"]
            assert condition(live, "Enforced")["status"] == "True"

        retry_assertions(assert_enforced)


def get_action_sets(cluster):
    patch = cluster.get(kinds.ENVOY_FILTER, CONFIGURATION_KEY)["spec"]["configPatches"][0]
    plugin = patch["patch"]["value"]["typed_config"]["value"]["config"]
    return json.loads(plugin["configuration"]["value"])["actionSets"]


def test_each_route_match_has_an_action_set_with_limitadors_identifiers(cluster):
    apply_policies(cluster, 1)

    action_sets = get_action_sets(cluster)
    limitador = cluster.get(kinds.LIMITADOR, LIMITADOR_KEY)

    assert len(action_sets) == 19
    auth_action, *limit_actions = action_sets[0]["actions"]
    assert auth_action["sources"] == ["authpolicy.kuadrant.io:llm/maas-auth-chat"]
    assert [action["service"].split("-")[1] for action in limit_actions] == ["check", "report"] * 2
    identifiers = [a["conditionalData"][0]["data"][0]["expression"]["key"] for a in limit_actions]
    assert [limit["conditions"] for limit in limitador["spec"]["limits"]] == [
        [f'descriptors[0]["{identifier}"] == "1"'] for identifier in identifiers[::2]
    ]
    assert wait_until(lambda: cluster.get(kinds.LIMITADOR, LIMITADOR_KEY)["status"]["service"])


def test_oversize_configuration_is_only_logged_and_still_reported_enforced(cluster, controllers):
    apply_policies(cluster, 50)
    stored_action_sets = get_action_sets(cluster)
    assert len(stored_action_sets[0]["actions"]) == 1 + 2 * 51

    apply_policies(cluster, 60)

    assert get_action_sets(cluster) == stored_action_sets
    assert len(cluster.get(kinds.LIMITADOR, LIMITADOR_KEY)["spec"]["limits"]) == 61
    assert "too large" in controllers.output()


def test_configuration_is_deleted_with_the_last_policy(cluster):
    apply_policies(cluster, 1)

    cluster.delete(kinds.KUADRANT_AUTH, "llm/maas-auth-chat")
    cluster.delete(kinds.KUADRANT_LIMIT, "llm/maas-trlp-chat")

    wait_until(lambda: cluster.get(kinds.ENVOY_FILTER, CONFIGURATION_KEY) is None)


def test_only_gateways_of_istios_classes_are_programmed(cluster):
    class_spec = {"controllerName": "example.com/other"}
    cluster.apply(kinds.GATEWAY_CLASS.new(Key("", "other"), spec=class_spec))
    for class_name in ("other", "istio"):
        gateway = manifests.gateway(Key("llm", class_name))
        gateway["spec"]["gatewayClassName"] = class_name
        cluster.apply(gateway)

    def is_programmed(name):
        programmed = condition(cluster.get(kinds.GATEWAY, Key("llm", name)), "Programmed")
        return bool(programmed) and programmed["status"] == "True"

    wait_until(lambda: is_programmed("istio"))
    assert not is_programmed("other")
