"""Which Gateway and issuer an AITenant takes from a Tenant in its namespace."""

import pytest

from maas_operator.dataplane.tenants import admission_problem, tenants
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.platform.site import ai_tenant
from tests.platform.test_decisions import catalog_of
from tests.support.objects import GATEWAY

ADOPTED = {"maas.opendatahub.io/aitenant-name": "red"}


def build_oidc(client_id):
    return {"issuerUrl": "https://sso.example.com", "clientId": client_id}


def build_tenant(gateway, annotations=()):
    spec = {"gatewayRef": gateway._asdict(), "externalOIDC": build_oidc("imported")}
    metadata = {"annotations": dict(annotations)}
    return kinds.TENANT.new(Key("ai-tenant-red", "default-tenant"), metadata, spec=spec)


@pytest.mark.parametrize(
    ("spec", "tenant", "expected"),
    [
        ({}, build_tenant(GATEWAY._replace(name="old")), ("old", "imported")),
        ({}, build_tenant(GATEWAY), ("red", "imported")),
        ({}, build_tenant(GATEWAY._replace(name="old"), ADOPTED), ("red", None)),
        (
            {"gateway": {"name": "new"}, "oidc": build_oidc("own")},
            build_tenant(Key("elsewhere", "old")),
            ("new", "own"),
        ),
    ],
    ids=["unset fields", "default Gateway", "already adopted", "set fields"],
)
def test_only_unset_fields_are_imported(spec, tenant, expected):
    resolved = tenants(catalog_of(ai_tenant("red", **spec), tenant)).by_name["red"]

    assert (resolved.gateway.name, resolved.oidc and resolved.oidc.client_id) == expected


@pytest.mark.parametrize(
    ("gateway", "expected_reason"),
    [
        (Key("elsewhere", "old"), "LegacyTenantMigrationFailed"),
        (GATEWAY._replace(name="blue"), "GatewayClaimFailed"),
    ],
)
def test_unusable_imported_gateway_is_refused(gateway, expected_reason):
    catalog = catalog_of(ai_tenant("blue"), ai_tenant("red"), build_tenant(gateway))
    red = catalog.get(kinds.AI_TENANT, Key.of(ai_tenant("red")))

    assert "red" not in tenants(catalog).by_name
    assert admission_problem(catalog, red).reason == expected_reason
