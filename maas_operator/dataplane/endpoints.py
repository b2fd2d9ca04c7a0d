"""The URL at which clients reach a model."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.models import Model
from maas_operator.resources.kinds import GATEWAY, HTTP_ROUTE, LLM_SERVICE, MODEL_REF
from maas_operator.resources.neighbours.gateway_api import Gateway, HTTPRoute, Listener

_DEFAULT_PORTS = {"HTTPS": 443, "HTTP": 80}


def endpoint(catalog: Catalog, model: Model) -> str | Problem:
    ref, route = catalog.get(MODEL_REF, model.key), catalog.get(HTTP_ROUTE, model.route)
    if ref and ref.spec.endpoint_override:
        return ref.spec.endpoint_override
    gateway = catalog.get(GATEWAY, model.tenant.gateway)
    urls = list(_reported(catalog, model, route)) if route else []
    if not urls and gateway and route:
        urls = [origin + model.prefix for origin in _origins(gateway, route)]
    if urls:
        return min(urls, key=lambda url: not url.startswith("https:"))
    if gateway is None:
        return Problem("GatewayNotFound", f"Gateway {model.tenant.gateway} is missing. Create it.")
    return Problem(
        "NoAddress",
        f"Gateway {gateway.key} has no address, and no HTTP or HTTPS listener with a hostname "
        "for this route. Check the Gateway's status, or set spec.endpointOverride.",
    )


def _reported(catalog: Catalog, model: Model, route: HTTPRoute) -> Iterator[str]:
    """KServe's external addresses with the model's own path; it also lists bare hosts."""
    service = None if model.external else catalog.get(LLM_SERVICE, model.backend)
    for address in service.status.addresses if service else ():
        url = urlsplit(address.url)
        host = url.hostname or "*"
        if (
            address.name == "gateway-external"
            and url.path.rstrip("/") == model.prefix
            and "*" not in host
            and any(fnmatchcase(host, allowed) for allowed in route.spec.hostnames or ["*"])
        ):
            yield address.url


def _origins(gateway: Gateway, route: HTTPRoute) -> Iterator[str]:
    for listener in gateway.spec.listeners:
        if listener.protocol in _DEFAULT_PORTS and attaches_to_listener(route, gateway, listener):
            port = "" if listener.port == _DEFAULT_PORTS[listener.protocol] else f":{listener.port}"
            for host in _hosts(gateway, listener, route):
                yield f"{listener.protocol.lower()}://{host}{port}"


def attaches_to_listener(route: HTTPRoute, gateway: Gateway, listener: Listener) -> bool:
    return any(
        parent.gateway(route.metadata.namespace) == gateway.key
        and parent.section_name in ("", listener.name)
        and parent.port in (None, listener.port)
        for parent in route.spec.parent_refs
    )


def _hosts(gateway: Gateway, listener: Listener, route: HTTPRoute) -> list[str]:
    """Names that both the listener and the route accept; addresses only if both accept any."""
    if not listener.hostname and not route.spec.hostnames:
        addresses = sorted(gateway.status.addresses, key=lambda one: one.type != "Hostname")
        return [f"[{one.value}]" if ":" in one.value else one.value for one in addresses]
    return [
        host
        for host in filter(None, (*route.spec.hostnames, listener.hostname))
        if "*" not in host
        and fnmatchcase(host, listener.hostname or "*")
        and any(fnmatchcase(host, allowed) for allowed in route.spec.hostnames or ["*"])
    ]
