"""Custom resources in, per-model policies out, on a real API server."""

import pytest
import urllib3

from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key
from maas_operator.sandbox.standins.kserve import STOP
from maas_operator.sandbox.standins.writes import PAUSED
from tests.support.audit import Audit
from tests.support.clusters import condition
from tests.support.objects import GATEWAY, HOME, grant, model_ref, service, subscription
from tests.support.scene import POLICIES, logged, operator_writes
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("operator")


def annotated(name, value):
    return {"metadata": {"annotations": {name: value}}}


def kuadrant_says(scene, policy, enforced_reason=None):
    state = {"lastTransitionTime": "2027-01-01T00:00:00Z", "message": "By the test."}
    enforced = {"status": str(not enforced_reason), "reason": enforced_reason or "Enforced"}
    conditions = [
        state | {"type": "Accepted", "status": "True", "reason": "Accepted"},
        state | {"type": "Enforced"} | enforced,
    ]
    generation = scene.live(policy)["metadata"]["generation"]
    status = {"observedGeneration": generation, "conditions": conditions}
    scene.edit(policy, {"status": status}, "status")


def test_a_new_installation_gets_its_defaults_and_gets_them_back(cluster):
    defaults = [
        (kinds.CONFIG, "default"),
        (kinds.TENANT, f"{HOME}/default-tenant"),
        (kinds.KUADRANT_AUTH, f"{GATEWAY.namespace}/gateway-default-auth"),
        (kinds.KUADRANT_LIMIT, f"{GATEWAY.namespace}/gateway-default-deny"),
    ]
    wait_until(lambda: all(cluster.get(*one) for one in defaults))
    namespace = cluster.get("Namespace", "redhat-ai-gateway-infra")
    assert namespace["metadata"]["labels"][labels.GENERATED_NAMESPACE] == "true"
    for one in defaults[1:]:
        cluster.delete(*one)
    wait_until(lambda: all(cluster.get(*one) for one in defaults))


def test_contributors_come_and_go_in_at_most_eight_writes(scene, operator):
    scene.publish("shared")
    before = scene.auth_policy("shared"), scene.limit_policy("shared")
    audit = Audit(scene.cluster)
    extra = [
        make(name, "shared", groups=[name]) for name in ("b", "c") for make in (grant, subscription)
    ]
    for manifest in extra:
        scene.cluster.apply(manifest)
        scene.reaches(manifest, "Active")
    assert scene.limits("shared") == {"shared": 100, "b": 100, "c": 100}
    assert '["b", "c", "everyone"]' in scene.members("shared")
    for manifest in extra:
        scene.remove(manifest)

    after = scene.auth_policy("shared"), scene.limit_policy("shared")
    assert [(p["metadata"]["uid"], p["spec"]) for p in after] == [
        (p["metadata"]["uid"], p["spec"]) for p in before
    ]
    writes = [(w.verb, w.code) for w in operator_writes(audit, *POLICIES) if w.namespace == "llm"]
    assert writes == [("patch", 200)] * 8
    assert not [w for w in operator_writes(audit, "maasauthpolicies") if w.name == "shared"]
    assert logged(operator, "error") == []


def test_a_ready_model_reports_its_route_and_endpoint(scene):
    ref, *_ = scene.publish("ready")
    status = scene.live(ref)["status"]
    assert {name: status[name] for name in status if name != "conditions"} == {
        "phase": "Ready",
        "observedGeneration": 1,
        "endpoint": "http://127.0.0.1/llm/ready",
        "resolvedModelAlias": "publishers/llm/models/ready",
        "httpRouteName": "ready-kserve-route",
        "httpRouteNamespace": "llm",
        "httpRouteGatewayName": GATEWAY.name,
        "httpRouteGatewayNamespace": GATEWAY.namespace,
    }
    owner = scene.limit_policy("ready")["metadata"]["ownerReferences"][0]
    assert (owner["kind"], owner["name"]) == ("HTTPRoute", "ready-kserve-route")


def test_a_model_says_which_kind_of_object_it_lacks(scene):
    (one, _, its_grant), (other, its_subscription, _) = scene.publish("x1"), scene.publish("x2")
    scene.remove(its_grant, its_subscription)

    status = scene.reaches(one, "Pending", "No MaaSAuthPolicy names this model")
    scene.reaches(other, "Pending", "No MaaSSubscription names this model")
    assert "endpoint" not in status
    assert scene.shows(one, "GovernanceAttached", "GovernanceGap")
    assert scene.auth_policy("x1") is None
    assert list(scene.limit_policy("x2")["spec"]["limits"]) == ["0-deny-without-subscription"]
    assert scene.limit_policy("x1")
    wait_until(lambda: "BackendNotReady" in scene.events(one))


