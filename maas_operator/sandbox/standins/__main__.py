"""`PORT NAME...`: runs the named stand-ins, and opens the port once they know the cluster."""

import gc
import socket
import sys

import uvloop

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.kube.client import connect
from maas_operator.sandbox.kuadrant.operator import KuadrantOperator
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.standins.deployments import deployments
from maas_operator.sandbox.standins.gateways import gateway_controller
from maas_operator.sandbox.standins.kserve import kserve
from maas_operator.sandbox.standins.kuadrant import kuadrant
from maas_operator.sandbox.standins.runner import USER_AGENT, run_stand_ins
from maas_operator.sandbox.standins.writes import BatchController, StandIn


async def main(port: str, *names: str) -> None:
    catalog = Catalog(Settings())
    known: dict[str, list[StandIn | BatchController]] = {
        "kserve": [kserve(await_gateway="gateway" in names)],
        "gateway": gateway_controller(catalog),
        "kuadrant": kuadrant(KuadrantOperator(catalog)),
        "compact-kuadrant": kuadrant(KuadrantOperator(catalog, is_compact=True)),
        "deployments": [deployments()],
    }
    chosen = [stand_in for name in names for stand_in in known[name]]
    with socket.socket() as ready:
        ready.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ready.bind((LOOPBACK, int(port)))
        async with connect(USER_AGENT) as client:
            await run_stand_ins(client, catalog, chosen, ready.listen)


gc.set_threshold(100_000)  # The cache is plain JSON, which holds no cycles to look for.
uvloop.run(main(*sys.argv[1:]))
