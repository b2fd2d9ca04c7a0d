"""The connection from a Gateway to a provider, beside other people's Istio objects."""

import pytest

from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.simulators import ANTHROPIC, OPENAI, PROVIDER_KEYS
from tests.gateway.steps import apply_temporarily, get_backend, wait_for_status
from tests.gateway.subscribers import build_access, mint_bound_key
from tests.sandbox.deployment import Caller, openai_model
from tests.support import objects
from tests.support.waiting import wait_until

USER = "provider-user"
REACHABLE_MODELS = ["llm/secure", "second/plaintext", "second/by-address", "llm/gpt-4.1"]
PLAINTEXT_PORT_MODEL = "llm/no-handshake"
"""Expects TLS on a port that speaks plain HTTP, so any call that arrives has leaked the key."""


def build_model(name, endpoint=OPENAI, **annotations):
    secret, provider, *rest = openai_model(name)
    provider["spec"]["endpoint"] = endpoint
    provider["metadata"]["annotations"] = {
        f"{kinds.INFERENCE}/{annotation}": str(value) for annotation, value in annotations.items()
    }
    return [secret, provider, *rest]


def build_short_form(name):
    key = objects.model_key(name)
    older_label = {"labels": {"inference.networking.k8s.io/bbr-managed": "true"}}
    spec = {"provider": "openai", "targetModel": "gpt-simulated", "endpoint": OPENAI}
    return [
        kinds.SECRET.new(key, older_label, stringData={"api-key": PROVIDER_KEYS[OPENAI]}),
        kinds.MAAS_EXTERNAL_MODEL.new(key, spec=spec | {"credentialRef": {"name": key.name}}),
        objects.model_ref(name, kind="ExternalModel"),
    ]


def build_entry(key, host, *ports):
    listed = [{"number": port, "name": f"http-{port}", "protocol": "HTTP"} for port in ports]
    return kinds.SERVICE_ENTRY.new(
        key, spec={"hosts": [host], "resolution": "DNS", "ports": listed}
    )


def build_rule_without_tls(name, host):
    policy = {"connectionPool": {"tcp": {"maxConnections": 100}}}
    key = Key(objects.GATEWAY.namespace, name)
    return kinds.DESTINATION_RULE.new(key, spec={"host": host, "trafficPolicy": policy})


@pytest.fixture(scope="module")
def provider(platform):
    return get_backend(platform, OPENAI)


@pytest.fixture(scope="module")
def caller(platform, provider):
    """Publishes the models after an egress allow-list and two rules without TLS exist."""
    platform.cluster.ensure_namespace("second")
    published = [
        build_entry(Key("default", "egress-allow-list"), OPENAI, 443, provider.port),
        build_rule_without_tls("provider-connection-limit", OPENAI),
        build_rule_without_tls("invalid-connection-limit", "*.invalid"),
        *build_model("llm/secure"),
        *build_model("second/plaintext", port=provider.port, tls="false"),
        *build_model("second/by-address", LOOPBACK, port=platform.simulators.hosts[OPENAI]),
        *build_model(PLAINTEXT_PORT_MODEL, port=provider.port),
        *build_short_form("llm/gpt-4.1"),
        *build_access(USER, *REACHABLE_MODELS, PLAINTEXT_PORT_MODEL),
    ]
    with apply_temporarily(platform, *published):
        yield mint_bound_key(platform, USER)


def get_provider_rule(cluster, provider_name):
    (rule,) = [
        rule
        for rule in cluster.items(kinds.DESTINATION_RULE, objects.GATEWAY.namespace)
        if provider_name in rule["metadata"].get("labels", {}).values()
    ]
    return rule


def assert_key_is_not_sent_in_plain_text(caller, provider):
    provider.reset()
    wait_until(lambda: "UpstreamConnectionFailure" in caller.chat(PLAINTEXT_PORT_MODEL).text)
    assert provider.requests() == []


@pytest.mark.parametrize("model", REACHABLE_MODELS)
def test_provider_is_reached_with_its_own_port_and_tls_setting(caller, model):
    wait_for_status(lambda: caller.chat(model), 200)


def test_key_is_not_sent_without_a_handshake(caller, provider):
    assert_key_is_not_sent_in_plain_text(caller, provider)


def test_route_has_no_request_timeout(caller, provider):
    wait_for_status(lambda: caller.chat("second/plaintext"), 200)

    assert "x-envoy-expected-rq-timeout-ms" not in provider.requests()[-1]["headers"]


def test_missing_rule_blocks_calls_and_foreign_rule_is_outranked(platform, caller, provider):
    cluster = platform.cluster
    for model in ("llm/secure", "second/by-address"):
        wait_for_status(lambda model=model: caller.chat(model), 200)
    host = get_provider_rule(cluster, "by-address")["spec"]["host"]
    hidden_rules = [Key.of(get_provider_rule(cluster, name)) for name in ("no-handshake", "secure")]
    # istiod ignores another revision's rule, and the annotation stops the operator's repair.
    hidden = {"labels": {"istio.io/rev": "other"}, "annotations": {labels.MANAGED: "false"}}

    with apply_temporarily(platform, build_rule_without_tls("newer-connection-limit", host)):
        try:
            for key in hidden_rules:
                cluster.patch(kinds.DESTINATION_RULE, key, {"metadata": hidden})
            wait_for_status(lambda: caller.chat("llm/secure"), 503)
            assert_key_is_not_sent_in_plain_text(caller, provider)
            assert caller.chat("second/by-address").status_code == 200
        finally:
            for key in hidden_rules:
                cluster.delete(kinds.DESTINATION_RULE, key)

    wait_for_status(lambda: caller.chat("llm/secure"), 200)


def test_providers_are_reached_when_istio_filters_gateway_clusters(platform, caller):
    with platform.filter_gateway_clusters():
        for model in REACHABLE_MODELS:
            wait_for_status(lambda model=model: caller.chat(model), 200)


def test_other_workloads_traffic_to_a_providers_host_is_unchanged(platform):
    key, port = Key("llm", "other-workload"), platform.simulators.ports[ANTHROPIC]
    backend = {"group": "networking.istio.io", "kind": "Hostname", "name": ANTHROPIC, "port": port}
    spec = {"parentRefs": [{"name": key.name}], "rules": [{"backendRefs": [backend]}]}
    workload = [
        build_entry(key, ANTHROPIC, port),
        manifests.gateway(key),
        kinds.HTTP_ROUTE.new(key, spec=spec),
    ]

    with apply_temporarily(platform, *workload):
        client = Caller(platform.get_gateway_url(key))
        wait_for_status(lambda: client.request("GET", "/v1/models"), 200)
