"""Under Kuadrant, every response ends and is charged once, and no call goes uncounted.

The callers are on the free tier, whose limit on `small` does not sort last: Kuadrant's filter
then never releases the last chunk of a response in which it finds no total.
"""

import json

import httpx
import pytest

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.gateway.steps import (
    apply_temporarily,
    build_chat,
    build_model,
    get_backend,
    mint_key,
    wait_for_status,
)
from tests.sandbox.deployment import Caller
from tests.support import objects
from tests.support.scene import Scene
from tests.support.waiting import wait_until

SMALL = Key("llm", "small")
CHAT_PATH = "/v1/chat/completions"
FIRST_CALL_TOKENS = 10


@pytest.fixture
def caller(platform):
    caller = mint_key(platform, "default")
    wait_for_status(lambda: caller.chat("small", FIRST_CALL_TOKENS), 200)
    assert platform.get_spent_tokens(SMALL, caller.username) == FIRST_CALL_TOKENS
    return caller


def get_charge(platform, caller):
    return platform.get_spent_tokens(SMALL, caller.username) - FIRST_CALL_TOKENS


@pytest.mark.parametrize(
    ("body", "headers", "expected_status", "expected_message"),
    [
        ({"model": "small", "messages": []}, {}, 400, "messages: Field required"),
        (build_chat("small"), {"x-simulate-status": "529"}, 529, "A simulated error"),
        (build_chat("small", stream="yes"), {}, 400, "`stream` must be true or false"),
    ],
    ids=["backend-400", "backend-529", "sidecar-400"],
)
def test_error_ends_and_costs_nothing(
    platform, caller, body, headers, expected_status, expected_message
):
    response = caller.request("POST", CHAT_PATH, body, headers)

    assert response.status_code == expected_status
    assert expected_message in response.json()["error"]["message"]
    assert response.headers["content-type"] == "application/json"
    assert get_charge(platform, caller) == 0


def test_connection_failure_ends_and_costs_nothing(platform, caller):
    response = caller.request("POST", CHAT_PATH, build_chat("small"), {"x-simulate-reset": "true"})

    assert response.status_code >= 500
    assert "no response from the model" in response.json()["error"]["message"]
    assert get_charge(platform, caller) == 0


@pytest.mark.parametrize("is_stream", [False, True])
def test_response_without_usage_ends_and_costs_an_estimate(platform, caller, is_stream):
    headers = {"x-simulate-omit-usage": "true", "x-simulate-output-tokens": "40"}

    response = caller.request("POST", CHAT_PATH, build_chat("small", stream=is_stream), headers)

    assert response.status_code == 200
    assert 40 <= get_charge(platform, caller) <= 120


def test_response_that_is_not_json_ends_unchanged_and_costs_an_estimate(platform, caller):
    headers = {"x-simulate-plain-text": "true", "x-simulate-output-tokens": "40"}

    response = caller.request("POST", CHAT_PATH, build_chat("small"), headers)

    assert (response.status_code, response.headers["content-type"]) == (200, "text/plain")
    assert len(response.text.split()) == 40
    assert 40 <= get_charge(platform, caller) <= 120


def test_aborted_stream_costs_an_estimate(platform, caller):
    gate = get_backend(platform).gate()
    headers = {
        "authorization": f"Bearer {caller.credential}",
        "x-simulate-output-tokens": "400",
        "x-simulate-gate": gate.name,
        "x-simulate-gate-after": "50",
    }
    body = build_chat("small", stream=True)

    with httpx.stream("POST", platform.url + CHAT_PATH, json=body, headers=headers) as response:
        events = (line for line in response.iter_lines() if line.startswith("data:"))
        assert all(json.loads(next(events)[5:])["choices"] for _ in range(50))

    assert 50 <= wait_until(lambda: get_charge(platform, caller)) <= 150
    gate.open()


def test_calls_stop_while_limitador_is_down(platform, caller):
    with platform.stop_limitador():
        wait_until(lambda: "Limitador is unavailable" in caller.chat("small").text, timeout=20)

        assert caller.chat("small").status_code == 503
        assert Caller(platform.url).chat("small").status_code == 401
    wait_for_status(lambda: caller.chat("small"), 200)


def test_subscription_past_size_limit_is_not_active(platform):
    """64 matches in each of two rules make a configuration of 1.5 MiB with few subscriptions."""
    service, model_ref, grant, first = build_model("wide")
    scene = Scene(platform.cluster)
    route = objects.route("wide")
    paths = [{"path": {"type": "Exact", "value": f"/llm/wide/{index}"}} for index in range(128)]
    route["spec"]["rules"] = [{"matches": paths[:64]}, {"matches": paths[64:]}]
    extra = [objects.subscription(f"wide-{index}", "wide") for index in range(10)]
    service["metadata"]["annotations"] = {"sandbox.maas.opendatahub.io/paused": "true"}

    with apply_temporarily(platform, service, route, model_ref, grant, first):
        scene.reaches(first, "Active")
        with apply_temporarily(platform, *extra):
            scene.reaches(extra[-1], "Degraded", "--enforcement builtin")

            policy = platform.cluster.get(kinds.KUADRANT_LIMIT, "llm/maas-trlp-wide")
            assert policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
            assert scene.live(first)["status"]["phase"] == "Active"
