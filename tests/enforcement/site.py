"""A gateway under built-in enforcement, and its users."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from valkey import Valkey

from maas_operator.dataplane.dialects.apis import Api
from tests.support.key_service import bearer
from tests.support.objects import HOME
from tests.support.sidecars import Sidecar

TOKENS = "gen_ai_client_token_usage"
_USUAL_HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}


def enforcing_sidecar(name, directory, kubeconfig, key_service, valkey, *flags):
    env = {
        "VALKEY_URL": valkey.url,
        "KEY_SERVICE_URL": key_service.url,
        "KEY_SERVICE_CA_FILE": str(key_service.ca_file),
    }
    flags = ("--enforcement=builtin", "--metrics-endpoint-auth=false", *flags)
    return Sidecar(name, directory, kubeconfig, *flags, env=env)


def request_for(api, model="small", prompt="hi"):
    """The simulated model answers "hi", one token, with three."""
    turns = {"messages": [{"role": "user", "content": prompt}]}
    return {"model": model} | {
        Api.CHAT: turns,
        Api.MESSAGES: turns | {"max_tokens": 1000},
        Api.COMPLETIONS: {"prompt": prompt},
        Api.EMBEDDINGS: {"input": prompt},
        Api.RESPONSES: {"input": prompt},
    }[api]


@dataclass
class Site:
    cluster: Any
    keys: Any
    valkey: Any
    model: Any
    anthropic: Any
    sidecars: list
    urls: list
    """One listener of the one Envoy for each replica."""

    def tokens(self, kind=None, **labels):
        kinds = [kind] if kind else ["input", "output"]
        return sum(self._sum(f"{TOKENS}_sum", gen_ai_token_type=one, **labels) for one in kinds)

    def charged_calls(self):
        return self._sum(f"{TOKENS}_count", gen_ai_token_type="input")

    def refusals(self, model, subscription, reason):
        labels = {"model": model, "subscription": subscription, "reason": reason}
        return self._sum("maas_refusals_total", **labels)

    def _sum(self, name, **labels):
        return sum(
            sample.value
            for sidecar in self.sidecars
            for family in text_string_to_metric_families(sidecar.get("/metrics").data.decode())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


class Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes


@dataclass
class User:
    site: Site
    session: aiohttp.ClientSession
    account: str
    token: str
    subscription: str
    key: str
    key_id: str

    @property
    def name(self):
        return f"system:serviceaccount:users:{self.account}"

    def request(self, api=Api.CHAT, *, model="small", prompt="hi", script=None, **fields):
        """`method`, `path`, `headers` and `replica` say how; other fields join the body."""
        method = fields.pop("method", "POST")
        url = self.site.urls[fields.pop("replica", 0)] + fields.pop(
            "path", f"/llm/{model}/v1/{api}"
        )
        headers = fields.pop("headers", bearer(self.key)) | _USUAL_HEADERS
        headers |= {f"x-simulate-{name}": str(value) for name, value in (script or {}).items()}
        body = json.dumps(request_for(api, model, prompt) | fields) if method == "POST" else None
        return self.session.request(method, url, data=body, headers=headers)

    async def send(self, api=Api.CHAT, **request):
        async with self.request(api, **request) as response:
            return Answer(response.status, response.headers, await response.read())

    async def call(self, api=Api.CHAT, **request):
        answer = await self.send(api, **request)
        assert answer.status == 200, answer.body
        return answer

    @asynccontextmanager
    async def stalled(self, after, script=None, **request):
        """A stream that stops after so many tokens, and the gate that lets it go on."""
        gate = self.site.model.gate()
        script = {"gate": gate.name, "gate-after": after} | (script or {})
        try:
            async with self.request(stream=True, script=script, **request) as response:
                assert response.status == 200
                yield response, gate
        finally:
            gate.open()

    def spent(self, model="small", seconds=3600):
        with Valkey.from_url(self.site.valkey.url) as client:
            return int(client.get(f"maas:spent:{self._counters(model)}:{seconds}") or 0)

    def held(self, model="small"):
        with Valkey.from_url(self.site.valkey.url) as client:
            return -(client.zscore(f"maas:held:{self._counters(model)}", "sum") or 0)

    def _counters(self, model):
        return f"{HOME}:{HOME}/{self.subscription}@llm/{model}:{self.name}"
