"""The operator when it, the API server or an object misbehaves."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

from maas_operator.resources import kinds
from maas_operator.resources.crds import definitions
from maas_operator.resources.labels import CONTROLLER
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.operator import NAMESPACE, Operator
from maas_operator.sandbox.process import answers
from tests.support.audit import Audit
from tests.support.objects import grant, model_ref, service, subscription
from tests.support.proxy import FaultyProxy
from tests.support.scene import operator_writes
from tests.support.waiting import wait_until

FORCE = {"metadata": {"finalizers": None}}


@pytest.fixture(scope="module")
def proxy(cluster):
    with FaultyProxy(cluster) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def operator(scene, proxy):
    with Operator(scene.cluster, kubeconfig=proxy.kubeconfig_for(NAMESPACE, CONTROLLER)) as running:
        yield running


def with_second_grant(scene, model):
    scene.publish(model)
    extra = scene.cluster.apply(grant(f"{model}-extra", model, groups=["leavers"]))
    scene.reaches(extra, "Active")
    return extra


def force_away(scene, manifest):
    scene.edit(manifest, FORCE)
    scene.remove(manifest)


def test_a_mute_watch_is_reopened(scene, proxy):
    scene.publish("mute")
    proxy.mute()
    scene.cluster.apply(subscription("mute", "mute", rates=[(7, "1m")]))
    wait_until(lambda: scene.limits("mute") == {"mute": 7})


def test_a_deletion_that_no_watch_saw_is_noticed_after_a_restart(scene, proxy):
    extra = with_second_grant(scene, "restart")
    proxy.refuse = lambda request: 503
    scene.cluster.apiserver.restart()
    force_away(scene, extra)
    # A second restart empties the watch cache, so only a new listing can show the deletion.
    scene.cluster.apiserver.restart()
    proxy.refuse = lambda request: None
    wait_until(lambda: "leavers" not in scene.members("restart"))


def test_a_grant_forced_away_while_the_operator_is_down_is_gone_after_it_starts(scene, operator):
    extra, orphaned = with_second_grant(scene, "down"), scene.publish("orphan")
    assert operator.stop() == 0
    for manifest in (extra, *orphaned):
        force_away(scene, manifest)
    operator.start()
    wait_until(lambda: "leavers" not in scene.members("down"))
    wait_until(lambda: not scene.auth_policy("orphan") and not scene.limit_policy("orphan"))


def test_nothing_is_written_until_every_kind_is_listed(scene, operator, proxy):
    scene.publish("waiting")
    operator.stop()
    scene.cluster.apply(subscription("waiting", "waiting", rates=[(7, "1m")]))
    audit, proxy.refused = Audit(scene.cluster), 0
    proxy.refuse = lambda request: request.path.endswith("/maasauthpolicies") and 503
    operator.spawn()

    wait_until(lambda: proxy.refused >= 5)
    assert answers(f"{operator.probe_url}/healthz")
    assert not answers(f"{operator.probe_url}/readyz")
    assert operator_writes(audit) == []
    proxy.refuse = lambda request: None
    wait_until(lambda: scene.limits("waiting") == {"waiting": 7})
    assert "delete" not in {call.verb for call in operator_writes(audit)}


def test_a_model_gets_no_auth_policy_before_its_limit_policy(scene, proxy):
    proxy.refuse = lambda request: request.method != "GET" and "ratelimit" in request.path and 403
    names = ("ordered", "ordered")
    manifests = [service("ordered"), model_ref("ordered"), grant(*names), subscription(*names)]
    *_, granting, paying = scene.cluster.apply_all(manifests)

    scene.reaches(paying, "Degraded", "refused TokenRateLimitPolicy llm/maas-trlp-ordered")
    assert scene.auth_policy("ordered") is None
    proxy.refuse = lambda request: None
    scene.reaches(granting, "Active")


def test_a_refused_write_is_reported_on_the_newcomer_and_retried(scene, proxy):
    _, steady, _ = scene.publish("refused")
    proxy.refuse = lambda request: request.method == "PATCH" and "-trlp-" in request.path and 403
    newcomer = scene.cluster.apply(subscription("newcomer", "refused"))

    scene.reaches(newcomer, "Degraded", "refused TokenRateLimitPolicy llm/maas-trlp-refused")
    scene.reaches(steady, "Active")
    proxy.refuse = lambda request: None
    scene.reaches(newcomer, "Active")


def test_a_failed_status_write_is_retried(scene, proxy):
    scene.publish("retry")
    proxy.refused = 0
    proxy.refuse = lambda request: (
        request.path.endswith("/retry/status") and proxy.refused < 2 and 500
    )
    scene.reaches(scene.cluster.apply(subscription("retry", "retry", priority=3)), "Active")
    assert proxy.refused == 2


def test_no_finalizer_comes_back_when_two_go_at_once(scene):
    scene.publish("race")
    many = [subscription(f"race-{number}", "race") for number in range(20)]
    for manifest in many:
        manifest["metadata"]["finalizers"] = ["example.com/other"]
    scene.cluster.apply_all(many)
    wait_until(lambda: all(len(scene.live(one)["metadata"]["finalizers"]) == 2 for one in many))

    def delete_and_release(manifest):
        scene.cluster.delete(
            kinds.SUBSCRIPTION, "{namespace}/{name}".format(**manifest["metadata"])
        )
        while True:
            metadata = scene.live(manifest)["metadata"]
            metadata["finalizers"].remove("example.com/other")
            try:
                return scene.edit(manifest, {"metadata": metadata})
            except RequestError as error:
                if error.status != 409:
                    raise

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(delete_and_release, many))
    wait_until(lambda: not any(map(scene.live, many)))


def test_an_invalid_stored_subscription_fails_alone_and_can_be_deleted(scene):
    _, good, _ = scene.publish("mixed")
    strict = next(
        crd for crd in definitions() if crd["spec"]["names"]["kind"] == "MaaSSubscription"
    )
    lax = copy.deepcopy(strict)
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
    endless, empty = subscription("endless", "mixed", rates=[(1, "9999h")]), subscription("empty")
    del empty["spec"]

    def stored():
        try:
            return scene.cluster.apply_all([endless, empty])
        except RequestError:
            return None

    scene.cluster.apply(lax)
    wait_until(stored)
    scene.cluster.apply(strict)

    status = scene.reaches(endless, "Failed", "at most 8784h")
    assert status["tokenRateLimitStatuses"][0]["ready"] is False
    scene.reaches(empty, "Invalid", "spec: required")
    scene.reaches(good, "Active")
    assert scene.limits("mixed") == {"mixed": 100}
    scene.remove(endless, empty, good)
