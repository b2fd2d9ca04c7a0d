"""Credentials with exactly the roles and bindings that an installation gives each program."""

from pathlib import Path

import yaml

from maas_operator.controller import rbac as operator_rbac
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.platform import permissions, shared
from maas_operator.platform.workloads import KEY_SERVICE, POST_STAGE
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.resources.labels import CONTROLLER

OPERATOR_ACCOUNT = Key(Settings().controller_namespace, CONTROLLER)
SIDECAR_ACCOUNT = Key(Settings().gateway.namespace, POST_STAGE)

_CHART_ROLES = Path(__file__).parents[2] / "manifests/chart/generated/rbac.yaml"
_INSPECTOR_ROLE = "maas-inspector"


def create_operator_kubeconfig(cluster):
    cluster.ensure_namespace(OPERATOR_ACCOUNT.namespace)
    cluster.apply_all(operator_rbac.objects(OPERATOR_ACCOUNT.namespace))
    return cluster.kubeconfig_for(*OPERATOR_ACCOUNT)


def create_key_service_kubeconfig(cluster, namespace):
    return _bind_platform_roles(cluster, Key(namespace, KEY_SERVICE), namespace)


def create_sidecar_kubeconfig(cluster):
    return _bind_platform_roles(cluster, SIDECAR_ACCOUNT, Settings().api_namespace)


def create_inspector_kubeconfig(cluster, name="inspector", namespaces=("",)):
    """Bind the chart's role for the CLI in each of `namespaces`; "" binds it cluster-wide."""
    account = Key("default", name)
    chart_objects = yaml.safe_load_all(_CHART_ROLES.read_text())
    cluster.apply(next(raw for raw in chart_objects if raw["metadata"]["name"] == _INSPECTOR_ROLE))
    role_ref = {"apiGroup": kinds.ROLE.group, "kind": "ClusterRole", "name": _INSPECTOR_ROLE}
    for namespace in namespaces:
        kind = kinds.ROLE_BINDING if namespace else kinds.CLUSTER_ROLE_BINDING
        subjects = [permissions.account(account)]
        cluster.apply(kind.new(Key(namespace, name), roleRef=role_ref, subjects=subjects))
    return cluster.kubeconfig_for(*account)


def _bind_platform_roles(cluster, account, api_namespace):
    """Apply the bindings that the operator generates for `account`, and their roles."""
    kubeconfig = cluster.kubeconfig_for(*account)
    catalog = Catalog(Settings(api_namespace=api_namespace))
    catalog.put(kinds.SERVICE_ACCOUNT.new(SIDECAR_ACCOUNT))
    generated = {(raw["kind"], Key.of(raw)): raw for raw in shared.objects(catalog)}
    for (_, key), binding in generated.items():
        if permissions.account(account) in binding.get("subjects", ()):
            role_ref = binding["roleRef"]
            role_namespace = key.namespace if role_ref["kind"] == kinds.ROLE.name else ""
            cluster.apply(generated[role_ref["kind"], Key(role_namespace, role_ref["name"])])
            # Key services in several namespaces share one cluster, so each needs its own binding.
            metadata = binding["metadata"] | {"name": f"{key.name}.{account.namespace}"}
            cluster.apply(binding | {"metadata": metadata})
    return kubeconfig
