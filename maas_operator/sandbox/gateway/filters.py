"""A Gateway's HTTP filter chain, and the patches of Istio's EnvoyFilters applied to it."""

from collections.abc import Iterable
from typing import Any

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import ENVOY_FILTER, WASM_PLUGIN, AnyKind
from maas_operator.sandbox.envoy import ROUTER_FILTER
from maas_operator.sandbox.errors import skipping_malformed
from maas_operator.sandbox.gateway.picker import PICKER_FILTER
from maas_operator.sandbox.gateway.registry import ROOT_NAMESPACE, is_in_revision
from maas_operator.sandbox.gateway.workloads import Workload
from maas_operator.sandbox.kuadrant.objects import WASM_TYPE
from maas_operator.sandbox.kuadrant.shim_filters import build_shim_filters

_CONNECTION_MANAGER = "envoy.filters.network.http_connection_manager"
_REFERENCED_SERVICES = "envoyfilter.istio.io/referenced-services"
_SHIM_SOURCE = "shim_source"
"""Replaces a wasm-shim filter's `typed_config`: the kind and key of the object that holds it."""


def list_envoy_filters(catalog: Catalog, workload: Workload) -> list[Object]:
    """Return those that apply, in Istio's order: priority, root namespace first, age, name."""
    return sorted(
        _list_attached(catalog, ENVOY_FILTER, workload),
        key=lambda raw: (
            raw["spec"].get("priority", 0),
            raw["metadata"]["namespace"] != ROOT_NAMESPACE,
            raw["metadata"]["creationTimestamp"],
            "{name}.{namespace}".format_map(raw["metadata"]),
        ),
    )


def list_patches(envoy_filters: Iterable[Object]) -> list[Object]:
    """Like Istio, skip an entry that has no `patch` or is for sidecars."""
    return [
        patch
        for raw in envoy_filters
        for patch in raw["spec"].get("configPatches", [])
        if "patch" in patch and _dig(patch, "match", "context") in (None, "ANY", "GATEWAY")
    ]


def list_referenced_hosts(envoy_filters: Iterable[Object]) -> set[str]:
    annotations = (raw["metadata"].get("annotations", {}) for raw in envoy_filters)
    references = ",".join(each.get(_REFERENCED_SERVICES, "") for each in annotations)
    return {reference.rpartition("/")[2] for reference in references.split(",")}


def build_http_filters(
    catalog: Catalog, workload: Workload, patches: list[Object], has_picker: bool
) -> list[Object]:
    """Return the whole filter chain, with the fake wasm-shim in the real one's position."""
    chain: list[Object] = [
        {
            "name": "extensions.istio.io/trafficextension/"
            "{namespace}.{name}~istio-translated-wasmplugin".format_map(plugin["metadata"]),
            _SHIM_SOURCE: (WASM_PLUGIN.name, Key.of(plugin)),
        }
        for plugin in _list_attached(catalog, WASM_PLUGIN, workload)
        if "actionSets" in plugin["spec"].get("pluginConfig", {})
    ]
    chain += [PICKER_FILTER, ROUTER_FILTER] if has_picker else [ROUTER_FILTER]
    filter_patches = _select_listener_patches("HTTP_FILTER", patches)
    for patch in sorted(filter_patches, key=lambda patch: patch["patch"]["operation"] == "MERGE"):
        anchor = _dig(patch, "match", "listener", "filterChain", "filter", "subFilter", "name")
        chain = _apply_filter_patch(chain, anchor, patch["patch"])
    return [
        http_filter
        for entry in chain
        for http_filter in (
            build_shim_filters(entry["name"], *entry[_SHIM_SOURCE])
            if _SHIM_SOURCE in entry
            else [entry]
        )
    ]


def patch_connection_manager(manager: Object, patches: list[Object]) -> Object:
    for patch in _select_listener_patches("NETWORK_FILTER", patches):
        if patch["patch"]["operation"] == "MERGE":
            manager = _merged(manager, patch["patch"]["value"].get("typed_config", {}))
    return manager


