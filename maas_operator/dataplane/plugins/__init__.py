"""One module a plugin type: `my_plugin.py` with `create(parameters, host)` is `my-plugin`."""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.pipeline.plugin import Factory, Plugin
from maas_operator.resources.kinds import AnyKind


@dataclass(frozen=True)
class Host:
    """What the server lends to plugins."""

    catalog: Catalog
    watched: set[AnyKind]
    """The kinds that the catalog will hold. A plugin adds those it reads when it is created."""
    google_token: Callable[[str], str | Awaitable[str]]
    """The access token of a service account, given its JSON key. Awaitable unless cached."""
    list_caller_models: Callable[[Mapping[str, str]], Awaitable[frozenset[str]]] | None = None
    """From request headers to the models that their credential may call, as `namespace/name`.

    A hint for routing, never an authorization. None without `--key-service-url`.
    """


def factories(host: Host) -> dict[str, Factory]:
    return {
        module.name.replace("_", "-"): partial(_create, module.name, host)
        for module in pkgutil.iter_modules(__path__)
        if not module.name.startswith("_")
    }


def _create(module: str, host: Host, parameters: Mapping[str, Any]) -> Plugin:
    # Imported only if configured: a stage does not pay in memory for another's libraries.
    plugin: Plugin = importlib.import_module(f"{__name__}.{module}").create(parameters, host)
    return plugin
