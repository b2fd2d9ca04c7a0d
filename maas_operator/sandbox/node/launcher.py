"""`maas-operator` with a stand-in for the cluster's DNS: aiohttp finds Services on loopback."""

import json
import os
import runpy
import socket
from pathlib import Path

import aiohttp
from aiohttp.abc import ResolveResult

SERVICES_VARIABLE = "MAAS_SANDBOX_SERVICES"


class _ServiceResolver(aiohttp.ThreadedResolver):
    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        service = host.removesuffix(".cluster.local")
        if not service.endswith(".svc"):
            return await super().resolve(host, port, family)
        local = _services().get(f"{service}.cluster.local:{port}")
        if local is None:
            raise OSError(socket.EAI_NONAME, f"no Service has the address {host}:{port}")
        found = await super().resolve("127.0.0.1", local, family)
        return [result | {"hostname": host} for result in found]


def _services() -> dict[str, int]:
    return dict(json.loads(Path(os.environ[SERVICES_VARIABLE]).read_bytes()))


if __name__ == "__main__":
    vars(aiohttp.connector)["DefaultResolver"] = _ServiceResolver
    runpy.run_module("maas_operator", run_name="__main__")
