"""What the sidecar starts under `--behind-kuadrant`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from maas_operator.dataplane.extproc.kuadrant.accounting import KuadrantAccounting
from maas_operator.dataplane.extproc.kuadrant.guard import AuthorizationGuard
from maas_operator.dataplane.extproc.kuadrant.limitador import connect_limitador
from maas_operator.dataplane.models import ROUTING_KINDS
from maas_operator.dataplane.pipeline.pipeline import Named
from maas_operator.dataplane.plugins import Host


@asynccontextmanager
async def create_kuadrant_plugins(host: Host, limitador_url: str) -> AsyncIterator[list[Named]]:
    """Yield the plugins that follow the configured ones, so that no configuration omits them."""
    host.watched.update(ROUTING_KINDS)
    async with connect_limitador(limitador_url) if limitador_url else nullcontext() as limitador:
        plugins = {
            "authorization-guard": AuthorizationGuard(host.catalog),
            "kuadrant-accounting": KuadrantAccounting(host.catalog, limitador),
        }
        yield [Named(name, name, plugin) for name, plugin in plugins.items()]