def test_deleting_a_model_removes_its_policies_and_tells_its_contributors(scene):
    ref, paying, granting = scene.publish("gone")
    scene.remove(ref)
    assert (scene.auth_policy("gone"), scene.limit_policy("gone")) == (None, None)
    assert scene.cluster.get(kinds.HTTP_ROUTE, "llm/gone-kserve-route")
    scene.reaches(paying, "Failed", "MaaSModelRef llm/gone does not exist. Create it")
    scene.reaches(granting, "Failed", "MaaSModelRef llm/gone does not exist. Create it")


def test_drift_is_repaired_and_others_labels_stay(scene):
    scene.publish("drift")
    auth, limits = scene.auth_policy("drift"), scene.limit_policy("drift")
    open_door = {"rules": {"authentication": {"anyone": {"anonymous": {}}}}}
    metadata = {"labels": {"team": "a", labels.MANAGED_BY: None}}
    scene.edit(auth, {"spec": open_door, "metadata": metadata})
    scene.cluster.delete(kinds.KUADRANT_LIMIT, Key.of(limits))

    wait_until(lambda: scene.auth_policy("drift")["spec"] == auth["spec"])
    wait_until(lambda: scene.limit_policy("drift")["spec"] == limits["spec"])
    assert scene.live(auth)["metadata"]["labels"] == auth["metadata"]["labels"] | {"team": "a"}


def test_a_policy_that_opted_out_is_neither_updated_nor_deleted(scene):
    ref, paying, _ = scene.publish("manual")
    scene.edit(scene.limit_policy("manual"), annotated(labels.MANAGED, "false"))
    late = subscription("late", "manual")
    scene.cluster.apply_all([subscription("manual", "manual", rates=[(7, "1m")]), late])

    scene.reaches(paying, "Active")
    scene.reaches(late, "Degraded", "Add the entry by hand, or remove the annotation")
    scene.remove(paying, late, ref)
    assert scene.limits("manual") == {"manual": 100}


def test_a_foreign_policy_is_reported_and_left_alone(scene):
    *_, granting = scene.publish("contested")
    spec = {name: scene.auth_policy("contested")["spec"][name] for name in ("targetRef", "rules")}
    foreign = scene.cluster.apply(kinds.KUADRANT_AUTH.new(Key("llm", "own"), spec=spec))

    assert (
        "llm/own" in scene.shows(granting, "ConflictingAuthPolicy", "ConflictDetected")["message"]
    )
    assert scene.live(foreign)["metadata"]["generation"] == 1
    scene.remove(foreign)
    wanted = {"ConflictingAuthPolicy", "ConflictingAuthPolicyResolved"}
    wait_until(lambda: wanted <= set(scene.events(granting)))


def test_equal_priorities_are_reported_on_both(scene):
    scene.publish("ranked")
    first, second = (subscription(name, "ranked", priority=41) for name in ("p1", "p2"))
    scene.cluster.apply_all([first, second])
    for one in (first, second):
        assert (
            "priority 41" in scene.shows(one, "SpecPriorityDuplicate", "SharedPriority")["message"]
        )
    scene.remove(second)
    scene.shows(first, "SpecPriorityDuplicate", "NoDuplicatePeers")


def test_only_a_changed_entry_waits_for_kuadrant(scene):
    _, steady, _ = scene.publish("slow")
    policy = scene.edit(scene.limit_policy("slow"), annotated(PAUSED, "true"))
    audit = Audit(scene.cluster)
    newcomer = subscription("newcomer", "slow", priority=7)
    scene.cluster.apply(newcomer)

    status = scene.reaches(newcomer, "Degraded", "has not taken up the newest")
    assert not status["tokenRateLimitStatuses"][0]["ready"]
    kuadrant_says(scene, policy, "Unknown")
    scene.reaches(newcomer, "Active")
    assert "slow" not in {call.name for call in operator_writes(audit, "maassubscriptions")}

    kuadrant_says(scene, policy, "Overridden")
    status = scene.reaches(steady, "Degraded", "Overridden")
    assert not status["tokenRateLimitStatuses"][0]["ready"]


