"""The webhooks, called by a real API server."""

import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import urllib3

from maas_operator.dataplane.settings import Settings
from maas_operator.kube.certificates import issue
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests, programs
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.process import LOOPBACK
from tests.support.objects import GATEWAY, grant, model_ref, service, subscription
from tests.support.waiting import wait_until

TENANTS = Settings().aitenant_namespace


@pytest.fixture(scope="module", autouse=True)
def _webhooks(cluster, operator):
    operator.register_webhooks()
    cluster.ensure_namespace(TENANTS)
    wait_until(lambda: "not enabled" in denial(cluster, grant(f"{TENANTS}/probe", "m")))


def denial(cluster, manifest):
    try:
        cluster.apply(manifest, dry_run=True)
    except RequestError as error:
        return error.message
    return ""


def warnings(cluster, manifest):
    response = urllib3.PoolManager(ca_certs=cluster.ca_file).request(
        "POST",
        cluster.server
        + kinds.kind_of(manifest).collection(Key.of(manifest).namespace)
        + "?dryRun=All",
        json=manifest,
        headers={"Authorization": f"Bearer {cluster.token}"},
    )
    assert response.status == 201
    return " ".join(response.headers.getlist("Warning"))


def ai_tenant(name, namespace=TENANTS, **spec):
    return kinds.AI_TENANT.new(Key(namespace, name), spec=spec)


def external(endpoint, **annotations):
    spec = {"provider": "p", "targetModel": "m", "credentialRef": {"name": "k"}}
    metadata = {"annotations": annotations}
    return kinds.MAAS_EXTERNAL_MODEL.new(
        Key("llm", "e"), metadata, spec=spec | {"endpoint": endpoint}
    )


@pytest.mark.parametrize(
    ("manifest", "causes"),
    [
        (subscription(f"{TENANTS}/s", "m"), ["is not enabled for MaaS tenant resources"]),
        (ai_tenant("red", "llm"), [f"only in namespace {TENANTS}"]),
        (
            ai_tenant(
                "red",
                gateway={"name": GATEWAY.name},
                rbac={"admins": [{"kind": "ServiceAccount", "name": "ci"}]},
            ),
            ["belongs to tenant models-as-a-service", "spec.rbac.admins[0].namespace"],
        ),
        (external("0xa9fea9fe"), ["spec.endpoint: a link-local address"]),
        (external("a.example", **{f"{kinds.MAAS}/tls": "maybe"}), ["Use true or false"]),
    ],
)
def test_one_rejection_names_every_cause(cluster, manifest, causes):
    message = denial(cluster, manifest)
    assert [cause for cause in causes if cause in message] == causes


def test_a_missing_model_and_an_equal_priority_only_warn(scene):
    scene.publish("known")
    said = warnings(scene.cluster, subscription("s", "known", "later", groups=[" padded"]))
    assert "spec.modelRefs[1]: MaaSModelRef llm/later does not exist yet" in said
    assert "has priority 0" in said
    assert "spaces around it" in said
    assert warnings(scene.cluster, subscription("s", "known", priority=5)) == ""


def test_a_tenant_counts_at_once_and_claims_its_gateway(cluster):
    cluster.apply(ai_tenant("blue"))
    assert warnings(cluster, model_ref("m", tenantRef="blue")) == ""
    assert "belongs to tenant blue" in denial(cluster, ai_tenant("green", gateway={"name": "blue"}))


