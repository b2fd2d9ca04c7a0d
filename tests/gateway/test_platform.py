"""The whole platform in both enforcement modes, and the switch between them."""

import base64
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc
import pytest

from maas_operator.dataplane.extproc.session import PROCESS
from maas_operator.platform import trust
from maas_operator.platform.workloads import service_hosts
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.simulators import ANTHROPIC, MODEL, PROVIDER_KEYS
from tests.gateway.steps import (
    apply_temporarily,
    build_anonymous_policy,
    build_chat,
    build_route,
    call_path,
    get_backend,
    mint_key,
    wait_for_status,
)
from tests.platform.site import ENFORCEMENT, POST, PRE
from tests.sandbox.deployment import Caller
from tests.support.objects import GATEWAY
from tests.support.waiting import wait_until

SIDECARS_BY_MODE = {"kuadrant": {PRE, POST}, "builtin": {ENFORCEMENT}}
SWITCH_TIMEOUT_SECONDS = 180
FREE_TOKEN_LIMIT = 500


def list_sidecars(platform):
    sidecars = set().union(*SIDECARS_BY_MODE.values())
    return {key for key in sidecars if platform.cluster.get(kinds.DEPLOYMENT, key)}


def set_enforcement(platform, mode):
    """Return once only the sidecars of `mode` remain and every sample model answers."""
    if list_sidecars(platform) != SIDECARS_BY_MODE[mode]:
        platform.restart_operator(f"--enforcement={mode}")
        wait_until(
            lambda: list_sidecars(platform) == SIDECARS_BY_MODE[mode], SWITCH_TIMEOUT_SECONDS
        )
    caller = mint_key(platform)
    for model in ("small", "large", "claude"):
        wait_for_status(partial(caller.chat, model), 200)


@pytest.fixture(scope="module", params=SIDECARS_BY_MODE)
def requested_mode(request, platform):
    yield request.param
    if request.param == "builtin":
        set_enforcement(platform, "kuadrant")


@pytest.fixture
def mode(platform, requested_mode):
    set_enforcement(platform, requested_mode)
    return requested_mode


@contextmanager
def send_continuously(*senders):
    """Call each sender in a loop, and yield one `Counter` of status codes for each."""
    stopped = threading.Event()
    counters = [Counter() for _ in senders]

    def run_sender(send, counter):
        while not stopped.wait(0.05):
            counter[send().status_code] += 1

    with ThreadPoolExecutor(len(senders)) as executor:
        results = executor.map(run_sender, senders, counters)
        try:
            yield counters
        finally:
            stopped.set()
        list(results)


def test_minted_key_gets_200_then_429(platform, mode):
    caller = mint_key(platform, "default")

    assert caller.chat("small", tokens=FREE_TOKEN_LIMIT - 100).status_code == 200
    assert caller.chat("small", tokens=100).status_code == 200

    wait_until(lambda: caller.chat("small").status_code == 429, timeout=10)
    assert mint_key(platform, "default").chat("small").status_code == 200


@pytest.mark.parametrize(
    ("credential", "expected_status"), [(None, 401), ("sk-oai-unknown_key", 403)]
)
def test_call_without_valid_key_reaches_no_backend(platform, mode, credential, expected_status):
    backends = [get_backend(platform, name) for name in (MODEL, ANTHROPIC)]
    for backend in backends:
        backend.reset()
    caller = Caller(platform.url, credential)

    responses = [caller.chat("small"), caller.chat("claude")]
    responses.append(call_path(caller, "/llm/large"))

    assert [response.status_code for response in responses] == [expected_status] * 3
    assert [backend.requests() for backend in backends] == [[], []]


def test_call_to_inference_pool_passes_its_endpoint_picker(platform, mode):
    caller = mint_key(platform)
    marker = {"x-scenario": f"pool-{mode}"}

    response = call_path(caller, "/llm/large", marker)

    assert response.status_code == 200, response.text
    picked = [each for each in platform.list_picker_requests() if marker.items() <= each.items()]
    assert len(picked) == 1
    served = get_backend(platform, MODEL).requests()[-1]
    assert served["path"] == "/v1/chat/completions"
    assert marker.items() <= served["headers"].items()


