"""What the templates give, with no cluster."""

import json
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from maas_operator.dataplane.generation import Ref
from maas_operator.offline import simulate
from maas_operator.platform import rendering
from maas_operator.platform.tenant import PLATFORMS
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.platform.filter_chains import apply_filter_patches
from tests.platform.site import ENFORCEMENT, KEY_SERVICE, POST, PRE, SETTINGS, TENANT, ai_tenant
from tests.policies.kuadrant import evaluate
from tests.support import objects


def rendered(*manifests, spec=None, **settings):
    outcome = simulate([TENANT | {"spec": spec or {}}, *manifests], replace(SETTINGS, **settings))
    found = {Ref(kinds.kind_of(raw), Key.of(raw)): raw for raw in outcome.generated}
    assert len(found) == len(outcome.generated), "two objects share a name"
    return found


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def build_chain(objects_by_ref, *initial_names):
    specs = [raw["spec"] for ref, raw in objects_by_ref.items() if ref.kind is kinds.ENVOY_FILTER]
    specs.sort(key=lambda spec: spec["priority"])
    patches = [patch for spec in specs for patch in spec["configPatches"]]
    chain = apply_filter_patches(patches, initial_names)
    return {name.removeprefix("envoy.filters.http."): config for name, config in chain.items()}


@given(st.text())
def test_any_text_is_read_back_as_it_was(text):
    assert yaml.load(f"- {{a: {rendering.quote(text)}}}", yaml.CSafeLoader) == [{"a": text}]


@pytest.mark.parametrize(
    "text", ['x"\n  hostNetwork: true', "{{ 7*7 }}", "*alias", "null", "a\x85😀"]
)
def test_text_in_a_setting_stays_text(text):
    plain, odd = (rendered(image=image)[kinds.DEPLOYMENT, KEY_SERVICE] for image in ("plain", text))

    assert json.dumps(odd) == json.dumps(plain).replace('"plain"', json.dumps(text))


def test_models_alone_render_no_platform():
    outcome = simulate([objects.model_ref("m"), objects.grant("g", "m")], SETTINGS)

    assert [raw["kind"] for raw in outcome.generated] == ["AuthPolicy", "TokenRateLimitPolicy"]


PLUGIN = "openshift-ingress.kuadrant-maas-default-gateway"
KUADRANT_FILTERS = [
    "envoy.filters.http.wasm",
    f"extensions.istio.io/wasmplugin/{PLUGIN}",
    f"extensions.istio.io/trafficextension/{PLUGIN}~istio-translated-wasmplugin",
]
PICKER = "envoy.filters.http.ext_proc"


@pytest.mark.parametrize("kuadrant_filters", [[], ["future"], *([n] for n in KUADRANT_FILTERS)])
def test_filter_order_does_not_depend_on_kuadrant_filter_name(kuadrant_filters):
    assert list(build_chain(rendered(), PICKER, *kuadrant_filters)) == [
        "lua.maas-errors",
        "ext_proc.ipp-pre",
        *(name.removeprefix("envoy.filters.http.") for name in kuadrant_filters),
        "rbac.maas-closed",
        "ext_proc.ipp",
        "rbac.maas-key-route",
        "ext_proc",
        "router",
    ]


def test_only_the_last_stage_sees_replies_and_it_fails_closed():
    chain = build_chain(rendered())
    pre, post = chain["ext_proc.ipp-pre"], chain["ext_proc.ipp"]

    replies = {mode for phase, mode in pre["processing_mode"].items() if "response" in phase}
    assert replies == {"SKIP", "NONE"}
    assert post["processing_mode"]["response_body_mode"] == "FULL_DUPLEX_STREAMED"
    assert post["failure_mode_allow"] is False


def test_builtin_enforcement_needs_no_anchor_and_nothing_of_kuadrant():
    found = rendered(spec={"telemetry": {}}, enforcement="builtin")

    expected_chain = ["ext_proc.maas", "rbac.maas-key-route", "ext_proc", "router"]
    assert list(build_chain(found, PICKER)) == expected_chain
    assert {key for kind, key in found if kind is kinds.DEPLOYMENT} == {KEY_SERVICE, ENFORCEMENT}
    assert not [ref for ref in found if "kuadrant" in ref.kind.group]


def test_the_sidecar_is_off_for_each_rule_of_the_key_services_route():
    found = rendered()
    rules = found[kinds.HTTP_ROUTE, Key("opendatahub", "maas-api-route")]["spec"]["rules"]
    patches = found[kinds.ENVOY_FILTER, POST]["spec"]["configPatches"]

    exempt = [
        entry["match"]["routeConfiguration"]["vhost"]["route"]["name"]
        for entry in patches
        if entry["applyTo"] == "HTTP_ROUTE"
    ]
    assert exempt == [f"opendatahub.maas-api-route.{number}" for number in range(len(rules))]
    assert all("x-maas-gateway" in json.dumps(rule["filters"]) for rule in rules)


