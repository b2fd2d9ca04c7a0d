"""The sidecar's server inside the test's own event loop, on a catalog that the test can edit."""

import json
from contextlib import AsyncExitStack
from functools import partial

from maas_operator.dataplane import plugins
from maas_operator.dataplane.extproc import grpc
from maas_operator.dataplane.extproc.buffers import Buffers
from maas_operator.dataplane.extproc.google_tokens import GoogleTokens
from maas_operator.dataplane.extproc.session import PROCESS, Session
from maas_operator.dataplane.extproc.stage import Stage
from maas_operator.dataplane.pipeline import config
from maas_operator.dataplane.pipeline.pipeline import Named, Pipeline
from maas_operator.sandbox.process import LOOPBACK, free_port
from tests.sidecar.peer import Peer, open_channel


def chat(model=None, **fields):
    named = {} if model is None else {"model": model}
    return json.dumps(named | {"messages": [{"role": "user", "content": "hi"}]} | fields).encode()


def pipeline_of(text, catalog):
    host = plugins.Host(catalog, set(), GoogleTokens().get)
    return config.build(config.parse(text), plugins.factories(host))


def server_of(stage):
    server = grpc.Server({PROCESS: partial(Session, stage)}, stage.buffers.total)
    stage.buffers.unsent = server.unsent
    return server


class Running:
    def __init__(self, stage, server, port, channel):
        self.stage, self.server, self.port, self.channel = stage, server, port, channel

    def peer(self, mode="full-duplex"):
        return Peer(self.channel, mode)

    async def request(self, path, *chunks, headers=None):
        peer = self.peer()
        message = await peer.request(path, *chunks, headers=headers)
        peer.call.cancel()
        return message


class Stages(AsyncExitStack):
    def __init__(self, catalog):
        super().__init__()
        self.catalog = catalog

    async def shipped(self, name, **limits):
        return await self.configured(config.shipped(name), **limits)

    async def configured(self, text, **limits):
        return await self._start(pipeline_of(text, self.catalog), **limits)

    async def of(self, *instances, **limits):
        named = [Named("test", "test", plugin) for plugin in instances]
        return await self._start(Pipeline(named, named), **limits)

    async def _start(self, pipeline, per_body=32 << 20, total=64 << 20):
        stage = Stage(pipeline, Buffers(per_body, total))
        server, port = server_of(stage), free_port()
        await server.listen(LOOPBACK, port)
        self.callback(server.close)
        return Running(stage, server, port, self.enter_context(open_channel(port)))


class Gateway:
    """Both stages in a row."""

    def __init__(self, pre, post):
        self.pre, self.post = pre, post

    async def request(self, path, *chunks, headers=None):
        routed = await self.pre.request(path, *chunks, headers=headers)
        if routed.status:
            return routed
        body = [routed.body] if chunks else []
        return await self.post.request(routed.headers[":path"], *body, headers=routed.headers)
