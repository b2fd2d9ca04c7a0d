"""Statuses, certificates and marks as functions of the catalog."""

import base64
import itertools
import ssl
import time
from dataclasses import replace

import pytest
from cryptography import x509

from maas_operator.controller import issuing
from maas_operator.controller.installation import qualified
from maas_operator.controller.reports import conditions_of
from maas_operator.controller.statuses.tenant import platform_report
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.generation import Plan
from maas_operator.dataplane.policies.gateway import DEFAULT_DENIALS
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.dataplane.tracking import Reader
from maas_operator.kube.certificates import issue, make_authority
from maas_operator.platform import trust
from maas_operator.platform.marks import is_hands_off
from maas_operator.platform.route_admission import RECORD, route_admission
from maas_operator.platform.shared import SHARED
from maas_operator.platform.tenant import PLATFORMS
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.resources.config import CONFIG_KEY
from tests.platform.filter_chains import apply_filter_patches
from tests.platform.site import API, POST, SETTINGS, TENANT, ai_tenant, database, gateway, secret
from tests.support.objects import GATEWAY

DAY = 86400
STATE = "component.opendatahub.io/management-state"
CONFIG = kinds.CONFIG.new(CONFIG_KEY, {"uid": "1"})
SERVING = Key(API, "maas-api-serving-cert")
TOKEN = secret(Key(GATEWAY.namespace, "payload-processing-token"), token="0123abcd")


def tenant(annotations=(), **spec):
    return kinds.TENANT.new(Key.of(TENANT), {"annotations": dict(annotations)}, spec=spec)


def catalog_of(*changes, without=(), **settings):
    """A cluster with all that a platform needs, but for `without`: objects and kinds."""
    catalog = Catalog(replace(SETTINGS, **{"certificates": "openshift"} | settings))
    for raw in (CONFIG, tenant(), gateway(GATEWAY.name), database(), TOKEN, *changes):
        if raw not in without:
            catalog.put(raw)
    for kind in without:
        if isinstance(kind, kinds.Kind):
            catalog.set_served(kind, False)
    clock(catalog).advance(time.time())
    return catalog


def status_of(catalog):
    status = platform_report(catalog, home_tenant(catalog)).status
    return status["phase"], conditions_of(status)


def planned(catalog):
    return [
        *PLATFORMS.plan(catalog, Key.of(TENANT)).wanted,
        *SHARED.plan(catalog, CONFIG_KEY).wanted,
    ]


@pytest.mark.parametrize(
    ("catalog", "phase", "reason", "fix"),
    [
        (catalog_of(tenant({STATE: "Unmanaged"})), "", "ManagementStateIdle", "to Managed"),
        (catalog_of(tenant({STATE: "Odd"})), "Failed", "UnexpectedManagementState", "to Managed"),
        (catalog_of(without=[CONFIG]), "Pending", "ConfigMissing", "creates it"),
        (
            catalog_of(kinds.CONFIG.new(CONFIG_KEY, {"deletionTimestamp": "2027-01-01T00:00:00Z"})),
            *("Pending", "ConfigTerminating", "finalizers"),
        ),
        (catalog_of(tenant({STATE: "Removed"})), "Pending", "WaitingForRemovedTeardown", "resume"),
        (catalog_of(tenant(gatewayRef={"name": ""})), "Failed", "InvalidGateway", "Set both"),
        (catalog_of(tenant(gatewayRef={"name": "x"})), "Pending", "GatewayNotReady", "Create it"),
        (
            catalog_of(without=[kinds.AUTH_CONFIG]),
            "Pending",
            "DependenciesNotAvailable",
            "Kuadrant",
        ),
        (catalog_of(without=[kinds.ENVOY_FILTER]), "Pending", "DependenciesNotAvailable", "Istio"),
        (
            catalog_of(without=[kinds.CERTIFICATE], certificates="cert-manager"),
            *("Pending", "DependenciesNotAvailable", "Install cert-manager"),
        ),
        (catalog_of(without=[database()]), "Failed", "PrerequisitesNotMet", "postgresql://"),
        (
            catalog_of(secret(Key(API, "maas-db-config"), DB_CONNECTION_URL=" \n")),
            *("Failed", "PrerequisitesNotMet", "postgresql://"),
        ),
    ],
)
def test_what_blocks_a_platform_is_told_with_its_fix(catalog, phase, reason, fix):
    found, conditions = status_of(catalog)

    assert (found, conditions["Ready"]["reason"]) == (phase, reason)
    assert fix in conditions["Ready"]["message"]
    assert planned(catalog) == []