def test_new_tenant_passes_one_dry_run_and_its_objects_wait_for_it(scene):
    cluster, namespace = scene.cluster, "ai-tenant-gitops"
    gateway_key = Key(GATEWAY.namespace, "gitops")
    model = model_ref("gitops", tenantRef="gitops")
    access = [subscription(f"{namespace}/s", "gitops"), grant(f"{namespace}/g", "gitops")]
    provider_key = Key("llm", "gitops-external")
    external_model = external("api.example.com") | {"metadata": provider_key._asdict()}
    external_ref = model_ref(provider_key.name, tenantRef="gitops")
    external_ref["spec"]["modelRef"]["kind"] = "ExternalModel"
    dependents = [
        manifests.gateway(gateway_key),
        kinds.TENANT_CONFIG.new(Key(namespace, "default-tenant"), spec={}),
        service("gitops", gateway=gateway_key),
        *(model, external_ref, external_model, *access),
    ]
    # Flux creates a repository's Namespaces before it dry-runs the other objects.
    cluster.ensure_namespace(namespace)

    assert {denial(cluster, raw) for raw in (ai_tenant("gitops"), *dependents)} == {""}
    for raw in (model, *access):
        assert "no effect until its tenant exists" in warnings(cluster, raw)

    for raw in dependents:
        cluster.apply(raw)
    for raw in (model, external_ref):
        scene.reaches(raw, "Failed", "spec.tenantRef names gitops")
    assert (scene.auth_policy("gitops"), scene.limit_policy("gitops")) == (None, None)
    assert cluster.get(kinds.HTTP_ROUTE, provider_key) is None

    cluster.apply(ai_tenant("gitops"))
    for raw in access:
        scene.reaches(raw, "Active")
    scene.reaches(model, "Ready")


def test_objects_without_tenant_do_not_affect_another_tenants_model(scene):
    older_ref = model_ref("awaiting-tenant", tenantRef="absent")
    older_ref["spec"]["modelRef"] = model_ref("contested")["spec"]["modelRef"]
    scene.cluster.apply(older_ref)
    scene.cluster.apply(grant("llm/early", "contested", groups=["outsiders"]))
    scene.cluster.apply(subscription("llm/early", "contested", groups=["outsiders"]))

    scene.publish("contested")

    scene.reaches(older_ref, "Failed")
    assert "outsiders" not in scene.members("contested")
    assert list(scene.limits("contested")) == ["contested"]


def test_deleting_generated_copy_is_refused_with_the_working_command(scene):
    cluster, key = scene.cluster, Key("llm", "e")
    copy_kinds = kinds.EXTERNAL_MODEL, kinds.EXTERNAL_PROVIDER

    def run_kubectl(*arguments):
        flags = f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={cluster.directory}/kubectl"
        command = [programs.locate(programs.KUBECTL), *flags, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    cluster.apply(external("api.example.com"))
    wait_until(lambda: all(cluster.get(kind, key) for kind in copy_kinds))
    patch = '--patch={"spec": {"endpoint": "other.example.com"}}'
    edited = run_kubectl("patch", "externalprovider", "e", "-nllm", "--type=merge", patch)
    assert f"kubectl edit {kinds.MAAS_EXTERNAL_MODEL.crd_name} e -n llm" in edited.stderr

    for name in ("externalprovider", "externalmodel"):
        refused = run_kubectl("delete", name, "e", "-nllm")
        assert refused.returncode == 1
    suggested_arguments = refused.stderr.partition("Run: kubectl ")[2].split()

    assert run_kubectl(*suggested_arguments).returncode == 0
    wait_until(lambda: not any(cluster.get(kind, key) for kind in copy_kinds))


def test_a_rotated_certificate_is_served_without_a_failed_request(cluster, operator):
    manifest = grant("g", "m")
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda _: denial(cluster, manifest), range(100))
        for _ in range(5):
            pair = issue(operator.authority, [LOOPBACK])
            pair.write(operator.cert_dir)
            context = ssl.create_default_context(cadata=operator.authority.certificate.decode())
            address = LOOPBACK, urlsplit(operator.webhook_url).port
            with context.wrap_socket(
                socket.create_connection(address), server_hostname=LOOPBACK
            ) as tls:
                served = tls.getpeercert(binary_form=True)
            assert served == ssl.PEM_cert_to_DER_cert(pair.certificate.decode())
        assert set(results) == {""}


def test_deletion_works_while_the_webhooks_are_down(scene, operator):
    trio = scene.publish("doomed")
    operator.stop()
    try:
        assert "failed calling webhook" in denial(scene.cluster, grant("doomed", "other"))
        for manifest in trio:
            scene.edit(manifest, {"metadata": {"finalizers": None}})
        scene.remove(*trio)
    finally:
        operator.start()