def test_external_provider_gets_its_own_key_over_tls(platform, mode):
    """The sample's port 443 leads to the simulator's TLS listener, which refuses plain HTTP."""
    caller = mint_key(platform)

    response = caller.chat("claude", tokens=7)

    assert response.status_code == 200, response.text
    assert response.json()["usage"]["total_tokens"] == 7
    served = get_backend(platform, ANTHROPIC).requests()[-1]
    assert served["path"] == "/v1/messages"
    assert served["headers"]["x-api-key"] == PROVIDER_KEYS[ANTHROPIC]
    assert caller.credential not in str(served)


def test_filters_apply_when_istio_ignores_selectors(platform, mode):
    caller = mint_key(platform)

    with platform.disable_selector_policies():
        wait_for_status(lambda: caller.chat("claude"), 200)

        assert call_path(Caller(platform.url), "/llm/large").status_code == 401


def test_rule_named_after_key_route_is_rejected(platform, mode):
    route = build_route("borrower", rule_name="opendatahub.maas-api-route.0")
    caller, headers = mint_key(platform), {"x-scenario": f"borrower-{mode}"}

    with apply_temporarily(platform, route, build_anonymous_policy("borrower")):
        response = wait_until(lambda: get_rbac_denial(call_path(caller, "/borrower", headers)))

    assert response.status_code == 403
    served = [request["headers"] for request in get_backend(platform).requests()]
    assert not [request for request in served if headers.items() <= request.items()]


def get_rbac_denial(response):
    return response if response.text == "RBAC: access denied" else None


def test_picker_sees_only_admitted_calls_without_credentials(platform, mode):
    def list_picked(marker):
        requests = platform.list_picker_requests()
        return [request for request in requests if request.get("x-scenario") == marker]

    caller, ungranted = mint_key(platform), mint_key(platform, "default")
    admitted, rejected = {"x-scenario": f"admitted-{mode}"}, {"x-scenario": f"rejected-{mode}"}

    assert call_path(Caller(platform.url), "/llm/large", rejected).status_code == 401
    assert call_path(ungranted, "/llm/large", rejected).status_code == 403
    assert call_path(caller, "/llm/large", admitted).status_code == 200
    assert (
        caller.request("POST", "/v1/chat/completions", build_chat("large"), admitted).status_code
        == 200
    )

    assert list_picked(rejected["x-scenario"]) == []
    assert len(list_picked(admitted["x-scenario"])) == 2
    assert caller.credential not in str(platform.list_picker_requests())


def test_sidecars_reject_callers_without_gateway_token(platform, mode):
    bundle = platform.cluster.get(kinds.SECRET, Key(GATEWAY.namespace, trust.BUNDLE))
    credentials = grpc.ssl_channel_credentials(base64.b64decode(bundle["data"][trust.CA_FIELD]))

    for deployment in SIDECARS_BY_MODE[mode]:
        pod = platform.list_pods(deployment.name)[0]
        options = [("grpc.ssl_target_name_override", service_hosts(deployment)[0])]
        with grpc.secure_channel(f"{LOOPBACK}:{pod.ports[9004]}", credentials, options) as channel:
            responses = channel.stream_stream(PROCESS.decode())(iter([]), timeout=60)

            assert responses.code() is grpc.StatusCode.UNAUTHENTICATED


def test_switch_to_other_mode_serves_no_unauthenticated_call(platform, mode):
    (other_mode,) = SIDECARS_BY_MODE.keys() - {mode}
    anonymous = Caller(platform.get_gateway_url(GATEWAY))
    authorized = mint_key(platform)

    with send_continuously(
        lambda: anonymous.chat("claude"),
        lambda: call_path(anonymous, "/llm/large"),
        lambda: authorized.chat("small"),
    ) as (by_body, by_path, with_key):
        set_enforcement(platform, other_mode)

    for statuses in (by_body, by_path):
        assert statuses[401] > 0
        assert min(statuses) >= 400, statuses
    assert with_key.keys() == {200}, with_key
