"""KServe: an LLMInferenceService gets the HTTPRoute and the status that KServe 0.20 gives it."""

from collections.abc import Sequence
from functools import partial

from maas_operator.dataplane.catalog import Catalog, Index
from maas_operator.dataplane.models import KSERVE_ROUTE_LABELS
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.kinds import GATEWAY, HTTP_ROUTE, LLM_SERVICE
from maas_operator.resources.neighbours.gateway_api import GATEWAY_API
from maas_operator.sandbox.gateway.attachment import WORKLOAD_SUFFIX
from maas_operator.sandbox.kinds import LLM_SERVICE_CONFIG
from maas_operator.sandbox.standins.gateways import url_of
from maas_operator.sandbox.standins.writes import StandIn, Write, condition, reference, set_status

STOP = "serving.kserve.io/stop"
_MODEL_HEADER = "X-Gateway-Model-Name"
_POOL_PATHS = ("/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages")
_SIMULATED = "Simulated by the sandbox."


def kserve(await_gateway: bool) -> StandIn:
    """With `await_gateway`, a service is Ready only once its route has been accepted."""
    return StandIn(
        LLM_SERVICE, partial(_decide, await_gateway), (HTTP_ROUTE, GATEWAY, LLM_SERVICE_CONFIG)
    )


def route_for(service: Object, default_gateway: Key, members: Sequence[Object] = ()) -> Object:
    """`members` replace the backend of each rule outside the service's own path prefix."""
    key = Key.of(service)
    published = _published_name(service)
    pool = _build_pool_ref(key.name)
    workload = {"group": "", "kind": "Service", "name": key.name + WORKLOAD_SUFFIX}
    header_matches = [
        {
            "headers": [
                {"type": "Exact", "name": _MODEL_HEADER, "value": _qualify_name(service, name)}
            ]
        }
        for name in _list_model_names(service)
    ]
    prefixes = (f"/{key}", f"/{published}")
    exact = [
        _path("Exact", path + end) | named
        for named in header_matches
        for path in _POOL_PATHS
        for end in ("", "/")
    ]
    rules = [
        *(_stripping(pool, prefix, path) for prefix in prefixes for path in _POOL_PATHS),
        _rule(pool, exact),
        *(_stripping(workload, prefix, "") for prefix in prefixes),
        _rule(workload, [_path("PathPrefix", "/") | named for named in header_matches]),
    ]
    weighted_backends = [
        member["backendRef"] | {"weight": 0 if member.get("stopped") else member["weight"]}
        for member in members
    ]
    for rule in rules:
        if members and not f"{rule['matches'][0]['path']['value']}/".startswith(f"/{key}/"):
            rule["backendRefs"] = weighted_backends
    parents = [
        {"group": GATEWAY_API, "kind": "Gateway", **gateway._asdict()}
        for gateway in _gateways(service, default_gateway)
    ]
    owner = {"apiVersion": service["apiVersion"], "kind": service["kind"], "name": key.name}
    metadata = {
        "labels": KSERVE_ROUTE_LABELS | {labels.NAME: key.name},
        "ownerReferences": [owner | {"uid": service["metadata"]["uid"], "controller": True}],
    }
    return HTTP_ROUTE.new(_route_key(key), metadata, spec={"parentRefs": parents, "rules": rules})


def _decide(await_gateway: bool, catalog: Catalog, service: Object) -> Write | None:
    service = _merge_base_refs(catalog, service)
    route_key = _route_key(Key.of(service))
    route = catalog.live(HTTP_ROUTE, route_key)
    stopped = _is_stopped(service)
    brings_routes = _router(service).get("route", {}).get("http", {}).get("refs")
    if stopped or brings_routes:
        if route:
            return Write("delete", route)
        return _report(catalog, service, "Stopped" if stopped else "")
    wanted = route_for(service, catalog.settings.gateway, _list_group_members(catalog, service))
    if route is None or not _same(route, wanted):
        return Write("apply", wanted)
    gateways = _gateways(service, catalog.settings.gateway)
    if not all(catalog.get(GATEWAY, gateway) for gateway in gateways):
        return _report(catalog, service, "GatewaysNotReady")
    if not await_gateway:
        return _report(catalog, service, "")
    seen = catalog.get(HTTP_ROUTE, route_key)
    verdicts = [seen and seen.verdict(gateway, "Accepted") for gateway in gateways]
    if None in verdicts:
        return None
    accepted = all(verdict and verdict.holds for verdict in verdicts)
    return _report(catalog, service, "" if accepted else "HTTPRoutesNotReady")