def patched_route(route: Object, patches: Iterable[Object]) -> Object:
    for patch in _applying_to("HTTP_ROUTE", patches):
        name = _dig(patch, "match", "routeConfiguration", "vhost", "route", "name")
        if patch["patch"]["operation"] == "MERGE" and name in (None, route["name"]):
            route = _merged(route, patch["patch"]["value"])
    return route


def hide_unreferenced_clusters(value: Any, hosts: set[str]) -> Any:
    """Return the filter configuration `value`, with no working cluster outside `hosts`."""
    if isinstance(value, dict):
        return {key: hide_unreferenced_clusters(child, hosts) for key, child in value.items()}
    if isinstance(value, list):
        return [hide_unreferenced_clusters(child, hosts) for child in value]
    is_cluster = isinstance(value, str) and value.startswith("outbound|")
    return f"{value}|invisible" if is_cluster and value.split("|")[-1] not in hosts else value


def _list_attached(catalog: Catalog, kind: AnyKind, workload: Workload) -> list[Object]:
    attached = []
    for key in catalog.keys(kind):
        with skipping_malformed(f"{kind} {key}"):
            raw = _load_policy(catalog, kind, key)
            if raw and is_in_revision(raw) and workload.is_selected_by(raw):
                attached.append(raw)
    return attached


@derived
def _load_policy(catalog: Catalog, kind: AnyKind, key: Key) -> Object | None:
    """Return the object without the wasm-shim's configuration, so that edits keep the listener."""
    raw = catalog.live(kind, key)
    if raw is None or "spec" not in raw:
        return None
    for patch in raw["spec"].get("configPatches", []):
        value = _dig(patch, "patch", "value") or {}
        if _dig(value, "typed_config", "type_url") == WASM_TYPE:
            patch["patch"]["value"] = {"name": value["name"], _SHIM_SOURCE: (kind.name, key)}
    return raw


def _select_listener_patches(part: str, patches: list[Object]) -> list[Object]:
    return [
        patch
        for patch in _applying_to(part, patches)
        if _dig(patch, "match", "listener", "filterChain", "filter", "name")
        in (None, _CONNECTION_MANAGER)
    ]


def _apply_filter_patch(chain: list[Object], anchor: str | None, patch: Object) -> list[Object]:
    """Like Istio, silently skip a patch whose `anchor` is not in `chain`."""
    operation, value = patch["operation"], patch.get("value", {})
    names = [entry["name"] for entry in chain]
    if operation == "INSERT_FIRST" or (operation == "INSERT_BEFORE" and not anchor):
        return [value, *chain]
    if operation == "ADD" or (operation == "INSERT_AFTER" and not anchor):
        return [*chain, value]
    if operation == "MERGE":
        return [_merged(each, value) if anchor in (None, each["name"]) else each for each in chain]
    if anchor not in names:
        return chain
    if operation == "REMOVE":
        return [entry for entry in chain if entry["name"] != anchor]
    index = names.index(anchor)
    replacements = {
        "INSERT_BEFORE": [value, chain[index]],
        "INSERT_AFTER": [chain[index], value],
        "REPLACE": [value],
    }
    return [*chain[:index], *replacements[operation], *chain[index + 1 :]]


def _applying_to(part: str, patches: Iterable[Object]) -> list[Object]:
    return [patch for patch in patches if patch.get("applyTo") == part]


def _dig(value: Object, *path: str) -> Any:
    for field in path[:-1]:
        value = value.get(field, {})
    return value.get(path[-1])


def _merged(base: Object, change: Object) -> Object:
    """Protobuf's merge: messages join, lists grow, and a map's entries are replaced."""
    merged = dict(base)
    for field, value in change.items():
        if field == "typed_per_filter_config":
            merged[field] = base.get(field, {}) | value
        elif isinstance(value, dict):
            merged[field] = _merged(base.get(field, {}), value)
        else:
            merged[field] = [*base.get(field, []), *value] if isinstance(value, list) else value
    return merged
