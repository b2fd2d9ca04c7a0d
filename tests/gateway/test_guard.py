"""Under Kuadrant, a call that nobody authorized reaches no model, whatever Kuadrant's state."""

import json
import subprocess

import pytest

from maas_operator.platform.guard import get_guard_key
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.process import MAAS_OPERATOR
from maas_operator.sandbox.simulators import ANTHROPIC
from tests.gateway.steps import (
    apply_temporarily,
    build_anonymous_policy,
    build_chat,
    build_model,
    build_route,
    call_path,
    get_backend,
    mint_key,
    wait_for_status,
)
from tests.platform.site import POST, ai_tenant
from tests.sandbox.deployment import Caller
from tests.support import objects
from tests.support.objects import GATEWAY
from tests.support.scene import Scene
from tests.support.waiting import wait_until

HOSTNAME = "maas.example.test"
MARKER = "x-scenario"


@pytest.fixture
def caller(platform):
    caller = mint_key(platform)
    wait_for_status(lambda: caller.chat("claude"), 200)
    return caller


def list_marked_requests(platform, marker):
    """Return the requests with the header `MARKER: marker` that reached any backend."""
    return [
        request
        for name in platform.simulators.ports
        for request in get_backend(platform, name).requests()
        if request["headers"].get(MARKER) == marker
    ]


def run_status_command(platform):
    command = [
        *MAAS_OPERATOR,
        "status",
        "-o",
        "json",
        f"--kubeconfig={platform.cluster.kubeconfig}",
    ]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


@pytest.fixture
def listener_hostname(platform):
    listeners = platform.cluster.get(kinds.GATEWAY, GATEWAY)["spec"]["listeners"]
    named_listeners = [listener | {"hostname": HOSTNAME} for listener in listeners]
    yield lambda: platform.cluster.patch(
        kinds.GATEWAY, GATEWAY, {"spec": {"listeners": named_listeners}}
    )
    platform.cluster.patch(kinds.GATEWAY, GATEWAY, {"spec": {"listeners": listeners}})
    wait_for_status(lambda: call_path(Caller(platform.url), "/llm/large"), 401)


def test_upper_case_host_is_rejected(platform, caller, listener_hostname):
    anonymous = Caller(platform.url)
    headers = {"host": HOSTNAME.replace("maas", "MAAS"), MARKER: "upper-case"}

    listener_hostname()

    wait_until(lambda: call_path(anonymous, "/llm/large", headers).status_code != 401)
    for model in ("large", "claude"):
        assert call_path(anonymous, f"/llm/{model}", headers).status_code == 403
        by_body = anonymous.request("POST", "/v1/chat/completions", build_chat(model), headers)
        assert by_body.status_code == 403
    assert list_marked_requests(platform, "upper-case") == []
    wait_for_status(lambda: call_path(caller, "/llm/large", {"host": HOSTNAME}), 200)


def test_models_missing_from_kuadrant_configuration_are_rejected(platform, caller):
    """Kuadrant takes `/llm/large2` for a path of `large`, and has no action set for the others."""
    anonymous, headers = Caller(platform.url), {MARKER: "stale"}
    _, model_ref, grant, subscription = late_model = build_model("late")
    scene = Scene(platform.cluster)

    with (
        platform.stop_kuadrant_operator(),
        apply_temporarily(platform, *late_model, *build_model("large2"), objects.service("large3")),
    ):
        for name in ("late", "large2", "large3"):
            scene.shows(objects.service(name), "Ready", "Simulated")
        with apply_temporarily(platform, objects.service("unpublished")):
            wait_until(lambda: call_path(anonymous, "/llm/unpublished", headers).status_code != 404)
            assert call_path(anonymous, "/llm/unpublished", headers).status_code == 403
        assert call_path(anonymous, "/llm/late", headers).status_code == 403
        for name in ("late", "large2", "large3"):
            assert call_path(caller, f"/llm/{name}", headers).status_code == 403
        assert list_marked_requests(platform, "stale") == []
        assert call_path(caller, "/llm/large").status_code == 200

        scene.reaches(model_ref, "Pending", "Check that the Kuadrant operator runs")
        scene.reaches(grant, "Degraded", "Check that the Kuadrant operator runs")
        scene.reaches(subscription, "Degraded", "Check that the Kuadrant operator runs")
        assert run_status_command(platform)["healthy"] is False


