"""The sidecars and the EnvoyFilter of a Kuadrant cluster, around the fake Kuadrant's filter."""

import hashlib
import json

import httpx
import pytest

from maas_operator.sandbox.sandbox import Options, Sandbox
from maas_operator.sandbox.simulators import MODEL
from tests.sandbox import conversations
from tests.sandbox.deployment import BACKENDS, Caller, openai_model
from tests.support import objects
from tests.support.scene import Scene
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), Options(two_stages=True)) as running:
        yield running


@pytest.fixture(scope="module")
def api_key(sandbox):
    """A key that may call every backend."""
    groups, rates = ["system:serviceaccounts:llm"], [(10**9, "1m")]
    subscription = objects.subscription("all", *BACKENDS, groups=groups, rates=rates, priority=20)
    grant = objects.grant("all", *BACKENDS, groups=groups)
    sandbox.cluster.apply_all([*openai_model("gpt"), subscription, grant])
    for manifest in (subscription, grant):
        Scene(sandbox.cluster).reaches(manifest, "Active")
    user = Caller(sandbox.url, sandbox.cluster.token_for("llm", "tester"))
    wait_until(lambda: len(user.models()) == 4)
    caller = user.mint()
    wait_until(lambda: all(caller.chat(model).is_success for model in BACKENDS))
    return caller.credential


@pytest.mark.parametrize("addressing", ["path", "body"])
@pytest.mark.parametrize("model", BACKENDS)
@pytest.mark.parametrize("converse", [conversations.with_openai, conversations.with_anthropic])
def test_an_official_client_talks_to_any_backend(sandbox, api_key, converse, model, addressing):
    converse(sandbox.url + (f"/llm/{model}" if addressing == "path" else ""), api_key, model)


def test_large_chunked_bodies_cross_both_stages_whole(sandbox, api_key):
    assert sandbox.pods("payload-pre-processing")
    simulator = sandbox.surroundings.simulators.url(MODEL)
    httpx.delete(simulator)
    sent = []
    with httpx.Client(base_url=sandbox.url, timeout=60) as client:
        for number in range(1000):
            prompt = f"{number:08x}" * (32_000 + 17 * number)
            call = {"model": "sandbox/large", "messages": [{"role": "user", "content": "hi"}]}
            body, size = json.dumps(call | {"user": prompt}).encode(), 20_000 + 61 * number
            chunks = (body[start : start + size] for start in range(0, len(body), size))
            headers = {"content-type": "application/json", "x-api-key": api_key}
            reply = client.post("/llm/large/v1/chat/completions", content=chunks, headers=headers)
            assert reply.json()["usage"], reply.text
            sent.append(hashlib.sha256(body).hexdigest())

    assert [call["sha256"] for call in httpx.get(f"{simulator}/requests").json()] == sent
