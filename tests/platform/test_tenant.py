"""The default tenant's platform, from its first prerequisite to the teardown. In file order."""

import base64
import socket
import ssl
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from maas_operator.controller import rbac
from maas_operator.controller.admission import configuration
from maas_operator.dataplane.generation import contains
from maas_operator.offline import simulate
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.neighbours import minimal_crd
from maas_operator.sandbox.operator import Operator
from tests.platform import site as sites
from tests.platform.site import API, KEY_SERVICE, POST, PRE, SETTINGS, TENANT
from tests.platform.witness import Witness, never_open
from tests.support import clusters
from tests.support.audit import Audit
from tests.support.objects import GATEWAY
from tests.support.scene import logged, operator_writes
from tests.support.waiting import retry_assertions, wait_until

OPTIONAL = (
    kinds.POD_MONITOR,
    kinds.SERVICE_MONITOR,
    kinds.PERSES_DASHBOARD,
    kinds.PERSES_DATASOURCE,
    kinds.TELEMETRY_POLICY,
    kinds.ISTIO_TELEMETRY,
    kinds.CERTIFICATE,
)
EVERYTHING = {"telemetry": {}, "payloadProcessing": {"replicas": 2, "autoscaling": {}}}
TELEMETRY = Key(GATEWAY.namespace, "maas-telemetry")
CONFIG = kinds.CONFIG.new(Key("", "default"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    absent = [kind.group for kind in OPTIONAL]
    with sites.site(
        tmp_path_factory.mktemp("tenant"), "kuadrant", "deployments", without=absent
    ) as site:
        yield site


@pytest.fixture(scope="module", autouse=True)
def operator(site):
    with Operator(site.cluster, "--webhook-cert-dir=/nonexistent") as running:
        yield running


def test_a_missing_prerequisite_is_named_and_its_arrival_is_enough(site):
    status = site.waits(TENANT, "PrerequisitesNotMet", "Secret opendatahub/maas-db-config")
    assert status["phase"] == "Failed"
    assert site.cluster.items(kinds.DEPLOYMENT) == []

    site.cluster.apply(sites.database())

    status = site.reaches(TENANT, "Active", "Left out until the cluster has their CRDs: PodMonitor")
    assert {entry["type"]: entry["status"] for entry in status["conditions"]} == {
        "Ready": "True",
        "DependenciesAvailable": "True",
        "MaaSPrerequisitesAvailable": "True",
        "DeploymentsAvailable": "True",
        "Degraded": "False",
    }
    (owner,) = site.cluster.get(kinds.DEPLOYMENT, KEY_SERVICE)["metadata"]["ownerReferences"]
    assert owner["uid"] == site.live(CONFIG)["metadata"]["uid"]


def test_objects_of_an_optional_crd_follow_it(site):
    site.edit(TENANT, {"spec": EVERYTHING})
    site.reaches(TENANT, "Degraded")
    assert (
        "no CRD telemetrypolicies" in clusters.condition(site.live(TENANT), "Degraded")["message"]
    )

    real = {crd["metadata"]["name"]: crd for crd in clusters.all_crds()}
    site.cluster.install_crds(
        real.get(kind.crd_name) or minimal_crd(kind.group, kind.name, kind.plural, kind.version)
        for kind in OPTIONAL
    )

    wait_until(lambda: all(site.cluster.items(kind) for kind in OPTIONAL[:-1]))
    site.reaches(TENANT, "Active")
    assert site.cluster.get(kinds.AUTOSCALER, POST)["spec"]["minReplicas"] == 2


@pytest.mark.parametrize(
    ("enforcement", "certificates"), [("kuadrant", "cert-manager"), ("builtin", "openshift")]
)
def test_every_object_is_accepted_whole_and_every_pod_is_restricted(
    site, enforcement, certificates
):
    restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    site.cluster.apply(kinds.NAMESPACE.new(Key("", "strict"), restricted))
    settings = replace(
        SETTINGS,
        enforcement=enforcement,
        certificates=certificates,
        image_pull_secret="registry",
        api_namespace="strict",
        monitoring_namespace="strict",
        gateway=Key("strict", "gateway"),
    )
    rendered = simulate([TENANT | {"spec": EVERYTHING}], settings).generated

    assert len(rendered) > 25
    for raw in rendered:
        stored = site.cluster.apply(raw, dry_run=True)
        assert contains(stored, raw), Key.of(raw)
        if kinds.kind_of(raw).whole_spec:
            assert stored["spec"] == raw["spec"], "a default of the server's would look like drift"
        if raw["kind"] == "Deployment":
            template = raw["spec"]["template"]
            site.cluster.token_for("strict", template["spec"]["serviceAccountName"])
            pod = {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]}
            site.cluster.apply(pod | {"metadata": Key.of(raw)._asdict()}, dry_run=True)


def test_what_is_no_longer_wanted_is_pruned(site):
    site.edit(TENANT, {"spec": dict.fromkeys(EVERYTHING)})

    site.lacks(kinds.TELEMETRY_POLICY, TELEMETRY)
    wait_until(lambda: not site.cluster.items(kinds.AUTOSCALER))
    assert site.cluster.get(kinds.DEPLOYMENT, POST)["spec"]["replicas"] == 1


@pytest.mark.parametrize(
    ("kind", "key", "change"),
    [
        (kinds.DEPLOYMENT, KEY_SERVICE, {"spec": {"replicas": 0}}),
        (kinds.DEPLOYMENT, PRE, {"metadata": {"labels": None}}),
        (kinds.ENVOY_FILTER, POST, {"spec": {"priority": 0}}),
        (kinds.DESTINATION_RULE, POST, {"spec": {"trafficPolicy": {"tls": {"mode": "DISABLE"}}}}),
        (kinds.CLUSTER_ROLE, "maas-sidecar", {"rules": []}),
        (kinds.HTTP_ROUTE, Key(API, "maas-api-route"), None),
        (kinds.NETWORK_POLICY, POST, None),
    ],
)
def test_drift_is_repaired(site, kind, key, change):
    def essence():
        live = site.cluster.get(kind, key)
        return live and (live.get("spec"), live.get("rules"), live["metadata"].get("labels"))

    before = essence()
    site.cluster.patch(kind, key, change) if change else site.cluster.delete(kind, key)

    wait_until(lambda: essence() == before)


def test_an_edited_plugin_list_is_kept_and_restarts_its_stage_alone(site):
    def templates():
        return [site.cluster.get(kinds.DEPLOYMENT, key)["spec"]["template"] for key in (PRE, POST)]

    before, plugins = templates(), Key(POST.namespace, "payload-processing-plugins")
    text = (
        site.cluster.get(kinds.CONFIG_MAP, plugins)["data"]["custom-ipp-config.yaml"] + "# mine\n"
    )
    opt_out = {"annotations": {"opendatahub.io/managed": "false"}}
    site.cluster.patch(
        kinds.CONFIG_MAP, plugins, {"metadata": opt_out, "data": {"custom-ipp-config.yaml": text}}
    )

    wait_until(lambda: templates()[1] != before[1])
    assert templates()[0] == before[0]
    assert site.cluster.get(kinds.CONFIG_MAP, plugins)["data"]["custom-ipp-config.yaml"] == text


def test_an_unmanaged_platform_is_left_alone(site):
    state = "component.opendatahub.io/management-state"
    site.annotate(TENANT, state, "Unmanaged")
    assert "phase" not in site.waits(TENANT, "ManagementStateIdle")
    site.cluster.delete(kinds.SERVICE, PRE)
    site.publish("meanwhile")
    assert site.cluster.get(kinds.SERVICE, PRE) is None

    site.annotate(TENANT, state, None)

    wait_until(lambda: site.cluster.get(kinds.SERVICE, PRE))
    site.reaches(TENANT, "Active")


def test_the_api_server_can_verify_the_webhooks_own_certificate(site, operator):
    service = {"namespace": API, "name": configuration.SERVICE}
    webhooks = configuration.webhook_configuration(
        lambda path: {"service": service | {"path": path}}
    )
    site.cluster.apply(webhooks)

    def handshake():
        (bundle,) = {hook["clientConfig"]["caBundle"] for hook in site.live(webhooks)["webhooks"]}
        context = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
        address = urlsplit(operator.webhook_url)
        with socket.create_connection((address.hostname, address.port)) as plain:
            try:
                name = f"{configuration.SERVICE}.{API}.svc"
                return context.wrap_socket(plain, server_hostname=name).close() or bundle
            except ssl.SSLCertVerificationError:
                return None

    first = wait_until(handshake)
    site.cluster.delete(kinds.SECRET, Key(API, "maas-controller-ca"))

    wait_until(lambda: handshake() not in (None, first))
    site.remove(webhooks)


def test_the_operator_holds_no_wildcard_and_cannot_escalate():
    for rule in rbac.cluster_rules():
        assert not {"*", "escalate", "bind", "impersonate"} & {*rule["verbs"], *rule["resources"]}
        if {"clusterroles", "validatingwebhookconfigurations"} & set(rule["resources"]):
            assert rule.get("resourceNames") or set(rule["verbs"]) <= {"get", "list", "watch"}


def test_a_restart_writes_nothing(site, operator):
    assert logged(operator, "error") == []
    site.reaches(TENANT, "Active")
    operator.stop()
    audit = Audit(site.cluster)
    operator.start()

    site.edit(CONFIG, {"spec": {"usageLogging": True}})
    site.waits(CONFIG, "Unsupported", "usageLogging")

    assert {call.resource for call in operator_writes(audit)} <= {"configs", "events"}


def test_a_deleted_config_comes_back_and_the_operator_is_not_its_dependent(site):
    own, config = manifests.operator_record(API, []), site.live(CONFIG)
    owner = {field: config[field] for field in ("apiVersion", "kind")} | {"name": "default"}
    own["metadata"]["ownerReferences"] = [owner | {"uid": config["metadata"]["uid"]}]
    own["metadata"]["finalizers"] = ["maas.opendatahub.io/cleanup"]
    site.cluster.create(own)
    wait_until(lambda: not {"ownerReferences", "finalizers"} & set(site.live(own)["metadata"]))

    site.cluster.delete(kinds.CONFIG, "default")

    def adopted():
        (owner,) = site.cluster.get(kinds.DEPLOYMENT, KEY_SERVICE)["metadata"]["ownerReferences"]
        assert owner["uid"] == site.live(CONFIG)["metadata"]["uid"] != config["metadata"]["uid"]

    retry_assertions(adopted)
    site.reaches(TENANT, "Active")


def test_a_teardown_removes_the_platform_and_leaves_the_gateway_shut(site):
    own, witness = manifests.operator_record(API, []), Witness(site.cluster)
    site.cluster.apply(sites.ai_tenant("without-gateway"))

    site.annotate(own, "maas.opendatahub.io/teardown-requested", "true")

    done = "maas.opendatahub.io/teardown-completed"
    wait_until(lambda: site.live(own)["metadata"]["annotations"][done] == "true")
    assert site.cluster.items(kinds.AI_TENANT) == site.cluster.items(kinds.CONFIG) == []
    wait_until(lambda: len(site.cluster.items(kinds.DEPLOYMENT)) == 1)
    assert site.live(sites.database())
    assert (
        site.cluster.get(kinds.NAMESPACE, Key.of(TENANT).namespace)["status"]["phase"] == "Active"
    )
    assert witness.faults(never_open(GATEWAY)) == {}
