"""Our CustomResourceDefinitions, generated from the models."""

from typing import cast

from maas_operator.resources.base import Column, CustomResource, Object
from maas_operator.resources.kinds import AnyKind, our_kinds

_COPIED = {
    "enum",
    "format",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "pattern",
    "required",
    "type",
    "x-kubernetes-validations",
}


def definitions() -> list[Object]:
    return [_definition(kind) for kind in our_kinds()]


def _definition(kind: AnyKind) -> Object:
    model = cast(type[CustomResource], kind.model)
    names: Object = {
        "kind": kind.name,
        "listKind": f"{kind.name}List",
        "plural": kind.plural,
        "singular": kind.name.lower(),
        "categories": ["maas"],
    }
    if model.short_names:
        names["shortNames"] = list(model.short_names)
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [_column(column) for column in model.columns],
        "schema": {"openAPIV3Schema": _root_schema(model)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name},
        "spec": {
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version],
        },
    }


def _column(column: Column) -> Object:
    wide = {"priority": 1} if column.wide else {}
    return {"name": column.name, "type": column.type, "jsonPath": column.path, **wide}


def _root_schema(model: type[CustomResource]) -> Object:
    source = model.model_json_schema()
    schema = _structural(source, source["$defs"])
    schema["properties"] = {
        "apiVersion": {"type": "string", "description": "The group and version of this kind."},
        "kind": {"type": "string", "description": "The name of this kind."},
        **schema["properties"],
        "metadata": {"type": "object"},
    }
    schema["required"].remove("metadata")
    if not schema["required"]:
        del schema["required"]
    if model.rules:
        schema["x-kubernetes-validations"] = [rule.schema() for rule in model.rules]
    return schema


def _structural(node: Object, shared: Object) -> Object:
    """JSON Schema as Kubernetes takes it: no references, no null, one type a node."""
    if "anyOf" in node:
        node = node.pop("anyOf")[0] | node
    if "$ref" in node:
        node = shared[node["$ref"].rpartition("/")[2]] | node
    schema = {"description": " ".join(node["description"].split())} if "description" in node else {}
    result: Object = schema | {name: node[name] for name in sorted(_COPIED & node.keys())}
    if node.get("default") not in (None, "") and node["type"] not in ("object", "array"):
        result["default"] = node["default"]
    for part in ("items", "additionalProperties"):
        if part in node:
            result[part] = _structural(dict(node[part]), shared)
    if "properties" in node:
        fields = node["properties"].items()
        result["properties"] = {name: _structural(dict(field), shared) for name, field in fields}
    return result
