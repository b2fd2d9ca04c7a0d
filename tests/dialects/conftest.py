"""The simulated backends, and the thinnest gateway that can put the dialects in front of them."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from maas_operator.dataplane.dialects import providers
from maas_operator.dataplane.dialects.apis import api_of
from maas_operator.dataplane.dialects.errors import Untranslatable, error_body
from maas_operator.dataplane.dialects.replies import open_reply
from maas_operator.sandbox.simulators import ANTHROPIC, OPENAI, PROVIDER_KEYS
from tests.support.simulators import backends, in_thread

VERTEX_PATH = "/v1/projects/p/locations/l/publishers/anthropic/models/claude:rawPredict"
CONFIG = {"anthropicVersion": "vertex-2023-10-16"}


@dataclass
class Gateway:
    """Serves /<apiFormat>/v1/..., and /internal/v1/... for a model that speaks every API."""

    backends: dict
    url: str = ""
    replies: list = field(default_factory=list)
    sent: bytes = b""
    """The last response's body, as Kuadrant would see it."""

    def openai(self, api_format):
        return openai.OpenAI(base_url=f"{self.url}/{api_format}/v1", api_key="k", max_retries=0)

    def anthropic(self, api_format):
        return anthropic.Anthropic(base_url=f"{self.url}/{api_format}", api_key="k", max_retries=0)

    async def forward(self, request):
        api_format, client = request.match_info["format"], api_of(request.path)
        body, path = await request.read(), f"/v1/{client}"
        headers = {k: v for k, v in request.headers.items() if k.startswith(("x-sim", "anthropic"))}
        upstream, host = client, OPENAI
        if api_format != "internal":
            host, path = {
                "openai-chat": (OPENAI, "/v1/chat/completions"),
                "messages": (ANTHROPIC, "/v1/messages"),
                "vertex-messages": (ANTHROPIC, VERTEX_PATH),
            }[api_format]
            try:
                adapted = providers.adapt(client, api_format, body, path, CONFIG)
            except Untranslatable as error:
                refusal = error_body(client, error.status, str(error), param=error.field)
                return web.json_response(body=refusal, status=error.status)
            upstream, body, path = adapted.api, adapted.body or body, adapted.path
            headers |= adapted.set_headers
        headers["authorization"] = f"Bearer {PROVIDER_KEYS[host]}"
        url = self.backends[host].url + path
        async with aiohttp.request("POST", url, data=body, headers=headers) as answer:
            kind = answer.content_type
            reply = open_reply(
                client, upstream, answer.status, kind, prompt_tokens=1000, for_kuadrant=True
            )
            self.replies.append(reply)
            chunks = [reply.feed(chunk) async for chunk in answer.content.iter_any()]
        self.sent = b"".join(chunks) + reply.finish()
        return web.Response(body=self.sent, status=reply.status, content_type=kind)


@asynccontextmanager
async def serving(gateway):
    app = web.Application()
    app.router.add_post("/{format}/{rest:.*}", gateway.forward)
    async with TestServer(app) as server:
        gateway.url = str(server.make_url(""))
        yield gateway


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with (
        backends(tmp_path_factory.mktemp("backends")) as served,
        in_thread(serving(Gateway(served))) as gateway,
    ):
        yield gateway
