"""One Helm release, from install to uninstall, with the operator run as its pod would be."""

import shutil

import pytest
import yaml
from typer.testing import CliRunner

from hack.install.chart import CHART
from hack.install.project import ROOT
from maas_operator.cli.main import app
from maas_operator.controller.admission import configuration
from maas_operator.dataplane.generation import contains
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.process import LOOPBACK, answers, free_port
from maas_operator.sandbox.simulators import ANTHROPIC, OPENAI, PROVIDER_KEYS
from tests.install.local_release import NAMESPACE, run_release
from tests.install.operator_pod import apply_when_admitted
from tests.sandbox.deployment import Caller
from tests.support import objects
from tests.support.scene import logged
from tests.support.waiting import retry_assertions, wait_until

VALUES = {"enforcement": "builtin"}
RBAC = "rbac.authorization.k8s.io"
PORTS = {name: free_port() for name in ("maas-default-gateway", "research")}


def samples():
    """With the sandbox's listeners, providers and callers in place of the real ones."""
    for path in sorted((ROOT / "manifests/samples").glob("*.yaml")):
        host = OPENAI if "short" in path.name else ANTHROPIC
        text = path.read_text().replace("replace-me", PROVIDER_KEYS[host])
        text = text.replace("api.openai.com", host).replace("api.anthropic.com", host)
        text = text.replace("[{name: staff}]", "[{name: 'system:serviceaccounts:default'}]")
        for raw in yaml.safe_load_all(text):
            key = Key.of(raw)
            yield manifests.gateway(key, PORTS[key.name]) if raw["kind"] == "Gateway" else raw


@pytest.fixture(scope="module")
def installed(helm, tmp_path_factory, postgres, valkey):
    directory = tmp_path_factory.mktemp("release")
    database_url = postgres.create_database("release")
    port = PORTS[objects.GATEWAY.name]
    with run_release(helm, directory, VALUES, database_url, valkey.url, port) as cluster:
        for sample in samples():
            apply_when_admitted(cluster, sample)
        yield cluster


def as_user(cluster, name, role, namespace=""):
    kubeconfig = cluster.kubeconfig_for("default", name)
    binding = kinds.ROLE_BINDING if namespace else kinds.CLUSTER_ROLE_BINDING
    subject = {"kind": "ServiceAccount", "namespace": "default", "name": name}
    role_ref = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    cluster.apply(binding.new(Key(namespace, name), roleRef=role_ref, subjects=[subject]))
    return kubeconfig


def test_the_samples_become_healthy_and_an_inspector_can_tell(installed):
    kubeconfig = as_user(installed, "inspector", "maas-inspector")

    def healthy():
        result = CliRunner().invoke(app, ["status", f"--kubeconfig={kubeconfig}"])
        assert result.output.startswith("Healthy: 3 models, 2 tenants, enforcement builtin"), (
            result.output
        )

    retry_assertions(healthy)
    assert {kinds.kind_of(sample) for sample in samples()} >= set(kinds.our_kinds())
    assert not [
        line for line in logged(installed.operator, "error", "warning") if "forbidden" in str(line)
    ]


def test_the_rendered_services_serve_the_samples(installed):
    url = f"http://{LOOPBACK}:{PORTS['maas-default-gateway']}"
    wait_until(lambda: answers(f"{url}/maas-api/health"))
    key = wait_until(Caller(url, installed.token_for("default", "ann")).mint)
    wait_until(lambda: all(key.chat(model).is_success for model in ("granite", "claude", "gpt")))
    assert Caller(url).chat("granite").status_code == 401
    assert not installed.surroundings.kubelet.crashes


def test_the_tenants_pods_run_the_releases_image(installed):
    templates = [found["spec"]["template"] for found in installed.items(kinds.DEPLOYMENT)]
    assert len(templates) == 5
    assert len({template["spec"]["containers"][0]["image"] for template in templates}) == 1


