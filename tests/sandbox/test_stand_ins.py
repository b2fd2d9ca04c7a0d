"""The simulated neighbours, on a real API server."""

import pytest

from maas_operator.dataplane.settings import Settings
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import GATEWAY, HTTP_ROUTE, KUADRANT_LIMIT, LLM_SERVICE
from maas_operator.sandbox import manifests
from maas_operator.sandbox.standins.kserve import STOP
from maas_operator.sandbox.standins.launch import stand_ins
from maas_operator.sandbox.standins.runner import USER_AGENT
from maas_operator.sandbox.standins.writes import PAUSED
from tests.support.audit import Audit
from tests.support.clusters import condition
from tests.support.waiting import wait_until

HOME = Settings().gateway


@pytest.fixture(scope="module", autouse=True)
def _neighbours(cluster):
    for namespace in ("llm", HOME.namespace):
        cluster.ensure_namespace(namespace)
    cluster.apply(manifests.gateway(HOME, 8080))
    with stand_ins(cluster):
        yield


def service(name, version="v1alpha2", **spec):
    model = {"uri": "hf://org/model", "name": f"org/{name}"}
    manifest = LLM_SERVICE.new(Key("llm", name), spec={"model": model, **spec})
    return manifest | {"apiVersion": f"serving.kserve.io/{version}"}


def reaches(cluster, kind, key, name, reason):
    wait_until(lambda: condition(cluster.get(kind, key), name)["reason"] == reason)
    return cluster.get(kind, key)


def limit(name, route):
    target = {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": route}
    limits = {"all": {"rates": [{"limit": 1, "window": "1m"}]}}
    return KUADRANT_LIMIT.new(Key("llm", name), spec={"targetRef": target, "limits": limits})


@pytest.mark.parametrize("version", ["v1alpha1", "v1alpha2"])
def test_a_service_gets_kserves_route_in_three_writes(cluster, version):
    audit = Audit(cluster)
    cluster.apply(service(version, version))

    ready = reaches(cluster, LLM_SERVICE, f"llm/{version}", "Ready", "Simulated")

    assert ready["status"]["url"] == f"http://127.0.0.1:8080/llm/{version}"
    route = cluster.get(HTTP_ROUTE, f"llm/{version}-kserve-route")
    rules = route["spec"]["rules"]
    assert (len(rules), sum(len(rule["matches"]) for rule in rules)) == (12, 19)
    assert [c["status"] for c in route["status"]["parents"][0]["conditions"]] == ["True", "True"]
    wait_until(lambda: len([w for w in audit.writes(USER_AGENT) if version in w.name]) == 3)


def test_stopping_a_service_deletes_its_route(cluster):
    cluster.apply(service("stopped"))
    reaches(cluster, LLM_SERVICE, "llm/stopped", "Ready", "Simulated")

    cluster.patch(LLM_SERVICE, "llm/stopped", {"metadata": {"annotations": {STOP: "true"}}})

    assert "url" not in reaches(cluster, LLM_SERVICE, "llm/stopped", "Ready", "Stopped")["status"]
    assert cluster.get(HTTP_ROUTE, "llm/stopped-kserve-route") is None


def test_a_service_follows_its_gateway(cluster):
    key = Key(HOME.namespace, "closed")
    cluster.apply(service("outside", router={"gateway": {"refs": [key._asdict()]}}))
    reaches(cluster, LLM_SERVICE, "llm/outside", "Ready", "GatewaysNotReady")

    closed = manifests.gateway(key)
    del closed["spec"]["listeners"][0]["allowedRoutes"]
    cluster.apply(closed)
    reaches(cluster, LLM_SERVICE, "llm/outside", "Ready", "HTTPRoutesNotReady")

    cluster.apply(manifests.gateway(key))
    reaches(cluster, LLM_SERVICE, "llm/outside", "Ready", "Simulated")
    reaches(cluster, GATEWAY, key, "Programmed", "Programmed")


def test_a_policy_follows_its_target_its_generation_and_a_newer_rival(cluster):
    cluster.apply(limit("first", "late-kserve-route"))
    reaches(cluster, KUADRANT_LIMIT, "llm/first", "Accepted", "TargetNotFound")

    cluster.apply(service("late"))
    enforced = reaches(cluster, KUADRANT_LIMIT, "llm/first", "Enforced", "Enforced")
    assert "simulated" in condition(enforced, "Enforced")["message"]

    rates = {"limits": {"all": {"rates": [{"limit": 2, "window": "1m"}]}}}
    cluster.patch(KUADRANT_LIMIT, "llm/first", {"spec": rates})
    wait_until(
        lambda: cluster.get(KUADRANT_LIMIT, "llm/first")["status"]["observedGeneration"] == 2
    )

    cluster.apply(limit("second", "late-kserve-route"))
    reaches(cluster, KUADRANT_LIMIT, "llm/first", "Enforced", "Overridden")


def test_a_paused_object_is_left_alone(cluster):
    held = service("held")
    held["metadata"]["annotations"] = {PAUSED: "true"}
    cluster.apply(held)
    cluster.apply(service("witness"))

    reaches(cluster, LLM_SERVICE, "llm/witness", "Ready", "Simulated")

    assert condition(cluster.get(LLM_SERVICE, "llm/held"), "Ready") is None


def test_they_outlast_a_restart_of_the_control_plane(cluster):
    cluster.apiserver.kill()
    cluster.etcd.restart()
    cluster.apiserver.start()

    cluster.apply(service("after"))

    assert reaches(cluster, LLM_SERVICE, "llm/after", "Ready", "Simulated")["status"]["url"]
