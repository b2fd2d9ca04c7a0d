"""The chart, the plain file and the bundle, judged by Helm and the API server."""

import json
import re
import subprocess

import pytest
import typer
import yaml

from hack.install.chart import CHART
from hack.install.forms import BUNDLE
from hack.install.project import NAME, ROOT
from maas_operator.cli.main import app
from maas_operator.dataplane.generation import contains
from maas_operator.dataplane.settings import Settings
from maas_operator.insight.snapshot import MODEL_KINDS
from maas_operator.offline import simulate
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import programs
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.neighbours import minimal_crd
from tests.support import clusters
from tests.support.objects import subscription

EVERYTHING = {
    "image": {
        "repository": "registry.example/maas",
        "digest": f"sha256:{'0' * 64}",
        "pullSecret": "pull",
    },
    "enforcement": "builtin",
    "namespaces": {"api": "123"},
    "trustedCA": {"configMap": "private-ca"},
    "proxy": {"url": "http://proxy.example:3128", "noProxy": ["10.0.0.0/8", ".example"]},
    "extraArgs": ["--log-level=debug"],
    "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://proxy.example"}],
    "podAnnotations": {"note": 'a: "b"\n{{ c }}'},
    "nodeSelector": {"infra": "true"},
    "tolerations": [{"operator": "Exists"}],
    "priorityClassName": "system-cluster-critical",
    "monitoring": {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"team": "1"}},
    "postgresql": {"enabled": True, "storageClass": "fast"},
    "valkey": {"enabled": True},
}
OPTIONAL_CRDS = [
    minimal_crd("cert-manager.io", "Certificate", "certificates", "v1"),
    minimal_crd("monitoring.coreos.com", "PodMonitor", "podmonitors", "v1"),
    minimal_crd("monitoring.coreos.com", "PrometheusRule", "prometheusrules", "v1"),
    minimal_crd(
        "operators.coreos.com", "ClusterServiceVersion", "clusterserviceversions", "v1alpha1"
    ),
]
CSV = yaml.safe_load((ROOT / BUNDLE / f"manifests/{NAME}.clusterserviceversion.yaml").read_text())


@pytest.fixture(scope="module")
def server(cluster):
    present = {crd["metadata"]["name"] for crd in clusters.all_crds()}
    cluster.install_crds(crd for crd in OPTIONAL_CRDS if crd["metadata"]["name"] not in present)
    for namespace in "opendatahub", "123":
        cluster.ensure_namespace(namespace)
    return cluster


