"""The chart under `helm template`, as GitOps tools and umbrella charts use it."""

import base64
import shutil

import pytest
import yaml
from valkey import Valkey as ValkeyClient

from hack.install.chart import CHART
from hack.install.project import ROOT
from maas_operator.resources import kinds
from maas_operator.sandbox import programs
from maas_operator.sandbox.process import LOOPBACK, Child, accepts, free_port
from tests.install.operator_pod import create_operator_pod
from tests.support.waiting import wait_until

TRIAL_VALUES = {"postgresql": {"enabled": True}, "valkey": {"enabled": True}}


def get_workload(rendered, name):
    (workload,) = (
        raw
        for raw in rendered
        if raw["metadata"]["name"] == name and raw["kind"] in ("Deployment", "StatefulSet")
    )
    return workload


def get_container(rendered, name):
    return get_workload(rendered, name)["spec"]["template"]["spec"]["containers"][0]


def test_rendering_is_deterministic(helm):
    assert helm.template(**TRIAL_VALUES) == helm.template(**TRIAL_VALUES)


def test_trial_database_passwords_survive_reinstall(helm, cluster):
    def read_secrets():
        return {
            name: {field: base64.b64decode(value).decode() for field, value in data.items()}
            for name in ("maas-db-config", "maas-valkey-config")
            for data in [cluster.get(kinds.SECRET, f"trial/{name}")["data"]]
        }

    values = TRIAL_VALUES | {"crds": {"install": False}}
    secrets_by_install = []
    for _ in range(2):
        helm.release("install", cluster, "trial", "--create-namespace", values=values)
        with create_operator_pod(cluster, "trial"):
            secrets_by_install.append(wait_until(read_secrets))
            services = cluster.items(kinds.SERVICE, "trial")
        helm("uninstall", "maas", "--namespace=trial", cluster=cluster)
    assert secrets_by_install == [read_secrets()] * 2

    ports = {raw["metadata"]["name"]: raw["spec"]["ports"][0]["port"] for raw in services}
    for secret, url_field, service in (
        ("maas-db-config", "DB_CONNECTION_URL", "maas-postgresql"),
        ("maas-valkey-config", "VALKEY_URL", "maas-valkey"),
    ):
        data = read_secrets()[secret]
        address = f"{service}.trial.svc.cluster.local:{ports[service]}"
        assert f":{data['password']}@{address}" in data[url_field]


def test_trial_valkey_keeps_counters_across_a_crash(helm, tmp_path):
    rendered = helm.template(**TRIAL_VALUES)
    container = get_container(rendered, "maas-valkey")
    (claim,) = get_workload(rendered, "maas-valkey")["spec"]["volumeClaimTemplates"]
    (mount,) = container["volumeMounts"]
    assert mount["name"] == claim["metadata"]["name"]
    replacements = {"$(PASSWORD)": "password", mount["mountPath"]: str(tmp_path)}
    port = free_port()
    command = [
        programs.locate(programs.VALKEY),
        *(replacements.get(argument, argument) for argument in container["args"]),
        *("--bind", LOOPBACK, "--port", str(port)),
    ]
    with Child("valkey", command, tmp_path, ready=lambda: accepts(port)) as server:
        with ValkeyClient(LOOPBACK, port, password="password") as client:
            client.set("maas:spent:ann", 7)
        server.kill()
        server.start()
        wait_until(lambda: server.output().count("Ready to accept connections") == 2)
        with ValkeyClient(LOOPBACK, port, password="password") as client:
            assert client.get("maas:spent:ann") == b"7"


@pytest.mark.parametrize(
    ("flags", "values", "expected_tag"),
    [
        (["--set=image.tag=20270108"], {}, "20270108"),
        ([], {"image": {"tag": 20270108}}, "20270108"),
        ([], {"image": {"tag": 1.5}}, "1.5"),
        ([], {"image": {"tag": "1.10"}}, "1.10"),
    ],
)
def test_numeric_image_tag_renders(helm, flags, values, expected_tag):
    container = get_container(helm.template("maas", *flags, **values), "maas-controller")
    assert container["image"] == f"localhost/maas-operator:{expected_tag}"


@pytest.mark.parametrize("enabled", [True, False])
def test_umbrella_chart_condition(helm, tmp_path, enabled):
    shutil.copytree(ROOT / CHART, tmp_path / "charts/maas-operator")
    dependency = {"name": "maas-operator", "version": "*", "condition": "maas-operator.enabled"}
    umbrella = {"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(umbrella))
    values = {"maas-operator": {"enabled": enabled}, "global": {"team": "ai"}}
    assert ("kind: Deployment" in helm("template", tmp_path, values=values).stdout) == enabled


def test_every_object_has_the_recommended_labels(helm):
    monitoring = dict.fromkeys(["podMonitor", "alerts", "dashboard"], True)
    certificates = {"source": "cert-manager"}
    for raw in helm.template(**TRIAL_VALUES, monitoring=monitoring, certificates=certificates):
        labels = raw["metadata"].get("labels", {})
        assert labels.keys() >= {"helm.sh/chart", "app.kubernetes.io/name"}, raw["metadata"]
        assert labels["app.kubernetes.io/instance"] == "maas"
        assert labels["app.kubernetes.io/managed-by"] == "Helm"


def test_crds_are_protected_from_pruning(helm):
    crds = [raw for raw in helm.template() if raw["kind"] == "CustomResourceDefinition"]
    assert len(crds) == len(list(kinds.our_kinds()))
    for crd in crds:
        assert crd["metadata"]["annotations"] == {
            "helm.sh/resource-policy": "keep",
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
        }
