"""A way to a real API server on which things go wrong on request."""

import asyncio
import ssl
import threading

import aiohttp
from aiohttp import web

from maas_operator.sandbox.process import LOOPBACK, free_port

_PASSED_HEADERS = ("Authorization", "Content-Type", "Accept", "User-Agent")


class FaultyProxy:
    """While `refuse(request)` gives a status, requests get it. `mute()` silences open watches."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._port = free_port()
        self._loop = asyncio.new_event_loop()
        self._watches, self._muted = set(), set()
        self.refuse = lambda request: None
        self.refused = 0

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._run(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig_for(self, namespace, name):
        token, server = self._cluster.token_for(namespace, name), f"http://{LOOPBACK}:{self._port}"
        return self._cluster.write_kubeconfig(f"proxy-{self._port}", token, namespace, server)

    def mute(self):
        self._muted = set(self._watches)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        tls = ssl.create_default_context(cafile=self._cluster.ca_file)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0))
        server = web.Server(self._forward, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port).start()

    async def _forward(self, request):
        if status := self.refuse(request):
            self.refused += 1
            reply = {"kind": "Status", "code": status, "message": "refused by the test"}
            return web.json_response(reply, status=status, headers={"Retry-After": "1"})
        try:
            async with self._session.request(
                request.method,
                self._cluster.server + request.raw_path,
                data=await request.read() or None,
                headers={n: request.headers[n] for n in _PASSED_HEADERS if n in request.headers},
            ) as upstream:
                return await self._relay(request, upstream)
        except aiohttp.ClientError:
            if request.transport:
                request.transport.abort()
            return web.Response(status=502)

    async def _relay(self, request, upstream):
        response = web.StreamResponse(status=upstream.status)
        response.content_type = upstream.content_type
        await response.prepare(request)
        stream = object()
        if "watch" in request.query:
            self._watches.add(stream)
        try:
            async for chunk in upstream.content.iter_any():
                if stream not in self._muted:
                    await response.write(chunk)
            if stream in self._muted:
                await asyncio.Future()
        finally:
            self._watches.discard(stream)
        return response