def test_builtin_enforcement_shuts_the_gateway_before_anything_else_stands():
    absent = [CONFIG, database(), kinds.AUTH_CONFIG, kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT]

    (guard,) = planned(catalog_of(without=absent, enforcement="builtin"))

    assert "ownerReferences" not in guard["metadata"]
    chain = apply_filter_patches(guard["spec"]["configPatches"])
    assert chain["envoy.filters.http.ext_proc.maas"]["failure_mode_allow"] is False


def test_kuadrant_gets_no_policy_until_the_builtin_filter_has_muted_it():
    (guard,) = planned(catalog_of(without=[database()], enforcement="builtin"))
    catalog = catalog_of(guard)

    def policies():
        wanted = [*planned(catalog), *DEFAULT_DENIALS.plan(catalog, GATEWAY).wanted]
        return {raw["metadata"]["name"] for raw in wanted if "kuadrant.io" in raw["apiVersion"]}

    assert policies() == set()
    catalog.put(next(raw for raw in planned(catalog) if raw["kind"] == "EnvoyFilter"))
    assert policies() == {"gateway-default-auth", "gateway-default-deny", "maas-api-auth-policy"}


def authorino(**spec):
    return kinds.AUTHORINO.new(Key("auth", "authorino"), spec=spec)


TLS = {"tls": {"enabled": True, "certSecretRef": {"name": "its-own"}}}
OPENSHIFT = kinds.NAMESPACE.new(Key("", "openshift-monitoring"))
SCRAPING = kinds.CONFIG_MAP.new(
    Key("openshift-monitoring", "cluster-monitoring-config"),
    data={"config.yaml": "enableUserWorkload: true"},
)
REPLICAS = "maas.opendatahub.io/maas-api-replicas"
TOO_FEW = {"replicas": 5, "autoscaling": {"maxReplicas": 2}}


@pytest.mark.parametrize(
    ("changes", "reason", "saying"),
    [
        ([authorino(listener=TLS)], "NoWarnings", ""),
        ([authorino()], "PrerequisitesWarning", "spec.listener.tls.enabled"),
        ([authorino(listener=TLS), OPENSHIFT], "PrerequisitesWarning", "enableUserWorkload"),
        ([authorino(listener=TLS), OPENSHIFT, SCRAPING], "NoWarnings", ""),
        (
            [authorino(listener=TLS), tenant({REPLICAS: "0"})],
            "InvalidReplicaAnnotation",
            "1 to 100",
        ),
        ([authorino(), tenant(payloadProcessing=TOO_FEW)], "MultipleWarnings", "maxReplicas"),
    ],
)
def test_warnings(changes, reason, saying):
    degraded = status_of(catalog_of(*changes))[1]["Degraded"]

    assert degraded["reason"] == reason
    assert saying in degraded["message"]


def settle(catalog):
    """Carries out the certificate plans, and gives the names of the Secrets that changed."""
    changed = set()
    for generator, key in 3 * [
        (issuing.AUTHORITY, CONFIG_KEY),
        (issuing.SERVING_CERTIFICATES, Key.of(TENANT)),
    ]:
        for raw in (generator.plan(catalog, key) or Plan()).wanted:
            if raw != catalog.live(kinds.SECRET, Key.of(raw)):
                changed.add(raw["metadata"]["name"])
                catalog.put(raw)
    return changed


def certificate(catalog, key):
    return x509.load_pem_x509_certificate(issuing.stored_pair(catalog, key).certificate)


def test_authorino_is_given_the_ca():
    catalog = catalog_of(authorino(listener=TLS), certificates="operator")
    settle(catalog)

    copy = next(raw for raw in planned(catalog) if Key.of(raw) == ("auth", "maas-ca-bundle"))
    assert ssl.create_default_context(cadata=copy["data"]["ca.crt"]).get_ca_certs()


@pytest.mark.parametrize(
    ("source", "holder"),
    [
        (
            "openshift",
            kinds.CONFIG_MAP.new(
                Key(API, "openshift-service-ca.crt"), data={"service-ca.crt": "CA"}
            ),
        ),
        ("cert-manager", secret(SERVING, **{"ca.crt": "CA"})),
    ],
)
def test_anothers_ca_is_copied_to_the_gateway(source, holder):
    catalog = catalog_of(holder, certificates=source)

    (copy,) = [raw for raw in planned(catalog) if Key.of(raw) == (POST.namespace, trust.BUNDLE)]
    assert base64.b64decode(copy["data"]["ca.crt"]) == b"CA\n"
    assert settle(catalog) == set()