def _report(catalog: Catalog, service: Object, fault: str) -> Write | None:
    gateway = catalog.live(GATEWAY, _gateways(service, catalog.settings.gateway)[0])
    base, published = gateway and url_of(gateway), _published_name(service)
    models = [
        {"name": spelling}
        for name in _list_model_names(service)
        for spelling in (_qualify_name(service, name), name)
    ]
    addresses = [
        {"name": name, "url": f"{base}{path}", "models": served}
        for name, path, served in (
            ("gateway-external-model-routing", "/", models[::2]),
            ("gateway-external", f"/{Key.of(service)}", models),
            ("gateway-external", f"/{published}", models),
        )
    ]
    reachable = base and not fault
    members = [] if _is_stopped(service) else _list_group_members(catalog, service)
    status = {
        "router": {"group": {"name": _get_group(service), "members": members}} if members else None,
        "observedGeneration": service["metadata"]["generation"],
        "url": addresses[1]["url"] if reachable else None,
        "addresses": sorted(addresses, key=lambda a: str(a["url"])) if reachable else None,
        "conditions": [
            condition(name, not fault, fault or "Simulated", _SIMULATED)
            for name in ("Ready", "RouterReady", "WorkloadsReady")
        ],
    }
    return set_status(service, status)


def _merge_base_refs(catalog: Catalog, service: Object) -> Object:
    """Apply `spec.baseRefs` to `spec.model`. A base's `name` replaces the service's own."""
    spec = service.get("spec", {})
    inherited: Object = {}
    for ref in spec.get("baseRefs", []):
        base = catalog.live(LLM_SERVICE_CONFIG, reference(ref, service["metadata"]["namespace"]))
        inherited |= (base or {}).get("spec", {}).get("model", {})
    name = {"name": inherited["name"]} if "name" in inherited else {}
    return service | {"spec": spec | {"model": inherited | spec.get("model", {}) | name}}


def _list_group_members(catalog: Catalog, service: Object) -> list[Object]:
    """Return `status.router.group.members`: the service, and its routable or stopped peers."""
    group, own_key = _get_group(service), Key.of(service)
    members = []
    for resource in catalog.find(_SERVICES_BY_NAMESPACE, own_key.namespace) if group else ():
        peer = _merge_base_refs(catalog, catalog.live(LLM_SERVICE, resource.key) or {})
        is_routable = any(
            entry["type"] == "WorkloadsReady" and entry["status"] == "True"
            for entry in peer.get("status", {}).get("conditions", [])
        )
        if (
            _get_group(peer) == group
            and set(_list_model_names(peer)) == set(_list_model_names(service))
            and (resource.key == own_key or is_routable or _is_stopped(peer))
        ):
            member = {
                "name": resource.key.name,
                "weight": _router(peer)["route"].get("weight", 0),
                "backendRef": _build_pool_ref(resource.key.name) | {"port": 8000},
            }
            members.append(member | ({"stopped": True} if _is_stopped(peer) else {}))
    return members


def _list_namespace_terms(service: Resource) -> list[str]:
    return [] if service.terminating else [service.metadata.namespace]


_SERVICES_BY_NAMESPACE = Index(LLM_SERVICE, _list_namespace_terms)


def _get_group(service: Object) -> str:
    return str(_router(service).get("route", {}).get("group", ""))


def _is_stopped(service: Object) -> bool:
    return bool(service["metadata"].get("annotations", {}).get(STOP) == "true")


def _build_pool_ref(service_name: str) -> Object:
    name = f"{service_name}-inference-pool"
    return {"group": "inference.networking.k8s.io", "kind": "InferencePool", "name": name}


def _list_model_names(service: Object) -> list[str]:
    """Return the base model's name, then those of its LoRA adapters."""
    adapters = service.get("spec", {}).get("model", {}).get("lora", {}).get("adapters", [])
    return [_model_name(service), *(adapter["name"] for adapter in adapters if "name" in adapter)]


def _qualify_name(service: Object, model_name: str) -> str:
    return f"publishers/{service['metadata']['namespace']}/models/{model_name}"


def _same(route: Object, wanted: Object) -> bool:
    owners = route["metadata"].get("ownerReferences")
    return (route["spec"], owners) == (wanted["spec"], wanted["metadata"]["ownerReferences"])


def _route_key(service: Key) -> Key:
    return Key(service.namespace, labels.shorten(f"{service.name}-kserve-route"))


def _router(service: Object) -> Object:
    return service.get("spec", {}).get("router") or {}


def _gateways(service: Object, default: Key) -> list[Key]:
    refs = _router(service).get("gateway", {}).get("refs", [])
    return [reference(ref, service["metadata"]["namespace"]) for ref in refs] or [default]


def _model_name(service: Object) -> str:
    return str(service.get("spec", {}).get("model", {}).get("name") or service["metadata"]["name"])


def _published_name(service: Object) -> str:
    return _qualify_name(service, _model_name(service))


def _path(style: str, value: str) -> Object:
    return {"path": {"type": style, "value": value}}


def _rule(backend: Object, matches: list[Object]) -> Object:
    return {
        "matches": matches,
        "backendRefs": [backend | {"port": 8000, "weight": 1}],
        "timeouts": {"request": "0s", "backendRequest": "0s"},
    }


def _stripping(backend: Object, prefix: str, path: str) -> Object:
    rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": path or "/"}}
    filters = [{"type": "URLRewrite", "urlRewrite": rewrite}]
    return _rule(backend, [_path("PathPrefix", prefix + path)]) | {"filters": filters}