@pytest.mark.parametrize(
    ("path", "headers", "passes"),
    [
        ("/v1/models", {}, True),
        ("/maas-api/v1/api-keys", {"authorization": "Bearer x"}, True),
        ("/v1/models", {"x-maas-username": "admin"}, False),
        ("/maas-api/v1/api-keys", {"x-maas-group": '["admins"]'}, False),
        ("/maas-api-x/v1/chat/completions", {"x-gateway-model-name": "m"}, False),
        ("/v1/modelsX", {}, False),
    ],
)
def test_the_key_services_policy(path, headers, passes):
    policy = rendered()[kinds.KUADRANT_AUTH, Key("opendatahub", "maas-api-auth-policy")]
    rules, request = policy["spec"]["rules"], {"request": {"url_path": path, "headers": headers}}

    checks = [rule["patternMatching"]["patterns"][0] for rule in rules["authorization"].values()]
    assert all(evaluate(check["predicate"], request) is True for check in checks) == passes
    assert "success" not in rules["response"], "the credentials must arrive as they are"


def test_telemetry_labels_survive_absent_fields():
    metrics = {"captureUser": True, "captureGroup": True, "captureModelUsage": False}
    found = rendered(spec={"telemetry": {"metrics": metrics}})
    policy = found[kinds.TELEMETRY_POLICY, Key(POST.namespace, "maas-telemetry")]
    identity = {"selected_subscription": "s", "userid": "u", "groups_str": "g"}
    data = {"auth": {"identity": identity | {"subscription_info": {"costCenter": "c"}}}}

    labels = policy["spec"]["metrics"]["default"]["labels"]
    assert {name: evaluate(expression, data) for name, expression in labels.items()} == {
        "subscription": "s",
        "cost_center": "c",
        "organization_id": "",
        "user": "u",
        "group": "g",
    }


@pytest.mark.parametrize("source", ["operator", "openshift", "cert-manager"])
def test_the_gateway_verifies_every_service(source):
    found = rendered(certificates=source)

    rules = [raw["spec"] for ref, raw in found.items() if ref.kind is kinds.DESTINATION_RULE]
    hosts = {f"{name}.{space}.svc.cluster.local" for space, name in (KEY_SERVICE, PRE, POST)}
    assert {rule["host"] for rule in rules} == hosts
    for rule in rules:
        tls = rule["trafficPolicy"]["tls"]
        assert (tls["credentialName"], tls["subjectAltNames"]) == ("maas-ca-bundle", [rule["host"]])
    issued = {
        "openshift": json.dumps([raw for ref, raw in found.items() if ref.kind is kinds.SERVICE]),
        "cert-manager": json.dumps([found[ref] for ref in found if ref.kind is kinds.CERTIFICATE]),
    }
    for asked, text in issued.items():
        for key in (KEY_SERVICE, PRE, POST):
            assert (f'"{key.name}-serving-cert"' in text) == (asked == source)


def test_each_component_can_have_its_own_image():
    found = rendered(image="all", sidecar_image="sidecar")

    images = [container(found[kinds.DEPLOYMENT, key])["image"] for key in (KEY_SERVICE, PRE, POST)]
    assert images == ["all", "sidecar", "sidecar"]


def test_tenants_with_the_longest_names_share_no_object_and_no_pod():
    found = rendered(ai_tenant("a" * 40 + "x"), ai_tenant("a" * 40 + "y"))

    services = [raw for ref, raw in found.items() if ref.kind is kinds.SERVICE]
    deployments = [raw["spec"] for ref, raw in found.items() if ref.kind is kinds.DEPLOYMENT]
    pods = [spec["template"]["metadata"]["labels"] for spec in deployments]
    assert len(services) == 9
    assert all(len(service["metadata"]["name"]) <= 63 for service in services)
    for selector in (
        *(service["spec"]["selector"] for service in services),
        *(spec["selector"]["matchLabels"] for spec in deployments),
    ):
        assert sum(selector.items() <= pod.items() for pod in pods) == 1


def test_a_status_change_renders_nothing_again():
    outcome = simulate([TENANT | {"spec": {}}], SETTINGS)
    deployment = outcome.catalog.live(kinds.DEPLOYMENT, KEY_SERVICE)
    before = rendering.render.cache_info().misses

    outcome.catalog.put(deployment | {"status": {"availableReplicas": 1}})
    plan = PLATFORMS.plan(outcome.catalog, Key.of(TENANT))

    assert deployment in plan.wanted
    assert rendering.render.cache_info().misses == before
