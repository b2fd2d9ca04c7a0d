"""AITenants under built-in enforcement, on a cluster without Kuadrant. No key service runs here."""

import pytest

from maas_operator.platform.marks import TENANT_KINDS
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.node.launcher import SERVICES_VARIABLE
from maas_operator.sandbox.node.pod import LAUNCHER
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.standins.writes import PAUSED
from tests.platform import site as sites
from tests.platform.site import SETTINGS, TENANT, ai_tenant, gateway
from tests.platform.witness import Witness, never_open
from tests.support import objects
from tests.support.audit import Audit
from tests.support.clusters import condition
from tests.support.objects import GATEWAY
from tests.support.scene import operator_writes
from tests.support.waiting import wait_until

KUADRANT = ("kuadrant.io", "authorino.kuadrant.io", "extensions.kuadrant.io")
GROUPS = ("gateway.networking.k8s.io", "networking.istio.io", "networking.k8s.io")
SKIP_REVOCATION = "maas.opendatahub.io/api-keys-revoked"
FLAGS = ("--enforcement=builtin", "--aitenant-deletion-timeout=4s")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with sites.site(tmp_path_factory.mktemp("tenants"), "deployments", without=KUADRANT) as site:
        site.cluster.apply_all([sites.database(), sites.valkey()])
        services = site.cluster.directory / "services.json"
        services.write_text("{}")
        with Operator(
            site.cluster, *FLAGS, program=LAUNCHER, env={SERVICES_VARIABLE: str(services)}
        ):
            site.reaches(TENANT, "Active")
            yield site


def set_up(site, name, **spec):
    manifest = ai_tenant(name, **spec)
    site.cluster.apply_all([gateway(name), manifest])
    site.reaches(manifest, "Active")
    return manifest


def publish(site, tenant):
    model, at = f"llm/{tenant}", Key(GATEWAY.namespace, tenant)
    paying = objects.subscription(f"ai-tenant-{tenant}/s", model)
    site.cluster.apply_all([objects.service(model, gateway=at), objects.model_ref(model), paying])
    site.reaches(paying, "Active")
    return at, paying


def labelled(site, tenant):
    served = [kind for kind in TENANT_KINDS if "." not in kind.group or kind.group in GROUPS]
    return {
        (kind, Key.of(raw)): raw["metadata"]["resourceVersion"]
        for kind in (*served, kinds.ROLE, kinds.ROLE_BINDING, kinds.TENANT_CONFIG)
        for raw in site.cluster.items(kind, labels=f"maas.opendatahub.io/tenant-name={tenant}")
    }


