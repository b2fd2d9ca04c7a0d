"""The parts of the Helm chart that come from the code."""

import json

from hack.install import project
from hack.install.dashboard import dashboard
from hack.install.project import generated_yaml
from maas_operator.controller import rbac
from maas_operator.controller.admission.configuration import SERVICE, webhook_configuration
from maas_operator.insight import health
from maas_operator.insight.snapshot import MODEL_KINDS
from maas_operator.platform.permissions import rules_for
from maas_operator.resources import kinds
from maas_operator.resources.crds import definitions
from maas_operator.resources.labels import CONTROLLER

CHART = "manifests/chart"
GENERATED = f"{CHART}/generated"

_NAMESPACE = "{{ .Release.Namespace }}"
_RBAC = "rbac.authorization.k8s.io"
_READ = "get", "list", "watch"


def files():
    yield f"{CHART}/Chart.yaml", generated_yaml(_description())
    for crd in definitions():
        yield f"{GENERATED}/crds/{crd['metadata']['name']}.yaml", generated_yaml(crd)
    yield f"{GENERATED}/rbac.yaml", generated_yaml(*rbac.objects(_NAMESPACE), *_user_roles())
    yield f"{GENERATED}/webhooks.yaml", generated_yaml(webhook_configuration(_through_service))
    yield f"{GENERATED}/dashboard.json", json.dumps(dashboard(), indent=2) + "\n"


def _description():
    return {
        "apiVersion": "v2",
        "name": project.NAME,
        "description": project.DESCRIPTION,
        "type": "application",
        "version": project.VERSION,
        "appVersion": project.VERSION,
        "kubeVersion": f">={project.OLDEST_KUBERNETES}-0",
    }


def _through_service(path):
    return {"service": {"namespace": _NAMESPACE, "name": SERVICE, "port": 443, "path": path}}


def _user_roles():
    """Editing a namespace lets one publish models there, but never hand out access or tokens."""
    models = [kind for kind in MODEL_KINDS if kind.ours]
    write = "create", "update", "patch", "delete"
    operator = rules_for([kinds.DEPLOYMENT], "get", "list", names=[CONTROLLER])
    return [
        _role("maas-viewer-role", rules_for(models, *_READ), "view", "edit", "admin"),
        _role("maas-owner-role", rules_for(models, *_READ, *write), "edit", "admin"),
        _role(
            "maas-access-admin",
            rules_for([kinds.SUBSCRIPTION, kinds.AUTH_POLICY], *_READ, *write),
        ),
        _role("maas-inspector", [*rules_for(health.KINDS, *_READ), *operator]),
    ]


def _role(name, rules, *aggregated):
    labels = {f"{_RBAC}/aggregate-to-{role}": "true" for role in aggregated}
    metadata = {"name": name} | ({"labels": labels} if labels else {})
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRole",
        "metadata": metadata,
        "rules": rules,
    }