def test_a_certificate_is_renewed_on_time_and_not_before():
    catalog, woken = catalog_of(certificates="operator"), []
    assert len(settle(catalog)) == 5
    reader = Reader(lambda: woken.append(True))
    catalog.tracker.run(reader, issuing.SERVING_CERTIFICATES.plan, catalog, Key.of(TENANT))

    clock(catalog).advance(time.time() + 59 * DAY)
    assert (woken, settle(catalog)) == ([], set())
    catalog.put(tenant({STATE: "Unmanaged"}))
    woken.clear()
    catalog.tracker.run(reader, issuing.SERVING_CERTIFICATES.plan, catalog, Key.of(TENANT))
    clock(catalog).advance(time.time() + 61 * DAY)

    assert woken
    assert settle(catalog) == {
        "maas-controller-webhook-cert",
        "maas-api-serving-cert",
        "payload-pre-processing-serving-cert",
        "payload-processing-serving-cert",
    }


def stored(key, pair):
    return secret(key, **{"tls.crt": pair.certificate.decode(), "tls.key": pair.key.decode()})


def test_clients_may_hold_either_version_of_a_renewed_ca():
    key, old = trust.authority_secret(SETTINGS), make_authority("old", days=0.01)
    catalog = catalog_of(stored(key, old), certificates="operator")
    earlier = x509.load_pem_x509_certificate(issue(old, ["earlier"]).certificate)

    settle(catalog)

    versions = x509.load_pem_x509_certificate(old.certificate), certificate(catalog, key)
    assert versions[1].not_valid_after_utc.timestamp() > time.time() + 3000 * DAY
    for leaf, authority in itertools.product((earlier, certificate(catalog, SERVING)), versions):
        leaf.verify_directly_issued_by(authority)


@pytest.mark.parametrize("damage", ["garbage", "another CA", "another host"])
def test_a_certificate_that_would_not_verify_is_replaced(damage):
    catalog = catalog_of(certificates="operator")
    settle(catalog)
    ours = issuing.stored_pair(catalog, trust.authority_secret(SETTINGS))
    hosts = ["maas-api.opendatahub.svc", "maas-api.opendatahub.svc.cluster.local"]
    catalog.put(
        {
            "garbage": secret(SERVING, **{"tls.crt": "?", "tls.key": "?"}),
            "another CA": stored(SERVING, issue(make_authority("maas-operator"), hosts)),
            "another host": stored(SERVING, issue(ours, ["elsewhere"])),
        }[damage]
    )

    assert settle(catalog) == {SERVING.name}


def selecting(name, **labels):
    raw = gateway(name)
    rule = {"from": "Selector", "selector": {"matchLabels": labels}}
    raw["spec"]["listeners"][0]["allowedRoutes"] = {"namespaces": rule}
    return raw


def test_the_namespace_gets_the_labels_that_gateways_select_and_keeps_its_own():
    marks = {"labels": {"stale": "x", "team": "ours"}, "annotations": {RECORD: '{"stale":["old"]}'}}
    catalog = catalog_of(
        kinds.NAMESPACE.new(Key("", API), marks),
        selecting(GATEWAY.name, zone="a", team="ours"),
        *(selecting("red", zone="b"), ai_tenant("red")),
        *(selecting("blue", team="theirs"), ai_tenant("blue")),
    )

    labels, record, clashes = route_admission(catalog)

    assert labels == {"stale": None, "zone": "a"}
    assert record == '{"zone":["maas-default-gateway"]}'
    assert {key.name for key in clashes} == {"red", "blue"}


@pytest.mark.parametrize(
    ("url", "seen_from_elsewhere"),
    [
        (
            "postgresql://u:p@ss@db:5432/k?a=b",
            "postgresql://u:p@ss@db.ns.svc.cluster.local:5432/k?a=b",
        ),
        ("postgresql://db/k", "postgresql://db.ns.svc.cluster.local/k"),
        ("postgresql://u@db.example.com/k", "postgresql://u@db.example.com/k"),
        ("postgresql://u@[::1]:5432/k", "postgresql://u@[::1]:5432/k"),
    ],
)
def test_a_copied_database_url_keeps_its_meaning(url, seen_from_elsewhere):
    assert qualified(url, "ns") == seen_from_elsewhere


def test_a_stamped_plugin_list_is_its_users_once_they_have_edited_it():
    stock = next(raw for raw in planned(catalog_of()) if raw["kind"] == "ConfigMap")
    files = {name: text for name, text in stock["data"].items() if name.startswith("custom")}
    stamp = {"annotations": {"opendatahub.io/managed": "false"}}
    stamped = kinds.CONFIG_MAP.new(Key.of(stock), stamp, data=files)

    assert not is_hands_off(stamped)
    assert is_hands_off(stamped | {"data": files | {"mine.yaml": "- type: nemo-request-guard"}})
    assert is_hands_off(stamped | {"metadata": stock["metadata"] | stamp})