def test_a_route_that_leaves_the_gateway_keeps_its_guard(scene):
    ref, paying, _ = scene.publish("stray")
    guard = scene.auth_policy("stray")["metadata"]["uid"], scene.limits("stray")
    scene.cluster.apply(service("stray", gateway=Key(GATEWAY.namespace, "unguarded")))

    status = scene.reaches(ref, "Failed", f"not to the tenant's Gateway {GATEWAY}")
    assert (status["httpRouteGatewayName"], status.get("endpoint")) == ("unguarded", None)
    scene.reaches(paying, "Failed", "Model llm/stray is not served")
    assert (scene.auth_policy("stray")["metadata"]["uid"], scene.limits("stray")) == guard


def test_a_stopped_service_comes_back_with_its_policies(scene):
    ref, paying, _ = scene.publish("nap")
    scene.edit(service("nap"), annotated(STOP, "true"))
    assert "httpRouteName" not in scene.reaches(ref, "Pending", "has no HTTPRoute")
    scene.edit(service("nap"), annotated(STOP, None))
    scene.reaches(ref, "Ready")
    scene.reaches(paying, "Active")
    assert scene.limits("nap") == {"nap": 100}


def test_the_newer_model_reports_a_conflict(scene):
    older, *_ = scene.publish("first")
    twin, second_ref = model_ref("twin"), model_ref("second", backend="first")
    scene.cluster.apply_all([service("twin", "first"), twin, second_ref, grant("g2", "second")])

    assert "llm/first" in scene.shows(twin, "ModelIdentityUnique", "ModelNameConflict")["message"]
    scene.reaches(second_ref, "Failed", "llm/first already publishes")
    assert scene.auth_policy("second") is None
    assert condition(scene.live(older), "ModelIdentityUnique")["status"] == "True"
    wait_until(lambda: "ModelNameConflict" in scene.events(twin))


def test_objects_outside_a_tenants_namespace_grant_nothing(scene):
    scene.publish("closed")
    intruder = grant("llm/intruder", "closed", groups=["intruders"])
    scene.cluster.apply_all([intruder, grant("closed", "closed", groups=["after"])])
    wait_until(lambda: "after" in scene.members("closed"))
    assert "intruders" not in scene.members("closed")
    assert "finalizers" not in scene.live(intruder)["metadata"]


def test_the_longest_names_work(scene):
    model, names = "m" * 63, ["s" * 252 + end for end in "ab"]
    scene.cluster.apply_all([service("long"), model_ref(model, backend="long")])
    for name in names:
        scene.reaches(scene.cluster.apply(subscription(name, model)), "Active")
    assert scene.limits(model).keys() == set(names)


def test_the_tenants_issuer_reaches_the_policies(scene):
    scene.publish("oidc")
    tenant = kinds.TENANT.new(Key(HOME, "default-tenant"))
    oidc = {"issuerUrl": "https://id.example", "clientId": "maas"}
    scene.edit(tenant, {"spec": {"externalOIDC": oidc}})

    def methods():
        return scene.auth_policy("oidc")["spec"]["rules"]["authentication"]

    wait_until(lambda: methods()["oidc-identities"]["jwt"]["ttl"] == 300)
    issuer = scene.cluster.request("GET", "/.well-known/openid-configuration")["issuer"]
    assert methods()["kubernetes-tokens"]["kubernetesTokenReview"]["audiences"] == [issuer]
    scene.edit(tenant, {"spec": {"externalOIDC": None}})
    wait_until(lambda: "oidc-identities" not in methods())


def test_metrics_show_the_work(scene, operator):
    scene.publish("counted")
    text = urllib3.request("GET", operator.metrics_url).data.decode()
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    for series in (
        "maas_operator_leader",
        'maas_operator_reconciles_total{reconciler="token-limits"}',
        'maas_operator_writes_total{kind="AuthPolicy",verb="create"}',
        'maas_operator_resources{kind="MaaSModelRef",phase="Ready"}',
        'maas_operator_watch_age_seconds{kind="maasmodelrefs.maas.opendatahub.io"}',
    ):
        assert float(samples[series]) > 0
    assert samples['maas_operator_reconcile_errors_total{reconciler="token-limits"}'] == "0.0"
    assert 'maas_operator_queue_depth{queue="statuses"}' in samples
