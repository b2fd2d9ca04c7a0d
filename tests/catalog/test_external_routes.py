"""A Gateway reaches a provider only over a connection that the operator has configured."""

import pytest

from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.external.destination_rules import FALLBACK_RULE_NAME
from maas_operator.dataplane.external.objects import EXTERNAL_ROUTES, PROVIDER_RULES, PROVIDERS
from maas_operator.dataplane.external.upstreams import get_mesh_object_name, upstreams
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.policies.handover import PROPAGATION_SECONDS
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import (
    DESTINATION_RULE,
    EXTERNAL_PROVIDER,
    HTTP_ROUTE,
    SERVICE_ENTRY,
)
from tests.sidecar import world
from tests.support.objects import GATEWAY

PROVIDER, MODEL = Key("llm", "azure"), Key("llm", "mixed")
ENTRY = Key("llm", get_mesh_object_name(PROVIDER))
RULE = Key(GATEWAY.namespace, ENTRY.name)
FALLBACK_RULE = Key(GATEWAY.namespace, FALLBACK_RULE_NAME)
TLS = {"tls": {"mode": "SIMPLE"}}


@pytest.fixture
def catalog():
    return world.catalog_of()


def is_exported(catalog):
    plan = PROVIDERS.plan(catalog, PROVIDER)
    assert bool(plan.wanted) != (Ref(SERVICE_ENTRY, ENTRY) in plan.unwanted)
    return bool(plan.wanted)


def list_routed_hosts(catalog):
    (route,) = EXTERNAL_ROUTES.plan(catalog, MODEL).wanted
    return {rule["backendRefs"][0]["name"].partition("-")[0] for rule in route["spec"]["rules"]}


@pytest.mark.parametrize(
    ("kind", "key"),
    [(DESTINATION_RULE, RULE), (DESTINATION_RULE, FALLBACK_RULE), (SERVICE_ENTRY, ENTRY)],
)
def test_route_waits_for_each_connection_object(catalog, kind, key):
    assert list_routed_hosts(catalog) == {"openai", "azure", "anthropic"}

    catalog.remove(kind, key)

    assert not EXTERNAL_ROUTES.plan(catalog, MODEL).wanted
    assert is_exported(catalog) == (kind is SERVICE_ENTRY)


def test_write_failure_excludes_only_that_provider(catalog):
    catalog.set_write_failure(DESTINATION_RULE, RULE, "denied")

    assert not is_exported(catalog)
    assert list_routed_hosts(catalog) == {"openai", "anthropic"}


@pytest.mark.parametrize(
    ("name", "spec", "expected_exported"),
    [
        ("foreign", {}, True),
        ("foreign", {"workloadSelector": {"matchLabels": {"a": "b"}}}, False),
        ("foreign", {"workloadSelector": {}, "trafficPolicy": TLS}, True),
        (RULE.name, {"trafficPolicy": TLS}, True),
        (RULE.name, {"trafficPolicy": {"tls": {"mode": "DISABLE"}}}, False),
        (RULE.name, {"trafficPolicy": TLS | {"portLevelSettings": [{"port": {}}]}}, False),
    ],
)
def test_entry_is_withdrawn_if_istio_may_select_a_plaintext_rule(
    catalog, name, spec, expected_exported
):
    host = catalog.get(DESTINATION_RULE, RULE).spec.host

    catalog.put(DESTINATION_RULE.new(Key(RULE.namespace, name), spec={"host": host} | spec))

    assert is_exported(catalog) == expected_exported


def test_sidecar_does_not_use_a_route_to_another_backend(catalog):
    route = catalog.live(HTTP_ROUTE, MODEL)
    route["spec"]["rules"][1]["backendRefs"] = [{"name": "azure", "port": 443}]

    catalog.put(route)

    assert [entry.provider.name for entry in upstreams(catalog, MODEL)] == ["openai", "anthropic"]


def test_fallback_rule_is_deleted_after_the_last_provider_rule(catalog):
    for key in catalog.keys(EXTERNAL_PROVIDER):
        catalog.remove(EXTERNAL_PROVIDER, key)

    def list_obsolete_rules():
        return {ref.key for ref in PROVIDER_RULES.plan(catalog, Key("", "")).unwanted}

    assert {RULE, FALLBACK_RULE} & list_obsolete_rules() == {RULE}
    clock(catalog).advance(PROPAGATION_SECONDS)
    assert {RULE, FALLBACK_RULE} <= list_obsolete_rules()


def test_plaintext_service_keeps_its_mesh_host():
    host = "vllm.team.svc.cluster.local"
    provider = world.provider("local", endpoint=host)
    provider["metadata"]["annotations"] = {"inference.opendatahub.io/tls": "false"}

    catalog = world.catalog_of(provider, *world.external("local", world.ref("local", "m")))

    assert [entry.mesh_host for entry in upstreams(catalog, Key("llm", "local"))] == [host]
    assert host not in {rule.spec.host for rule in catalog.all(DESTINATION_RULE)}
