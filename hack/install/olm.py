"""How the OLM bundle's objects differ from the chart's."""

import copy

import typer

from maas_operator.cli.main import app
from maas_operator.controller.crd_installer import list_restricted_crds
from maas_operator.platform.permissions import rule
from maas_operator.resources.labels import CONTROLLER

# OLM sets these two variables to the cluster-wide proxy's settings.
_STANDARD_VARIABLES = {"--https-proxy": "HTTPS_PROXY", "--no-proxy": "NO_PROXY"}
# The Deployment's ports, volumes and replicas depend on these, or another flag does the same.
_FIXED_FLAG_SUFFIXES = (
    "-bind-address",
    "-cert-dir",
    "--leader-elect",
    "--infra-namespace",
    "--install-restricted-crds",
)


def adapt_objects(chart_objects):
    """Return a copy of `chart_objects` in which the operator installs the restricted CRDs."""
    crd_names = [crd["metadata"]["name"] for crd in list_restricted_crds()]
    objects = {(raw["kind"], raw["metadata"]["name"]): raw for raw in copy.deepcopy(chart_objects)}
    for name in crd_names:
        del objects["CustomResourceDefinition", name]
    objects["ClusterRole", CONTROLLER]["rules"].append(
        rule(
            "apiextensions.k8s.io",
            ["customresourcedefinitions"],
            "create",
            "patch",
            names=crd_names,
        )
    )
    (container,) = objects["Deployment", CONTROLLER]["spec"]["template"]["spec"]["containers"]
    container["args"].append("--install-restricted-crds")
    _bind_flags_to_variables(container)
    return list(objects.values())


def _bind_flags_to_variables(container):
    """Pass each setting as `--flag=$(VARIABLE)`, since a Subscription can set only variables."""
    chart_values = dict(argument.split("=", 1) for argument in container["args"] if "=" in argument)
    sources_by_reference = {
        f"$({variable['name']})": {"valueFrom": variable["valueFrom"]}
        for variable in container["env"]
        if "valueFrom" in variable
    }
    container["args"] = [argument for argument in container["args"] if "=" not in argument]
    for option in typer.main.get_command(app).commands["run"].params:
        flag = option.opts[0]
        if option.hidden or option.envvar or flag.endswith(_FIXED_FLAG_SUFFIXES):
            continue
        suffix = flag.removeprefix("--").removeprefix("maas-").replace("-", "_").upper()
        name = _STANDARD_VARIABLES.get(flag, f"MAAS_{suffix}")
        value = chart_values.get(flag, str(option.default))
        container["args"].append(f"{flag}=$({name})")
        source = sources_by_reference.get(value, {"value": value})
        container["env"].append({"name": name} | copy.deepcopy(source))
