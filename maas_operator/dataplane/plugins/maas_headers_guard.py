"""Keeps the caller's credentials and identity from every backend."""

from collections.abc import Mapping
from typing import Any

from maas_operator.dataplane.external.upstreams import PROVIDER_HEADER
from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.dataplane.plugins import Host


class HeadersGuard(Plugin):
    def __init__(self, also: tuple[str, ...]) -> None:
        self._names = ("authorization", "x-api-key", *also)

    def on_headers(self, exchange: Exchange) -> None:
        exchange.headers.remove_all(self._names, "x-maas-")


def create(parameters: Mapping[str, Any], host: Host) -> Plugin:
    strip_routing = parameters.get("stripRoutingHeaders", False)
    if not isinstance(strip_routing, bool):
        raise ValueError("set parameters.stripRoutingHeaders to true or false.")
    return HeadersGuard((MODEL_HEADER, PROVIDER_HEADER) if strip_routing else ())
