"""Names the base model of a LoRA adapter in a header, as labelled ConfigMaps declare it."""

from collections.abc import Mapping
from typing import Any

import structlog
import yaml

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.dataplane.plugins import Host
from maas_operator.dataplane.plugins._fields import fits_header, model_name
from maas_operator.resources.kinds import CONFIG_MAP
from maas_operator.resources.neighbours.kubernetes import ConfigMap

BASE_MODEL_HEADER = "x-gateway-base-model-name"

log = structlog.get_logger()


class BaseModelToHeader(Plugin):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def on_headers(self, exchange: Exchange) -> None:
        exchange.headers.remove(BASE_MODEL_HEADER)

    def on_request(self, exchange: Exchange) -> None:
        if name := model_name(exchange).strip():
            exchange.headers.set(BASE_MODEL_HEADER, _bases(self._catalog).get(name, ""))


@derived
def _bases(catalog: Catalog) -> dict[str, str]:
    bases = {"": ""}  # Never empty, so that the catalog keeps it.
    # Of two ConfigMaps that claim an adapter, the older keeps it.
    for config_map in sorted(catalog.all(CONFIG_MAP), key=lambda one: one.seniority, reverse=True):
        bases |= _declared(config_map)
    return bases


def _declared(config_map: ConfigMap) -> dict[str, str]:
    base = config_map.data.get("baseModel", "").strip()
    adapters: Any
    try:
        adapters = yaml.load(config_map.data.get("adapters", ""), yaml.BaseLoader) or []
    except (yaml.YAMLError, RecursionError):
        adapters = None
    listed = isinstance(adapters, list) and all(isinstance(name, str) for name in adapters)
    if not (base and fits_header(base) and listed):
        log.warning(
            "ignoring a ConfigMap: it needs baseModel, and adapters must be a YAML list of names",
            config_map=str(config_map.key),
        )
        return {}
    return {name.strip(): base for name in (base, *adapters)}


def create(parameters: Mapping[str, Any], host: Host) -> Plugin:
    host.watched.add(CONFIG_MAP)
    return BaseModelToHeader(host.catalog)