def test_the_trial_databases_admit_exactly_their_clients(installed, helm):
    trial = helm.template(NAMESPACE, postgresql={"enabled": True}, valkey={"enabled": True})
    admitted = {
        policy["metadata"]["name"]: sorted(
            deployment["metadata"]["name"]
            for deployment in installed.items(kinds.DEPLOYMENT)
            if contains(deployment["spec"]["template"]["metadata"]["labels"], client["matchLabels"])
        )
        for policy in trial
        if policy["kind"] == "NetworkPolicy"
        for client in [policy["spec"]["ingress"][0]["from"][0]["podSelector"]]
    }
    assert admitted == {
        "maas-postgresql": ["maas-api", "maas-api-research"],
        "maas-valkey": ["payload-enforcement", "payload-enforcement-research"],
    }


def bad_objects():
    """Each passes its CRD's schema, so only its webhook can refuse it."""
    bad_port = {"annotations": {f"{group}/port": "0" for group in (kinds.MAAS, kinds.INFERENCE)}}
    yield objects.subscription(f"{NAMESPACE}/stray", "granite")
    yield objects.grant(f"{NAMESPACE}/stray", "granite")
    yield kinds.AI_TENANT.new(Key("llm", "stray"), spec={})
    for sample in samples():
        if (kind := kinds.kind_of(sample)) in (kinds.MAAS_EXTERNAL_MODEL, kinds.EXTERNAL_PROVIDER):
            yield kind.new(Key("llm", "stray"), bad_port, spec=sample["spec"])


def test_every_webhook_denies_a_bad_object(installed):
    deniers = set()
    for raw in bad_objects():
        with pytest.raises(RequestError, match=r'admission webhook ".*" denied') as refusal:
            installed.apply(raw)
        deniers.add(refusal.value.message.split('"')[1])
    configured = installed.get(kinds.WEBHOOK_CONFIGURATION, configuration.NAME)["webhooks"]
    # With several tenants, these two only warn or refuse deletions: see operator/test_admission.py.
    exempt_webhooks = {"vmaasmodelref.kb.io", "vownedcopy.kb.io"}
    assert deniers == {webhook["name"] for webhook in configured} - exempt_webhooks


def test_a_namespaces_editor_may_publish_models_but_not_grant_them(installed):
    as_user(installed, "editor", "edit", objects.HOME)

    def may_create(kind):
        what = {
            "namespace": objects.HOME,
            "verb": "create",
            "group": kind.group,
            "resource": kind.plural,
        }
        spec = {"user": "system:serviceaccount:default:editor", "resourceAttributes": what}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return installed.request("POST", path, {"spec": spec})["status"]["allowed"]

    wait_until(lambda: may_create(kinds.MODEL_REF))
    assert not any(map(may_create, [kinds.AUTH_POLICY, kinds.SUBSCRIPTION, kinds.TENANT]))


def test_an_upgrade_updates_the_crds_and_keeps_the_webhooks_working(installed, helm, tmp_path):
    newer = shutil.copytree(ROOT / CHART, tmp_path / "chart")
    crd = newer / f"generated/crds/{kinds.CONFIG.crd_name}.yaml"
    crd.write_text(crd.read_text().replace("- maasconfig\n", "- newer\n"))
    helm("upgrade", "maas", newer, f"--namespace={NAMESPACE}", cluster=installed, values=VALUES)
    live = installed.get("CustomResourceDefinition", kinds.CONFIG.crd_name)
    assert live["spec"]["names"]["shortNames"] == ["newer"]
    installed.apply(objects.grant("after-upgrade", "granite"), dry_run=True)


def test_an_uninstall_deletes_no_resource_and_no_key(installed, helm):
    url = f"http://{LOOPBACK}:{PORTS['maas-default-gateway']}"
    key = Caller(url, installed.token_for("default", "bo")).mint()
    installed.operator.stop()
    helm("uninstall", "maas", f"--namespace={NAMESPACE}", cluster=installed)
    assert installed.get(kinds.DEPLOYMENT, f"{NAMESPACE}/maas-controller") is None
    assert installed.get(kinds.WEBHOOK_CONFIGURATION, configuration.NAME) is None
    for sample in samples():
        live = installed.get(f"{sample['apiVersion']}/{sample['kind']}", Key.of(sample))
        assert "deletionTimestamp" not in live["metadata"]
    assert key.chat("granite").status_code == 200