def may(site, user, verb, kind, namespace, name=""):
    about = {"verb": verb, "group": kind.group, "resource": kind.plural, "name": name}
    review = {"spec": {"user": user, "resourceAttributes": about | {"namespace": namespace}}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return site.cluster.request("POST", path, review)["status"]["allowed"]


def test_a_tenant_gets_a_namespace_settings_roles_and_a_platform(site):
    red = ai_tenant("red", rbac={"admins": [{"kind": "User", "name": 'a"b\\c'}]})
    site.cluster.apply(red)
    assert site.waits(red, "GatewayCheckFailed", "Create it")["phase"] == "Failed"
    assert site.cluster.get(kinds.NAMESPACE, "ai-tenant-red") is None

    site.cluster.apply(gateway("red"))

    status = site.reaches(red, "Active")
    assert (status["tenantNamespace"], status["gatewayRef"]["name"]) == ("ai-tenant-red", "red")
    config = kinds.TENANT_CONFIG.new(Key("ai-tenant-red", "default-tenant"))
    assert site.reaches(config, "Active")["infraNamespace"] == SETTINGS.api_namespace
    deployments = {key.name for kind, key in labelled(site, "red") if kind is kinds.DEPLOYMENT}
    assert deployments == {"maas-api-red", "payload-enforcement-red"}
    assert may(site, 'a"b\\c', "create", kinds.SUBSCRIPTION, "ai-tenant-red")
    assert may(site, 'a"b\\c', "get", kinds.AI_TENANT, SETTINGS.aitenant_namespace, "red")
    assert not may(site, 'a"b\\c', "create", kinds.SUBSCRIPTION, objects.HOME)
    assert not may(site, 'a"b\\c', "patch", kinds.AI_TENANT, SETTINGS.aitenant_namespace, "red")

    # Its administrators can edit these, so they must decide nothing.
    site.edit(config, {"metadata": {"labels": {"maas.opendatahub.io/tenant-name": "blue"}}})
    site.edit(red, {"spec": {"rbac": None}})

    wait_until(lambda: not may(site, 'a"b\\c', "create", kinds.SUBSCRIPTION, "ai-tenant-red"))
    wait_until(lambda: not labelled(site, "blue"))


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (ai_tenant("thief", gateway={"name": GATEWAY.name}), "GatewayClaimFailed"),
        (ai_tenant("squatter", tenantNamespace={"name": objects.HOME}), "TenantNamespaceFailed"),
        (ai_tenant("astray", namespace="llm"), "InvalidPlacement"),
    ],
)
def test_a_tenant_that_would_take_anothers_place_gets_nothing(site, manifest, reason):
    site.cluster.apply(manifest)

    assert "gatewayRef" not in site.waits(manifest, reason)
    assert labelled(site, manifest["metadata"]["name"]) == {}
    site.remove(manifest)
    site.reaches(TENANT, "Active")


def test_a_users_namespace_is_adopted_and_handed_back(site):
    own_labels = {"team": "a", "opendatahub.io/generated-namespace": "true"}
    site.cluster.apply(kinds.NAMESPACE.new(Key("", "theirs"), {"labels": own_labels}))
    before = site.cluster.get(kinds.NAMESPACE, "theirs")["metadata"]["labels"]
    guest = set_up(site, "guest", tenantNamespace={"name": "theirs", "create": False})
    wait_until(lambda: site.cluster.get(kinds.NAMESPACE, "theirs")["metadata"]["labels"] != before)

    site.annotate(guest, SKIP_REVOCATION, "true")
    site.remove(guest)

    assert site.cluster.get(kinds.NAMESPACE, "theirs")["metadata"]["labels"] == before
    assert labelled(site, "guest") == {}


def test_deletion_removes_all_labels_from_created_namespace(site):
    manifest = set_up(site, "temporary")

    site.annotate(manifest, SKIP_REVOCATION, "true")
    site.remove(manifest)

    metadata = site.cluster.get(kinds.NAMESPACE, "ai-tenant-temporary")["metadata"]
    assert list(metadata["labels"]) == ["kubernetes.io/metadata.name"]
    assert "annotations" not in metadata


def test_gateway_and_issuer_are_imported_from_tenant_once(site):
    oidc = {"issuerUrl": "https://sso.example.com", "clientId": "maas", "ttl": 60}
    spec = {"gatewayRef": Key.of(gateway("legacy-gateway"))._asdict(), "externalOIDC": oidc}
    tenant = kinds.TENANT.new(Key("ai-tenant-legacy", "default-tenant"), spec=spec)
    site.cluster.ensure_namespace("ai-tenant-legacy")
    site.cluster.apply_all([gateway("legacy-gateway"), tenant])
    manifest = site.cluster.apply(ai_tenant("legacy"))

    assert site.reaches(manifest, "Active")["gatewayRef"]["name"] == "legacy-gateway"
    assert site.live(manifest)["spec"] == {"gateway": {"name": "legacy-gateway"}, "oidc": oidc}

    # A tenant's admin may edit the Tenant, including the annotation that marks it as adopted.
    owner_annotation = "maas.opendatahub.io/aitenant-name"
    site.edit(manifest, {"spec": {"oidc": None}})
    site.annotate(tenant, owner_annotation, None)
    wait_until(lambda: owner_annotation in site.live(tenant)["metadata"]["annotations"])
    assert "oidc" not in site.live(manifest)["spec"]


