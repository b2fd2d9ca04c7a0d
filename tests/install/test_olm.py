"""The bundle, installed by a fake OLM on a cluster that has none of our CRDs."""

import copy
from contextlib import ExitStack

import pytest
import yaml
from typer.testing import CliRunner

from hack.install.forms import BUNDLE
from hack.install.project import ROOT
from maas_operator.cli.main import app
from maas_operator.platform import permissions
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from tests.install.operator_pod import create_operator_pod
from tests.support import clusters
from tests.support.waiting import wait_until

NAMESPACE = "operators"
BUNDLE_OBJECTS = [yaml.safe_load(path.read_text()) for path in (ROOT / BUNDLE).glob("manifests/*")]
SUBSCRIPTION_ENV = {
    "MAAS_ENFORCEMENT": "builtin",
    "MAAS_GATEWAY_NAME": "edge",
    "MAAS_GATEWAY_NAMESPACE": "gateways",
    "MAAS_SUBSCRIPTION_NAMESPACE": "plans",
    "MAAS_API_NAMESPACE": "keys",
    "HTTPS_PROXY": "http://127.0.0.1:1",
    "NO_PROXY": ".example.test",
}
# OLM creates these roles for each CRD that a ClusterServiceVersion owns.
OLM_AGGREGATED_VERBS = {
    "view": ["get", "list", "watch"],
    "edit": ["create", "update", "patch", "delete"],
    "admin": ["*"],
}


def generate_aggregated_roles(csv):
    for crd in csv["spec"]["customresourcedefinitions"]["owned"]:
        plural, _, group = crd["name"].partition(".")
        for role, verbs in OLM_AGGREGATED_VERBS.items():
            yield kinds.CLUSTER_ROLE.new(
                Key("", f"{crd['name']}-{crd['version']}-{role}"),
                {"labels": {f"rbac.authorization.k8s.io/aggregate-to-{role}": "true"}},
                rules=[permissions.rule(group, [plural], *verbs)],
            )


def generate_operator_objects(csv):
    install = csv["spec"]["install"]["spec"]
    account = Key(NAMESPACE, "maas-controller")
    for field, namespace in ("clusterPermissions", ""), ("permissions", NAMESPACE):
        (entry,) = install[field]
        role = Key(namespace, account.name)
        yield from permissions.granted(role, entry["rules"], [permissions.account(account)])
    (deployment,) = copy.deepcopy(install["deployments"])
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable for variable in container["env"]}
    variables |= {name: {"name": name, "value": value} for name, value in SUBSCRIPTION_ENV.items()}
    container["env"] = list(variables.values())
    yield kinds.DEPLOYMENT.new(account, spec=deployment["spec"])


@pytest.fixture(scope="module")
def olm_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("olm")
    (csv,) = (raw for raw in BUNDLE_OBJECTS if raw["kind"] == "ClusterServiceVersion")
    with ExitStack() as stack:
        control_plane = clusters.control_plane(directory, without=[kinds.MAAS, kinds.INFERENCE])
        cluster = stack.enter_context(control_plane)
        for namespace in NAMESPACE, "gateways", "keys":
            cluster.ensure_namespace(namespace)
        cluster.install_crds(o for o in BUNDLE_OBJECTS if o["kind"] == "CustomResourceDefinition")
        cluster.apply_all(
            [
                *(raw for raw in BUNDLE_OBJECTS if raw["kind"] == "ClusterRole"),
                *generate_aggregated_roles(csv),
                *generate_operator_objects(csv),
                manifests.gateway(Key("gateways", "edge")),
                manifests.secret(Key("keys", "maas-db-config"), {"DB_CONNECTION_URL": "unused"}),
                manifests.secret(Key("keys", "maas-valkey-config"), {"VALKEY_URL": "unused"}),
            ]
        )
        operator = create_operator_pod(cluster, NAMESPACE)
        stack.callback(operator.kill)
        operator.start()
        yield cluster


def test_every_kind_is_served(olm_cluster):
    wait_until(lambda: all(clusters.serves(olm_cluster, kind) for kind in kinds.our_kinds()))


@pytest.mark.parametrize("role_name", OLM_AGGREGATED_VERBS)
def test_aggregated_roles_include_only_model_kinds(olm_cluster, role_name):
    def list_granted_kinds():
        rules = olm_cluster.get(kinds.CLUSTER_ROLE, role_name)["rules"]
        return {
            kind
            for kind in kinds.our_kinds()
            for rule in rules
            if kind.group in rule["apiGroups"] and kind.plural in rule["resources"]
        }

    expected = {
        kinds.MODEL_REF,
        kinds.EXTERNAL_MODEL,
        kinds.EXTERNAL_PROVIDER,
        kinds.MAAS_EXTERNAL_MODEL,
    }
    wait_until(lambda: list_granted_kinds() >= expected)
    assert list_granted_kinds() == expected


def test_subscription_variables_configure_the_operator(olm_cluster):
    wait_until(lambda: olm_cluster.get(kinds.DEPLOYMENT, "gateways/payload-enforcement"))
    key_service = wait_until(lambda: olm_cluster.get(kinds.DEPLOYMENT, "keys/maas-api"))
    (container,) = key_service["spec"]["template"]["spec"]["containers"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert (env["GATEWAY_NAME"], env["MAAS_SUBSCRIPTION_NAMESPACE"]) == ("edge", "plans")
    assert env["HTTPS_PROXY"] == SUBSCRIPTION_ENV["HTTPS_PROXY"]
    assert {".svc", ".example.test"} <= set(env["NO_PROXY"].split(","))


def test_status_reads_subscription_variables(olm_cluster):
    result = CliRunner().invoke(app, ["status", f"--kubeconfig={olm_cluster.kubeconfig}"])
    assert "enforcement builtin" in result.output