def test_wasm_plugin_filter_is_flanked_by_both_stages(platform, caller):
    provider = get_backend(platform, ANTHROPIC)

    with platform.use_wasm_plugin():
        wait_for_status(lambda: caller.chat("claude"), 200)

        assert caller.credential not in str(provider.requests())
        assert Caller(platform.url).chat("claude").status_code == 401
        assert platform.get_spent_tokens(Key("llm", "claude"), caller.username) > 0


def test_routes_under_another_auth_policy_keep_working(platform, caller):
    anonymous = Caller(platform.url)
    routes = build_route("public"), build_route("private"), objects.service("shared")
    policies = build_anonymous_policy("public"), build_anonymous_policy("shared-kserve-route")

    with apply_temporarily(platform, *routes, *policies):
        wait_for_status(lambda: call_path(anonymous, "/public"), 200)
        wait_for_status(lambda: call_path(anonymous, "/llm/shared"), 200)

        assert call_path(anonymous, "/private").status_code == 403


def test_route_cannot_borrow_exemption_of_another_route(platform, caller):
    anonymous = Caller(platform.url)
    public = build_route("public"), build_anonymous_policy("public")

    with apply_temporarily(platform, *public):
        wait_for_status(lambda: call_path(anonymous, "/public"), 200)
        with (
            platform.stop_kuadrant_operator(),
            apply_temporarily(platform, build_route("borrower", rule_name="llm.public.0")),
        ):
            wait_until(lambda: call_path(anonymous, "/borrower").status_code != 404)

            assert call_path(anonymous, "/borrower").status_code == 403
            assert call_path(anonymous, "/public").status_code == 200


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        (kinds.ENVOY_FILTER, POST),
        (kinds.ENVOY_FILTER, get_guard_key(GATEWAY)),
        (kinds.DESTINATION_RULE, POST),
    ],
    ids=str,
)
def test_revision_label_is_removed(platform, caller, kind, key):
    platform.cluster.patch(kind, key, {"metadata": {"labels": {labels.ISTIO_REVISION: "canary"}}})

    wait_until(
        lambda: labels.ISTIO_REVISION not in platform.cluster.get(kind, key)["metadata"]["labels"]
    )
    wait_for_status(lambda: caller.chat("claude"), 200)


def test_manual_gateway_without_pod_label_is_closed_and_reported(platform):
    gateway, tenant = Key(GATEWAY.namespace, "manual"), ai_tenant("manual")
    service, model_ref, *_ = build_model("by-hand", gateway)
    scene = Scene(platform.cluster)
    platform.deploy_gateway_manually(gateway, {"app": "manual"})
    platform.cluster.ensure_namespace(Key.of(tenant).namespace)

    with apply_temporarily(platform, tenant, service, model_ref):
        scene.reaches(tenant, "Pending", f"{labels.GATEWAY_NAME}=manual")
        scene.reaches(model_ref, "Pending", f"{labels.GATEWAY_NAME}=manual")
        anonymous = Caller(platform.get_gateway_url(gateway))
        wait_for_status(lambda: call_path(anonymous, "/llm/by-hand"), 403)

        platform.deploy_gateway_manually(gateway, {"app": "manual", labels.GATEWAY_NAME: "manual"})

        scene.reaches(tenant, "Active")
    platform.cluster.delete(kinds.GATEWAY, gateway)


def test_model_on_gateway_of_no_tenant_is_reported_as_exposed(platform):
    other_gateway = manifests.gateway(Key(GATEWAY.namespace, "other"), 8088)
    service, model_ref, *access = build_model("twice", GATEWAY)
    scene = Scene(platform.cluster)

    with apply_temporarily(platform, other_gateway, service, model_ref, *access):
        scene.reaches(model_ref, "Ready")
        refs = [GATEWAY._asdict(), Key.of(other_gateway)._asdict()]
        scene.edit(service, {"spec": {"router": {"gateway": {"refs": refs}}}})

        scene.reaches(model_ref, "Failed", f"exposed on Gateway {Key.of(other_gateway)}")
