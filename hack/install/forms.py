"""The plain file and the OLM bundle. Both are the chart, rendered with its defaults."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from hack.install import chart, olm, project
from hack.install.project import NAME, NOTICE, ROOT, VERSION, generated_yaml
from maas_operator.dataplane.settings import Settings
from maas_operator.resources.kinds import find_kind
from maas_operator.sandbox import programs

BUNDLE = "manifests/bundle"

_NAMESPACE = Settings().controller_namespace
_HELM_LABELS = "helm.sh/chart", "app.kubernetes.io/instance", "app.kubernetes.io/managed-by"
_BUNDLE_LABELS = {
    f"operators.operatorframework.io.bundle.{name}.v1": value
    for name, value in {
        "mediatype": "registry+v1",
        "manifests": "manifests/",
        "metadata": "metadata/",
        "package": NAME,
        "channels": "alpha",
        "channel.default": "alpha",
    }.items()
}
_ABOUT = """\
Publishes language models behind one gateway, and says in Kubernetes objects who may call which
model and how many tokens they may spend.

It needs Gateway API, Istio, Kuadrant, a Gateway, and a PostgreSQL URL under `DB_CONNECTION_URL`
in the Secret `maas-db-config` of the operator's namespace.
"""


def files():
    objects = _rendered()
    # `kubectl delete -f` on a file with the CRDs or the Namespace would delete users' data.
    deletable = [raw for raw in objects if raw["kind"] != "CustomResourceDefinition"]
    yield "manifests/install.yaml", generated_yaml(*deletable)
    yield from _bundle(olm.adapt_objects(objects))


def _rendered():
    """From a copy, since the chart's own generated files may be out of date."""
    with tempfile.TemporaryDirectory() as root:
        stale = shutil.ignore_patterns("generated")
        shutil.copytree(ROOT / chart.CHART, Path(root, chart.CHART), ignore=stale)
        for name, text in chart.files():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        command = [programs.locate(programs.HELM), "template", NAME, Path(root, chart.CHART)]
        text = subprocess.check_output([*command, f"--namespace={_NAMESPACE}"])
    objects = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
    for crd in _of_kind(objects, "CustomResourceDefinition"):
        del crd["metadata"]["annotations"], crd["metadata"]["labels"]
    for raw in objects:
        for metadata in (
            raw["metadata"],
            raw.get("spec", {}).get("template", {}).get("metadata", {}),
        ):
            for name in _HELM_LABELS:
                metadata.get("labels", {}).pop(name, None)
    return objects


def _of_kind(objects, kind):
    return [raw for raw in objects if raw["kind"] == kind]


def _bundle(objects):
    """OLM makes the ServiceAccount, its roles, the webhooks and their Service from the CSV."""
    bound = _of_kind(objects, "ClusterRoleBinding") + _of_kind(objects, "RoleBinding")
    own = {(binding["roleRef"]["kind"], binding["roleRef"]["name"]) for binding in bound}
    roles = [raw for raw in objects if (raw["kind"], raw["metadata"]["name"]) in own]
    path = f"{BUNDLE}/manifests/{NAME}.clusterserviceversion.yaml"
    yield path, generated_yaml(_service_version(objects, roles))
    for kind in "CustomResourceDefinition", "ClusterRole", "PodDisruptionBudget":
        for raw in _of_kind(objects, kind):
            if raw not in roles:
                metadata = {k: v for k, v in raw["metadata"].items() if k != "namespace"}
                path = f"{BUNDLE}/manifests/{metadata['name']}.{kind.lower()}.yaml"
                yield path, generated_yaml(raw | {"metadata": metadata})
    yield f"{BUNDLE}/metadata/annotations.yaml", generated_yaml({"annotations": _BUNDLE_LABELS})
    lines = [
        f"# {NOTICE}",
        "FROM scratch",
        *(f"LABEL {name}={value}" for name, value in _BUNDLE_LABELS.items()),
        *(f"COPY {folder} /{folder}/" for folder in ("manifests", "metadata")),
    ]
    yield f"{BUNDLE}/bundle.Dockerfile", "\n".join(lines) + "\n"


def _service_version(objects, roles):
    (deployment,) = _of_kind(objects, "Deployment")
    (configuration,) = _of_kind(objects, "ValidatingWebhookConfiguration")
    (service,) = _of_kind(objects, "Service")
    crds = _of_kind(objects, "CustomResourceDefinition")
    name, pod = deployment["metadata"]["name"], deployment["spec"]["template"]["spec"]
    image = pod["containers"][0]["image"]

    def permissions(kind):
        account = {"serviceAccountName": pod["serviceAccountName"]}
        return [account | {"rules": role["rules"]} for role in _of_kind(roles, kind)]

    annotations = {
        "alm-examples": json.dumps(_examples(crds), indent=2),
        "capabilities": "Basic Install",
        "categories": "AI/Machine Learning",
        "containerImage": image,
        "description": project.DESCRIPTION,
        "operatorframework.io/suggested-namespace": _NAMESPACE,
    }
    install = {
        "clusterPermissions": permissions("ClusterRole"),
        "permissions": permissions("Role"),
        "deployments": [
            {"name": name, "label": deployment["metadata"]["labels"], "spec": deployment["spec"]}
        ],
    }
    modes = "OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"
    spec = {
        "displayName": "Models-as-a-Service",
        "description": _ABOUT,
        "version": VERSION,
        "maturity": "alpha",
        "minKubeVersion": project.OLDEST_KUBERNETES,
        "keywords": ["llm", "gateway", "quota", "kuadrant", "kserve"],
        "provider": {"name": NAME},
        "installModes": [{"type": mode, "supported": mode == "AllNamespaces"} for mode in modes],
        "customresourcedefinitions": {"owned": list(map(_owned, crds))},
        "install": {"strategy": "deployment", "spec": install},
        "webhookdefinitions": [_webhook(one, name, service) for one in configuration["webhooks"]],
        "relatedImages": [{"name": NAME, "image": image}],
    }
    return {
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": f"{NAME}.v{VERSION}", "annotations": annotations},
        "spec": spec,
    }


def _examples(crds):
    """The first sample of each kind in `crds`."""
    crd_names = {crd["metadata"]["name"] for crd in crds}
    found = {}
    for path in sorted((ROOT / "manifests/samples").glob("*.yaml")):
        for raw in yaml.safe_load_all(path.read_text()):
            if (kind := find_kind(raw)) and kind.crd_name in crd_names:
                found.setdefault(kind, raw)
    return list(found.values())


def _owned(crd):
    (version,) = crd["spec"]["versions"]
    return {
        "name": crd["metadata"]["name"],
        "version": version["name"],
        "kind": crd["spec"]["names"]["kind"],
        "displayName": crd["spec"]["names"]["kind"],
        "description": version["schema"]["openAPIV3Schema"]["description"].partition("\n")[0],
    }


def _webhook(webhook, deployment, service):
    (port,) = service["spec"]["ports"]
    copied = "admissionReviewVersions", "failurePolicy", "sideEffects", "rules"
    return {
        "type": "ValidatingAdmissionWebhook",
        "generateName": webhook["name"],
        "deploymentName": deployment,
        "containerPort": port["port"],
        "targetPort": port["targetPort"],
        "webhookPath": webhook["clientConfig"]["service"]["path"],
        **{field: webhook[field] for field in copied},
    }
