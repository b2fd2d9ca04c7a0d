"""The simulated model server and providers, each on a port of its own."""

import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web

from maas_operator.kube import certificates
from maas_operator.sandbox.backends import anthropic, model
from maas_operator.sandbox.process import LOOPBACK, free_port

MODEL = "model"
ANTHROPIC = "anthropic.sandbox.test"
OPENAI = "openai.sandbox.test"
PROVIDER_KEYS = {ANTHROPIC: "simulated-anthropic-key", OPENAI: "simulated-openai-key"}


class Simulators:
    def __init__(self, directory: Path, authority: certificates.KeyPair) -> None:
        self.ports = {name: free_port() for name in (MODEL, *PROVIDER_KEYS)}
        """Plain HTTP."""
        self.hosts = {host: free_port() for host in PROVIDER_KEYS}
        """The providers again, with TLS."""
        certificates.issue(authority, [*PROVIDER_KEYS, LOOPBACK]).write(directory)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(
            directory / certificates.CERTIFICATE_FILE, directory / certificates.KEY_FILE
        )

    def url(self, name: str) -> str:
        """Where a simulator tells what it has served."""
        return f"http://{LOOPBACK}:{self.ports[name]}/simulator"

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        applications = {
            MODEL: model.application(),
            ANTHROPIC: anthropic.application(PROVIDER_KEYS[ANTHROPIC]),
            OPENAI: model.application(PROVIDER_KEYS[OPENAI]),
        }
        async with AsyncExitStack() as stack:
            for name, application in applications.items():
                runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, LOOPBACK, self.ports[name]).start()
                if port := self.hosts.get(name):
                    await web.TCPSite(runner, LOOPBACK, port, ssl_context=self._tls).start()
            yield
