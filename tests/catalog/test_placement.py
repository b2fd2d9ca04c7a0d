"""Which route, tenant, names and URL a model gets."""

import pytest

from maas_operator.dataplane import names
from maas_operator.dataplane.endpoints import endpoint
from maas_operator.dataplane.models import placement
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import tenants
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.support.objects import GATEWAY, HOME, model_key, model_ref, route, service

RED = Key(GATEWAY.namespace, "red")
ONE = Key("llm", "one")


def ai_tenant(name, **fields):
    return kinds.AI_TENANT.new(Key(Settings().aitenant_namespace, name), **fields)


def served(model, name=None, gateway=GATEWAY):
    return service(model, name), route(model, gateway), model_ref(model)


@pytest.mark.parametrize(
    ("parents", "tenant_ref", "outcome"),
    [
        ([GATEWAY], None, "models-as-a-service"),
        ([RED], None, "red"),
        ([Key("other", "mesh"), RED], "red", "red"),
        ([GATEWAY], "red", "WrongGateway"),
        ([GATEWAY, RED], "red", "WrongGateway"),
        ([Key("llm", GATEWAY.name)], None, "WrongGateway"),
        ([RED], "blue", "TenantNotFound"),
    ],
)
def test_a_model_belongs_to_the_tenant_of_its_gateway(catalog_of, parents, tenant_ref, outcome):
    ref = model_ref("one", tenantRef=tenant_ref)
    model = placement(catalog_of(ai_tenant("red"), route("one", *parents), ref), ONE)
    assert (model.tenant.name if hasattr(model, "tenant") else model.reason) == outcome


def test_the_older_of_two_references_keeps_the_backend(catalog_of):
    catalog = catalog_of(route("one"), model_ref("zed", "one"), model_ref("one"))
    assert placement(catalog, Key("llm", "zed")).prefix == "/llm/one"
    assert placement(catalog, ONE).reason == "BackendConflict"


def test_no_edit_takes_a_gateway_that_a_tenant_uses(catalog_of):
    catalog = catalog_of(
        kinds.TENANT.new(Key(HOME, "default-tenant"), spec={"gatewayRef": RED._asdict()}),
        ai_tenant("older", spec={"gateway": {"name": "red"}}),
        ai_tenant("red", status={"gatewayRef": RED._asdict()}),
    )
    assert {key: one.name for key, one in tenants(catalog).by_gateway.items()} == {RED: "red"}
    assert tenants(catalog).problems.keys() == {"older", "models-as-a-service"}


@pytest.mark.parametrize(
    ("name", "holder"),
    [
        ("one", "llm/one"),
        ("org/base", "llm/one"),
        ("publishers/llm/models/org/base", "llm/one"),
        ("lab/one", "lab/one"),
        ("publishers/lab/models/org/base", "lab/one"),
        ("thief", "x/thief"),
        ("red", None),
        ("x/red", None),
    ],
)
def test_the_older_model_keeps_a_name_but_cannot_take_a_qualified_one(catalog_of, name, holder):
    catalog = catalog_of(
        ai_tenant("red"),
        *served("x/thief", "lab/one"),
        *served("x/crook", "publishers/lab/models/org/base"),
        *served("x/red", gateway=RED),
        *served("llm/one", "org/base"),
        *served("lab/one", "org/base"),
    )
    model = names.model_named(catalog, GATEWAY, name)
    assert (model and model.key) == (holder and model_key(holder))


@pytest.mark.parametrize(
    ("path", "rest"),
    [
        ("/llm/one/v1/messages", "/v1/messages"),
        ("/llm/one", ""),
        ("/publishers/llm/models/org/base/v1/messages", "/v1/messages"),
        ("/llm/one2/v1/messages", None),
        ("/publishers/llm/models/org/v1/messages", None),
        ("/", None),
    ],
)
def test_a_path_names_a_model_by_whole_segments(catalog_of, path, rest):
    found = names.model_at(catalog_of(*served("one", "org/base")), GATEWAY, path)
    assert (found and (found[0].key, found[1])) == (None if rest is None else (ONE, rest))


HTTP = {"name": "http", "protocol": "HTTP", "port": 8080}
HTTPS = {"name": "https", "protocol": "HTTPS", "port": 443}


@pytest.mark.parametrize(
    ("listeners", "hostnames", "reported", "url"),
    [
        ([HTTP], [], [], "http://lb.example:8080/llm/one"),
        ([HTTP, HTTPS], [], [], "https://lb.example/llm/one"),
        ([HTTPS | {"hostname": "a.example"}], [], [], "https://a.example/llm/one"),
        (
            [HTTPS | {"hostname": "*.example"}],
            ["*.example", "b.example"],
            [],
            "https://b.example/llm/one",
        ),
        (
            [HTTPS | {"hostname": "a.example"}, HTTP],
            ["b.example"],
            [],
            "http://b.example:8080/llm/one",
        ),
        ([HTTPS | {"hostname": "*.example"}], [], [], None),
        ([HTTP], [], ["https://k", "http://k/llm/one", "https://k/llm/one"], "https://k/llm/one"),
        ([HTTP], ["b.example"], ["https://k/llm/one"], "http://b.example:8080/llm/one"),
    ],
)
def test_the_endpoint_follows_the_listener(catalog_of, listeners, hostnames, reported, url):
    addresses = [{"value": "192.0.2.1"}, {"type": "Hostname", "value": "lb.example"}]
    urls = [{"name": "gateway-external", "url": one} for one in reported]
    catalog = catalog_of(
        kinds.GATEWAY.new(GATEWAY, spec={"listeners": listeners}, status={"addresses": addresses}),
        service("one") | {"status": {"addresses": urls}},
        route("one", hostnames=hostnames),
        model_ref("one"),
    )
    found = endpoint(catalog, placement(catalog, ONE))
    assert found == url if url else found.reason == "NoAddress"
