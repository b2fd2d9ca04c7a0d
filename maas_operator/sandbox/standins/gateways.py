"""The gateway controller: Gateways and the HTTPRoutes on them get their statuses."""

from functools import partial
from typing import Protocol

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GATEWAY, GATEWAY_CLASS, HTTP_ROUTE, NAMESPACE, SERVICE
from maas_operator.sandbox.gateway.attachment import (
    ISTIO_CONTROLLER_NAME,
    attachment,
    get_istio_gateway,
    unresolved_backend,
)
from maas_operator.sandbox.gateway.registry import is_in_revision
from maas_operator.sandbox.gateway.spec import parent_gateway
from maas_operator.sandbox.kinds import REFERENCE_GRANT
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.standins.writes import (
    BatchController,
    StandIn,
    Write,
    condition,
    set_status,
)

URL = "sandbox.maas.opendatahub.io/url"
"""Where the sandbox serves a Gateway."""

_CLASS_NAMES = ("istio", "sandbox")
_DONE = "Set by the sandbox's gateway controller."


class Proxy(Protocol):
    """What carries the traffic. A status never promises more than it has loaded."""

    def port_of(self, gateway: Key) -> int | None: ...

    def has_loaded(self, route: Object) -> bool: ...


class _GatewayClassCreator:
    reads = (GATEWAY_CLASS,)

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def plan_writes(self) -> list[Write]:
        spec = {"controllerName": ISTIO_CONTROLLER_NAME}
        keys = [Key("", name) for name in _CLASS_NAMES]
        return [
            Write("create", GATEWAY_CLASS.new(key, spec=spec))
            for key in keys
            if not self._catalog.version(GATEWAY_CLASS, key)
        ]

    def on_writes_attempted(self) -> None:
        pass


def gateway_controller(
    catalog: Catalog, proxy: Proxy | None = None
) -> list[StandIn | BatchController]:
    return [
        _GatewayClassCreator(catalog),
        StandIn(GATEWAY_CLASS, _plan_class_status),
        StandIn(GATEWAY, partial(_decide_gateway, proxy)),
        StandIn(HTTP_ROUTE, partial(_decide_route, proxy), (NAMESPACE, SERVICE, REFERENCE_GRANT)),
    ]


def url_of(gateway: Object) -> str:
    if served := gateway["metadata"].get("annotations", {}).get(URL):
        return str(served)
    listener = gateway["spec"]["listeners"][0]
    scheme = listener["protocol"].lower()
    port = "" if (scheme, listener["port"]) in (("http", 80), ("https", 443)) else listener["port"]
    return f"{scheme}://{listener.get('hostname', LOOPBACK)}:{port}".rstrip(":")


def _plan_class_status(_: Catalog, gateway_class: Object) -> Write | None:
    if gateway_class["spec"]["controllerName"] != ISTIO_CONTROLLER_NAME:
        return None
    generation = gateway_class["metadata"]["generation"]
    accepted = condition("Accepted", True, "Accepted", _DONE, observedGeneration=generation)
    return set_status(gateway_class, {"conditions": [accepted]})


def _decide_gateway(proxy: Proxy | None, catalog: Catalog, gateway: Object) -> Write | None:
    if not (is_in_revision(gateway) and get_istio_gateway(catalog, Key.of(gateway))):
        return None
    if proxy:
        port = proxy.port_of(Key.of(gateway))
        if port is None:
            return None
        url = f"http://{LOOPBACK}:{port}"
        if gateway["metadata"].get("annotations", {}).get(URL) != url:
            return Write("patch", gateway, {"metadata": {"annotations": {URL: url}}})
    generation = gateway["metadata"]["generation"]
    status = {
        "addresses": [{"type": "IPAddress", "value": LOOPBACK}],
        "conditions": [
            condition(name, True, name, _DONE, observedGeneration=generation)
            for name in ("Accepted", "Programmed")
        ],
    }
    return set_status(gateway, status)


def _decide_route(proxy: Proxy | None, catalog: Catalog, route: Object) -> Write | None:
    if not is_in_revision(route) or (proxy and not proxy.has_loaded(route)):
        return None
    generation = route["metadata"]["generation"]
    parents = [
        parent
        for parent in route.get("status", {}).get("parents", [])
        if parent.get("controllerName") != ISTIO_CONTROLLER_NAME
    ]
    for ref in route["spec"].get("parentRefs", []):
        if get_istio_gateway(catalog, parent_gateway(route, ref)) is None:
            continue
        problems = {
            "Accepted": attachment(catalog, route, ref),
            "ResolvedRefs": unresolved_backend(catalog, route),
        }
        conditions = [
            condition(name, not problem, *(problem or (name, _DONE)), observedGeneration=generation)
            for name, problem in problems.items()
        ]
        parents.append(
            {"parentRef": ref, "controllerName": ISTIO_CONTROLLER_NAME, "conditions": conditions}
        )
    return set_status(route, {"parents": parents}) if parents or "status" in route else None