def admit_restricted(cluster, template):
    """Raises RequestError if Pod Security refuses the pod."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": "restricted", "labels": labels}
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    spec = dict(template["spec"])
    cluster.token_for("restricted", spec.get("serviceAccountName", "default"))
    # A StatefulSet adds the volumes of its claims.
    declared = {volume["name"] for volume in spec.get("volumes", [])}
    mounted = {m["name"] for one in spec["containers"] for m in one.get("volumeMounts", [])}
    claims = [
        {"name": name, "persistentVolumeClaim": {"claimName": name}} for name in mounted - declared
    ]
    spec["volumes"] = [*spec.get("volumes", []), *claims]
    metadata = {"name": "pod", "namespace": "restricted"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    cluster.apply(pod, dry_run=True)


def only(objects, kind, name=""):
    (found,) = [o for o in objects if o["kind"] == kind and name in ("", o["metadata"]["name"])]
    return found


@pytest.mark.parametrize("values", [None, EVERYTHING])
def test_helm_lint(helm, values):
    helm("lint", "--strict", ROOT / CHART, values=values)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"enforcement": "none"}, "/enforcement"),
        ({"gateway": {"name": "x\n            - --enforcement=builtin"}}, "/gateway/name"),
    ],
)
def test_the_schema_names_a_bad_value(helm, values, named):
    assert named in helm.release("template", None, "x", values=values, check=False).stderr


@pytest.mark.parametrize("source", ["operator", "openshift", "cert-manager"])
def test_every_object_is_accepted_whole_and_every_pod_is_restricted(helm, server, source):
    objects = helm.template(**EVERYTHING, certificates={"source": source})
    for raw in objects:
        assert contains(server.apply(raw, dry_run=True).get("spec"), raw.get("spec")), raw["kind"]
    workloads = [raw for raw in objects if raw["kind"] in ("Deployment", "StatefulSet")]
    assert len(workloads) == 3
    for workload in workloads:
        admit_restricted(server, workload["spec"]["template"])

    pod = only(objects, "Deployment", "maas-controller")["spec"]["template"]["spec"]
    command, *flags = pod["containers"][0]["args"]
    given = typer.main.get_command(app).commands[command].make_context(command, flags).params
    assert (given["certificates"], given["maas_api_namespace"]) == (source, "123")
    assert given["no_proxy"] == "10.0.0.0/8,.example"
    mounts = [mount["mountPath"] for mount in pod["containers"][0].get("volumeMounts", [])]
    assert mounts == ([] if source == "operator" else [str(given["webhook_cert_dir"])])
    injected = only(objects, "ValidatingWebhookConfiguration")["metadata"].get("annotations")
    assert bool(injected) == (source != "operator")


@pytest.mark.parametrize(("enforcement", "count"), [("kuadrant", 3), ("builtin", 2)])
def test_a_tenants_pods_are_restricted(server, enforcement, count):
    tenant = kinds.TENANT.new(Key(Settings().subscription_namespace, "default-tenant"), spec={})
    generated = simulate([tenant], Settings(enforcement=enforcement)).generated
    templates = [raw["spec"]["template"] for raw in generated if raw["kind"] == "Deployment"]
    assert len(templates) == count
    for template in templates:
        admit_restricted(server, template)


def test_the_restricted_level_is_in_force(server):
    with pytest.raises(RequestError, match="violates PodSecurity"):
        admit_restricted(server, {"spec": {"containers": [{"name": "a", "image": "a"}]}})


def test_openshift_assigns_the_databases_their_users(helm):
    objects = helm.template("x", "--api-versions=security.openshift.io/v1", **EVERYTHING)
    assert "runAsUser" in json.dumps(helm.template(**EVERYTHING))
    assert "runAsUser" not in json.dumps(objects)


def test_the_service_version_is_accepted_whole(server):
    placed = CSV | {"metadata": CSV["metadata"] | {"namespace": "opendatahub"}}
    assert contains(server.apply(placed, dry_run=True)["spec"], CSV["spec"])
    (deployment,) = CSV["spec"]["install"]["spec"]["deployments"]
    admit_restricted(server, deployment["spec"]["template"])
    assert [one["image"] for one in CSV["spec"]["relatedImages"]] == [
        deployment["spec"]["template"]["spec"]["containers"][0]["image"]
    ]


def test_the_bundle_owns_each_model_kind_and_has_an_example_of_it():
    ours = {kind.crd_name for kind in MODEL_KINDS if kind.ours}
    examples = json.loads(CSV["metadata"]["annotations"]["alm-examples"])
    shipped = (ROOT / BUNDLE).glob("manifests/*.customresourcedefinition.yaml")
    assert {one["name"] for one in CSV["spec"]["customresourcedefinitions"]["owned"]} == ours
    assert {kinds.kind_of(example).crd_name for example in examples} == ours
    assert {yaml.safe_load(path.read_text())["metadata"]["name"] for path in shipped} == ours


def test_the_manual_lists_every_value():
    def paths(node, prefix):
        for name, child in node["properties"].items():
            yield from (
                paths(child, f"{prefix}{name}.") if "properties" in child else [prefix + name]
            )

    schema = json.loads((ROOT / CHART / "values.schema.json").read_text())
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/install.md").read_text()))
    assert set(paths(schema, "")) - listed == {"global"}


def test_trial_database_does_not_replace_a_configured_one(helm, server):
    values = {"postgresql": {"enabled": True}, "crds": {"install": False}}
    server.ensure_namespace("trial")
    url = {"DB_CONNECTION_URL": "postgresql://db.example.test/maas"}
    server.apply(kinds.SECRET.new(Key("trial", "maas-db-config"), stringData=url))
    refused = helm.release(
        "install", server, "trial", "--take-ownership", values=values, check=False
    )
    assert "already names a database" in refused.stderr


def test_the_chart_takes_over_the_go_controller(helm, server):
    """With the command of docs/install.md, which must leave nothing of the old pod."""
    labels = {"control-plane": "maas-controller", "app.opendatahub.io/modelsasservice": "true"}
    container = {
        "name": "manager",
        "image": "go-controller",
        "command": ["/manager"],
        "env": [{"name": "RELATED_IMAGE_ODH_MAAS_API_IMAGE", "value": "go-api"}],
        "ports": [{"name": "metrics", "containerPort": 8443}],
        "volumeMounts": [{"name": "webhook-cert", "mountPath": "/tmp/certs"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "webhook-cert", "emptyDir": {}}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    key = Key("go", "maas-controller")
    ports = [{"port": 443, "targetPort": 9443}]
    server.ensure_namespace("go")
    theirs = [
        kinds.DEPLOYMENT.new(key, spec={"selector": {"matchLabels": labels}, "template": template}),
        kinds.SERVICE_ACCOUNT.new(key),
        kinds.SERVICE.new(Key("go", "maas-controller-webhook-service"), spec={"ports": ports}),
        kinds.MODEL_REF.new(key, spec={"modelRef": {"kind": "ExternalModel", "name": "a"}}),
    ]
    identities = [server.apply(raw, manager="kubectl")["metadata"]["uid"] for raw in theirs]
    crd = "CustomResourceDefinition", kinds.MODEL_REF.crd_name
    server.patch(*crd, {"spec": {"names": {"categories": None}}})

    command = re.search(
        r"helm install (.*\\\n)*.*--take-ownership.*", (ROOT / "docs/install.md").read_text()
    )
    flags = re.findall(r"--(?:take|force|server)\S+", command[0])
    helm.release("install", server, "go", *flags)

    live = [server.get(kinds.kind_of(raw), Key.of(raw)) for raw in theirs]
    assert [raw["metadata"]["uid"] for raw in live] == identities
    assert live[0]["spec"]["selector"]["matchLabels"] == labels
    assert not re.search("go-|/manager|8443|webhook-cert", json.dumps(live[0]["spec"]))
    assert server.get(*crd)["spec"]["names"]["categories"] == ["maas"]
    helm.release("upgrade", server, "go", "--set=replicas=3")
    helm("uninstall", "maas", "--namespace=go", cluster=server)


def test_kubectl_delete_keeps_user_data(server, tmp_path):
    def run_kubectl(*arguments):
        options = f"--kubeconfig={server.kubeconfig}", f"--cache-dir={tmp_path}"
        command = [programs.locate(programs.KUBECTL), *options, *arguments]
        subprocess.run(command, check=True, capture_output=True)

    user_objects = [
        kinds.SECRET.new(Key("opendatahub", "maas-db-config")),
        subscription("opendatahub/free", "small"),
    ]
    server.apply_all(user_objects)
    run_kubectl("apply", "-f", ROOT / "crds", "-f", ROOT / "manifests/install.yaml")
    assert server.get(kinds.DEPLOYMENT, "opendatahub/maas-controller")["spec"]["replicas"] == 2

    run_kubectl("delete", "--wait=false", "-f", ROOT / "manifests/install.yaml")
    assert server.get(kinds.DEPLOYMENT, "opendatahub/maas-controller") is None
    remaining = [
        server.get(kinds.NAMESPACE, "opendatahub"),
        server.get("CustomResourceDefinition", kinds.SUBSCRIPTION.crd_name),
        *(server.get(kinds.kind_of(raw), Key.of(raw)) for raw in user_objects),
    ]
    assert all(raw and "deletionTimestamp" not in raw["metadata"] for raw in remaining)
