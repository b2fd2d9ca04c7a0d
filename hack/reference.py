"""The reference pages, from the CRDs, the commands' flags and the metrics."""

import re
from types import SimpleNamespace

import typer
from prometheus_client import REGISTRY
from typer.core import TyperArgument

from hack.install.project import NOTICE
from maas_operator.api.metrics import Metrics
from maas_operator.cli.main import app
from maas_operator.controller import metrics as operator_metrics
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.extproc import service as sidecar
from maas_operator.dataplane.extproc.enforcement import metrics as enforcement_metrics
from maas_operator.dataplane.settings import Settings
from maas_operator.resources.crds import definitions

FOLDER = "docs/reference"

_SHARED_SECTIONS = ("Installation", "Platform")
_BOUNDS = {
    "minimum": "at least {:,}",
    "maximum": "at most {:,}",
    "minItems": "at least {:,}",
    "maxItems": "at most {:,}",
    "maxLength": "up to {:,} characters",
}
_OWNERS = {
    "The operator": ("maas_operator_",),
    "The sidecar": ("ipp_",),
    "Built-in enforcement, in the sidecar": ("gen_ai_", "maas_refusals"),
    "The key service": ("maas_api_", "sar_"),
}


def files():
    for name, blocks in ("resources", _resources()), ("flags", _flags()), ("metrics", _metrics()):
        yield f"{FOLDER}/{name}.md", "\n\n".join([f"<!-- {NOTICE} -->", *blocks]) + "\n"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in lines)


def _quoted(values):
    return ", ".join(f"`{value}`" for value in values)


def _resources():
    yield "# Resources"
    yield (
        "`kubectl explain` shows the same, and `kubectl get maas -A` lists every object. Each "
        "status also has `observedGeneration` and standard `conditions`. There is a sample of "
        "every kind in [manifests/samples](../../manifests/samples)."
    )
    for crd in definitions():
        spec = crd["spec"]
        (version,) = spec["versions"]
        schema = version["schema"]["openAPIV3Schema"]
        served = f"`{spec['group']}/{version['name']}`"
        yield f"## {spec['names']['kind']}"
        yield f"{served}, {spec['scope'].lower()}. {schema['description']}"
        if rules := schema.get("x-kubernetes-validations"):
            yield "\n".join(
                f"- {rule['message'][0].upper()}{rule['message'][1:]}." for rule in rules
            )
        parts = [(part, schema["properties"][part]) for part in ("spec", "status")]
        rows = [row for part, node in parts for row in _fields(part, node)]
        yield _table(["Field", "Type", "Meaning"], rows)


def _fields(path, parent):
    for name, node in parent.get("properties", {}).items():
        if path == "status" and name in ("conditions", "observedGeneration"):
            continue
        facts = [_type(node), *(t.format(node[b]) for b, t in _BOUNDS.items() if b in node)]
        facts += ["required"] * (name in parent.get("required", ()))
        facts += [f"default `{_literal(node['default'])}`"] if "default" in node else []
        yield [f"`{path}.{name}`", "; ".join(facts), node.get("description", "")]
        yield from _fields(f"{path}.{name}{'[]' * ('items' in node)}", node.get("items", node))


def _literal(value):
    return str(value).lower() if isinstance(value, bool) else value


def _type(node):
    if "enum" in node:
        return _quoted(node["enum"])
    if "items" in node:
        return f"list of {node['items']['type']}s"
    return "map" if "additionalProperties" in node else node["type"]


def _flags():
    yield "# Flags"
    yield (
        "`run`, `api` and `extproc` also take Go's spellings: one dash, and `--switch=false`. "
        "A flag wins over its variable."
    )
    header, shared = ["Flag", "Variable", "Default", "Meaning"], {}
    for name, command in typer.main.get_command(app).commands.items():
        sections = {}
        for parameter in command.params:
            if not parameter.hidden:
                panel = (
                    parameter.rich_help_panel
                    if parameter.rich_help_panel in _SHARED_SECTIONS
                    else ""
                )
                sections.setdefault(panel, []).append(_flag(parameter))
        own = sections.pop("")
        shared |= sections
        also = " and ".join(f"[{title}](#{title.lower()})" for title in sections)
        yield f"## {name}"
        yield command.get_short_help_str() + (
            f" It also takes the flags under {also}." * bool(also)
        )
        yield _table(header, own)
    for title, rows in shared.items():
        yield from (f"## {title}", _table(header, rows))


def _flag(parameter):
    names = [parameter.metavar] if isinstance(parameter, TyperArgument) else parameter.opts
    variables = parameter.envvar or []
    default = "" if parameter.default in (None, "") else _quoted([_literal(parameter.default)])
    choices = re.findall(r"[\w-]+", kind) if "|" in (kind := _kind(parameter)) else []
    return [
        _quoted([*names, *parameter.secondary_opts]),
        _quoted([variables] if isinstance(variables, str) else variables),
        default,
        (parameter.help or "") + (f" One of {_quoted(choices)}." if choices else ""),
    ]


def _kind(parameter):
    """As the help screen shows it, such as <text|json>."""
    return parameter.display_type_rich(ctx=typer.Context(typer.main.get_command(app))) or ""


def _metrics():
    yield "# Metrics"
    yield (
        "Each process serves its own at `/metrics`, with Python's usual `process_` metrics. No "
        "label holds a user, a key or a prompt. The [runbook](../runbook.md) has the alerts."
    )
    rows = sorted(_families())
    for title, prefixes in _OWNERS.items():
        own = [[f"`{name}`", *rest] for name, *rest in rows if name.startswith(prefixes)]
        yield from (f"## {title}", _table(["Metric", "Type", "Labels", "Meaning"], own))


def _families():
    """prometheus_client has no public way to ask for the labels of a metric without samples."""
    assert enforcement_metrics.TOKENS  # Importing it has registered it.
    sidecar._publish_gauges(SimpleNamespace(open_calls=0), SimpleNamespace(used=0))
    feed = SimpleNamespace(watchers=[], catalog=Catalog(Settings()))
    key_service = Metrics("", SimpleNamespace(verdict_hits=0, verdict_misses=0)).registry
    registered = [*REGISTRY._collector_to_names, *key_service._collector_to_names]
    for collector in (*registered, operator_metrics.FeedCollector(feed)):
        for family in collector.collect():
            labels = getattr(family, "_labelnames", None) or getattr(collector, "_labelnames", ())
            name = family.name + "_total" * (family.type == "counter")
            yield name, family.type, _quoted(labels), family.documentation