def test_labelled_namespace_is_served_after_the_suggested_step(site):
    tenant_label = {"labels": {"ai-gateway.opendatahub.io/tenant": "labelled"}}
    site.cluster.apply(kinds.NAMESPACE.new(Key("", "team-a"), tenant_label))
    config = site.cluster.apply(kinds.TENANT_CONFIG.new(Key("team-a", "default-tenant"), spec={}))
    grant = site.cluster.apply(objects.grant("team-a/staff", "labelled"))
    site.reaches(config, "Failed", "its own Gateway and spec.tenantNamespace.name: team-a.")

    set_up(site, "labelled", tenantNamespace={"name": "team-a"})
    publish_gateway = Key(GATEWAY.namespace, "labelled")
    model = objects.model_ref("labelled")
    site.cluster.apply_all([objects.service("labelled", gateway=publish_gateway), model])

    site.reaches(config, "Active")
    site.reaches(grant, "Active")


def test_a_deleted_tenants_gateway_stays_shut_and_the_others_are_untouched(site):
    green = set_up(site, "green")
    at, paying = publish(site, "green")
    kept = kinds.NETWORK_POLICY.new(Key(at.namespace, "payload-processing-green"))
    site.annotate(kept, "opendatahub.io/managed", "false")
    others, witness = labelled(site, SETTINGS.tenant_name), Witness(site.cluster)

    site.cluster.delete(kinds.AI_TENANT, Key.of(green))

    assert site.waits(green, "DeletionBlocked", SKIP_REVOCATION)["phase"] == "Terminating"
    assert site.cluster.get(kinds.HTTP_ROUTE, "opendatahub/maas-api-route-green") is None
    wait_until(lambda: site.live(green) is None)
    assert "AITenantCleanupForced" in site.events(green)
    assert list(labelled(site, "green")) == [(kinds.NETWORK_POLICY, Key.of(kept))]
    assert labelled(site, SETTINGS.tenant_name) == others
    assert site.live(paying)
    assert witness.faults(never_open(at)) == {}

    site.remove(objects.service("green"))
    site.lacks(kinds.ENVOY_FILTER, Key(at.namespace, "maas-closed.green"))


def test_a_gateway_that_a_tenant_moves_away_from_stays_shut_until_it_returns(site):
    nomad = set_up(site, "nomad")
    at, paying = publish(site, "nomad")
    witness, closure = Witness(site.cluster), Key(at.namespace, "maas-closed.nomad")
    own = Key(at.namespace, "payload-processing-nomad")

    site.cluster.apply(gateway("oasis"))
    site.edit(nomad, {"spec": {"gateway": {"name": "oasis"}}})
    wait_until(lambda: "oasis" in str(site.cluster.get(kinds.ENVOY_FILTER, own)["spec"]))
    assert site.cluster.get(kinds.ENVOY_FILTER, closure)
    site.edit(nomad, {"spec": {"gateway": None}})

    site.lacks(kinds.ENVOY_FILTER, Key(at.namespace, "maas-closed.oasis"))
    site.reaches(paying, "Active")
    assert witness.faults(never_open(at)) == {}


def test_a_sidecar_that_restarts_changes_only_the_tenants_status(site):
    trio = site.publish("steady")
    sidecar = kinds.DEPLOYMENT.new(sites.ENFORCEMENT)
    site.annotate(sidecar, PAUSED, "true")
    audit = Audit(site.cluster)

    site.crash(sites.ENFORCEMENT)

    site.waits(TENANT, "DeploymentsNotReady", "payload-enforcement")
    assert all(condition(site.live(one), "Ready")["status"] == "True" for one in trio)
    touched = {call.name for call in operator_writes(audit) if call.subresource}
    assert "steady" not in touched
