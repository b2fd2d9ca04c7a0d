"""Putting models on a running sandbox, and calling them."""

import httpx

from maas_operator.resources import labels
from maas_operator.resources.kinds import EXTERNAL_MODEL, EXTERNAL_PROVIDER, SECRET
from maas_operator.sandbox.simulators import OPENAI, PROVIDER_KEYS
from tests.support import objects

BACKENDS = ["large", "claude", "gpt"]
"""The simulated model server, an Anthropic provider and an OpenAI provider."""


def openai_model(name):
    key = objects.model_key(name)
    provider = {
        "provider": "openai",
        "endpoint": OPENAI,
        "auth": {"type": "apikey", "secretRef": {"name": key.name}},
    }
    ref = {
        "ref": {"name": key.name},
        "targetModel": "gpt-simulated",
        "apiFormat": "openai-chat",
        "path": "/v1/chat/completions",
    }
    readable = {"labels": {labels.SIDECAR_READS: "true"}}
    return [
        SECRET.new(key, readable, stringData={"api-key": PROVIDER_KEYS[OPENAI]}),
        EXTERNAL_PROVIDER.new(key, spec=provider),
        EXTERNAL_MODEL.new(key, spec={"externalProviderRefs": [ref]}),
        objects.model_ref(name, kind="ExternalModel"),
    ]


class Caller:
    """Whoever holds a credential, at one gateway."""

    def __init__(self, url, credential=None):
        self.url, self.credential = url, credential

    def request(self, method, path, body=None, headers=()):
        signed = {"authorization": f"Bearer {self.credential}"} if self.credential else {}
        headers = signed | dict(headers)
        return _HTTP.request(method, self.url + path, json=body, headers=headers)

    def mint(self):
        """A caller with a new API key of this one's."""
        reply = self.request("POST", "/v1/api-keys", {"name": "test"})
        assert reply.status_code == 201, reply.text
        keyed = Caller(self.url, reply.json()["key"])
        keyed.key_id = reply.json()["id"]
        return keyed

    def chat(self, model, tokens=2):
        """A call that costs `tokens`."""
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
        cost = {"x-simulate-input-tokens": str(tokens - 1), "x-simulate-output-tokens": "1"}
        return self.request("POST", "/v1/chat/completions", body, cost)

    def models(self):
        return sorted(model["id"] for model in self.request("GET", "/v1/models").json()["data"])


_HTTP = httpx.Client(timeout=60, limits=httpx.Limits(max_keepalive_connections=0))
