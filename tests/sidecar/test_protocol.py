"""The same ext_proc conversations in every body mode, with grpcio as the client."""

import asyncio
import json
import random

import grpc
import pytest

from maas_operator.dataplane.extproc import link
from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.grpc import STREAM_WINDOW
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from tests.sidecar.peer import MODES, PROCESS, header_map
from tests.sidecar.stages import chat
from tests.sidecar.world import CHAT
from tests.support.streams import kuadrant_count, payloads
from tests.support.waiting import wait_until_async

SMALL = f"/llm/small{CHAT}"
SSE = {"content-type": "text/event-stream"}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-target",
    "content": [{"type": "text", "text": "héllo"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 7, "output_tokens": 2},
}
EVENTS = [
    f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
    for event in [
        {"type": "message_start", "message": MESSAGE | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hé"}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 5},
        },
        {"type": "message_stop"},
    ]
]


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


async def test_an_untouched_exchange_passes_byte_for_byte(post, mode):
    body = '{ "z": 1e400,\n"model" : "org/small", "n": 9007199254740993, "é": "\\u00e9" }'.encode()
    peer = post.peer(mode)
    sent = await peer.request(SMALL, body[:9], body[9:], b"", headers={"authorization": "Bearer k"})
    assert sent.body == body
    assert "authorization" not in sent.headers
    assert (await peer.respond(b'{"usage"', b": 1}")).body == b'{"usage": 1}'
    await peer.close()


async def test_a_changed_body_leaves_with_its_new_headers(pre, mode):
    body = chat("small")
    length = {"content-length": str(len(body))}
    sent = await pre.peer(mode).request(f"{CHAT}?a=b", body[:5], body[5:], headers=length)
    assert sent.json == json.loads(chat("org/small"))
    assert sent.headers[":path"] == f"{SMALL}?a=b"
    assert sent.rerouted


async def test_a_request_and_a_response_without_a_body(post, mode):
    peer = post.peer(mode)
    secrets = {"authorization": "Bearer k", "x-api-key": "k", "x-maas-username": "alice"}
    sent = await peer.request("/llm/small/v1/models", headers=secrets)
    assert not secrets.keys() & sent.headers.keys()
    assert (await peer.respond(headers={":status": "204"})).headers[":status"] == "204"
    await peer.close()


async def test_trailers_end_a_body(post, mode):
    peer = post.peer(mode)
    body = chat("org/small", stream=True)
    sent = await peer.request(SMALL, body[:7], body[7:], trailers=True)
    assert sent.json["stream_options"] == {"include_usage": True}
    assert (await peer.respond(b"one", b"two", trailers=True)).body == b"onetwo"
    await peer.close()


async def test_a_large_exchange_passes_whole(post, mode):
    body = chat("org/small", padding=random.Random(1).randbytes(1 << 19).hex())
    peer = post.peer(mode)
    assert (await peer.request(SMALL, body[:700_000], body[700_000:])).body == body
    assert (await peer.respond(body[:124_000], body[124_000:])).body == body
    assert post.stage.buffers.used == 0


async def test_a_whole_response_is_translated(post, mode):
    peer, body = post.peer(mode), json.dumps(MESSAGE).encode()
    await peer.request(f"/llm/claude{CHAT}", chat("claude"))
    answer = await peer.respond(body[:20], body[20:], headers={"content-length": str(len(body))})
    assert answer.json["choices"][0]["message"]["content"] == "héllo"
    assert kuadrant_count(answer.body) == 9


async def test_a_stream_is_translated(post, mode):
    peer = post.peer(mode)
    await peer.request(f"/llm/claude{CHAT}", chat("claude", stream=True))
    answer = await peer.respond(*EVENTS, headers=SSE)
    assert payloads(answer.body)[-1] == b"[DONE]"
    assert kuadrant_count(answer.body) == 12


@pytest.mark.parametrize(
    ("path", "shape"), [(SMALL, {"error"}), ("/llm/small/v1/messages", {"type", "error"})]
)
async def test_an_error_is_json_in_the_clients_dialect(post, mode, path, shape):
    answer = await post.peer(mode).request(path, b"[]")
    assert (answer.status, answer.headers["content-type"]) == (400, "application/json")
    assert answer.json.keys() == shape
    assert "not a JSON object" in answer.error


async def test_a_body_past_the_limit_is_refused(stages, mode):
    post = await stages.shipped("post", per_body=1000)
    fitting = chat(padding="x" * (1000 - len(chat(padding=""))))
    assert (await post.peer(mode).request(SMALL, fitting)).body == fitting
    answer = await post.peer(mode).request(SMALL, fitting, b" ")
    assert answer.status == 413
    assert "1000 bytes" in answer.error
    assert post.stage.buffers.used == 0


async def test_a_declared_length_past_the_limit_is_refused_before_the_body(post, mode):
    peer = post.peer(mode)
    headers = header_map({":path": SMALL, "content-length": "9" * 5000})
    peer.send(request_headers={"headers": headers})
    assert (await peer.read()).immediate_response.status.code == 413


async def test_another_filters_refusal_passes(post, mode):
    answer = await post.peer(mode).respond(b"no key", headers={":status": "401"})
    assert (answer.status, answer.body) == (0, b"no key")


async def test_a_fault_in_a_plugin_is_a_500_that_logs_no_data(stages, mode, capfd):
    class Faulty(Plugin):
        def on_request(self, exchange):
            raise KeyError(exchange.body.get("prompt"))

    answer = await (await stages.of(Faulty())).peer(mode).request("/", chat(prompt="private"))
    assert answer.status == 500
    assert "private" not in "".join(capfd.readouterr()) + answer.error


async def test_an_unreadable_translated_response_becomes_a_502(post):
    peer = post.peer()
    await peer.request(f"/llm/claude{CHAT}", chat("claude"))
    answer = await peer.respond(b"<html>", headers={"content-type": "text/html"})
    assert (answer.headers[":status"], answer.headers["content-type"]) == (
        "502",
        "application/json",
    )


async def test_a_translated_response_may_end_in_trailers(post):
    peer = post.peer()
    await peer.request(f"/llm/claude{CHAT}", chat("claude"))
    answer = await peer.respond(json.dumps(MESSAGE).encode(), trailers=True)
    assert answer.json["object"] == "chat.completion"


async def test_large_bodies_share_one_limit_and_leave_room_for_small_ones(stages):
    post = await stages.shipped("post", per_body=700_000, total=1_000_000)
    hog = post.peer()
    hog.send(request_headers={"headers": header_map({":path": SMALL})})
    hog.send(request_body={"body": b" " * 700_000})
    await wait_until_async(lambda: post.stage.buffers.used)
    large = chat(padding="x" * 200_000)
    refused = await post.request(SMALL, large)
    assert (refused.status, refused.headers["retry-after"]) == (413, "1")
    assert (await post.request(SMALL, chat())).body == chat()
    hog.call.cancel()
    await wait_until_async(lambda: post.stage.buffers.used == 0)
    assert (await post.request(SMALL, large)).body == large


async def test_a_stalled_upload_gives_way(stages, monkeypatch):
    monkeypatch.setattr(link, "SLOW_UPLOAD_SECONDS", 0)
    post = await stages.shipped("post", per_body=700_000, total=1_000_000)
    hog = post.peer()
    hog.send(request_headers={"headers": header_map({":path": SMALL})})
    hog.send(request_body={"body": b" " * 700_000})
    await wait_until_async(lambda: post.stage.buffers.used)
    large = chat(padding="x" * 200_000)
    assert (await post.request(SMALL, large)).body == large
    assert (await hog.read()).immediate_response.status.code == 408
    assert post.stage.buffers.used == 0


async def test_an_upgrade_is_refused_and_not_left_hanging(post):
    peer = post.peer()
    peer.send(request_headers={"headers": header_map({":path": SMALL, "upgrade": "websocket"})})
    assert (await peer.read()).immediate_response.details == "unsupported_upgrade"


async def test_a_chunk_after_the_end_is_ignored(post):
    peer = post.peer()
    await peer.request(SMALL, chat())
    peer.send(request_body={"body": b"again", "end_of_stream": True})
    assert (await peer.respond(b"fine")).body == b"fine"


async def test_an_envoy_that_states_no_modes_is_taken_for_full_duplex(post):
    peer = post.peer()
    peer.config = None
    assert (await peer.request(SMALL, chat())).body == chat()


@pytest.mark.parametrize("unusable", [wire.NONE, wire.BUFFERED_PARTIAL])
async def test_a_mode_that_hides_the_body_fails_closed(post, unusable):
    peer = post.peer()
    peer.config.request_body_mode = unusable
    answer = await peer.request(SMALL, chat())
    assert answer.status == 500
    assert "FULL_DUPLEX_STREAMED" in answer.error


async def test_a_request_that_slipped_past_the_plugins_gets_no_answer(post):
    peer = post.peer("buffered")
    peer.send(request_headers={"headers": header_map({":path": SMALL})})
    await peer.receive("request_headers")
    assert (await peer.respond(b"secret")).status == 500


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ([("a", "1"), ("b", "2"), ("a", "3")], {"a": "1,3", "b": "2"}),
        ([("a", ""), ("b", "2")], {"a": "", "b": "2"}),
        ([("a", "")], {"a": ""}),
        ([("a", b"\xc3"), ("b", b"\xa9"), ("c", "é")], {"a": "\udcc3", "b": "\udca9", "c": "é"}),
    ],
)
async def test_repeated_empty_and_undecodable_headers(stages, sent, expected):
    seen = {}

    class Reader(Plugin):
        def on_headers(self, exchange):
            seen.update(exchange.headers.values)

    peer = (await stages.of(Reader())).peer()
    headers = header_map(sent)
    peer.send(request_headers={"headers": headers, "end_of_stream": True})
    await peer.receive("request_headers")
    assert seen == expected


@pytest.mark.parametrize(
    ("method", "message", "code"),
    [
        ("/other.Service/Method", b"", grpc.StatusCode.UNIMPLEMENTED),
        (PROCESS, b"\xff\xff", grpc.StatusCode.INTERNAL),
        (PROCESS, b"x" * 20_001, grpc.StatusCode.RESOURCE_EXHAUSTED),
    ],
    ids=["method", "garbage", "size"],
)
async def test_a_bad_call_ends_alone(stages, method, message, code):
    post = await stages.shipped("post", per_body=1000, total=20_000)
    bystander = post.peer()
    await bystander.request(SMALL, chat())
    assert await asyncio.to_thread(post.channel.stream_stream(method)(iter([message])).code) == code
    assert (await bystander.respond(b"fine")).body == b"fine"


class Journal(Plugin):
    """Notes its hooks, and waits in `slow` until the gate opens."""

    def __init__(self, slow="", refuse=False):
        self.notes, self.gate = [], asyncio.Event()
        self._slow, self._refuse = slow, refuse

    def _note(self, hook):
        self.notes.append(hook)
        return self._wait() if hook == self._slow else None

    async def _wait(self):
        await self.gate.wait()
        self.notes.append("waited")
        if self._refuse:
            raise Refused(429, "spent", "No tokens are left.", {"retry-after": "7"})

    def on_headers(self, exchange):
        return self._note("headers")

    def on_request(self, exchange):
        return self._note("request")

    def on_response(self, exchange):
        exchange.response.headers.set("x-left", "5")

    def on_response_end(self, exchange):
        return self._note("end")

    def on_close(self, exchange):
        return self._note("close")


@pytest.mark.parametrize("slow", ["headers", "request", "end", "close"])
async def test_any_hook_may_wait(stages, mode, slow):
    first, second = Journal(slow), Journal()
    first.gate.set()
    peer = (await stages.of(first, second)).peer(mode)
    assert (await peer.request("/", b"a", b"b")).body == b"ab"
    answer = await peer.respond(b"c", b"d")
    assert (answer.body, answer.headers["x-left"]) == (b"cd", "5")
    await peer.close()
    assert second.notes == ["headers", "request", "end", "close"]
    await wait_until_async(lambda: "waited" in first.notes)


async def test_a_hook_may_refuse_after_waiting(stages, mode):
    first, second = Journal("request", refuse=True), Journal()
    first.gate.set()
    answer = await (await stages.of(first, second)).peer(mode).request("/", b"a")
    assert (answer.status, answer.headers["retry-after"]) == (429, "7")
    assert second.notes == ["headers", "close"]


@pytest.mark.parametrize("refuse", [False, True])
async def test_after_a_hang_up_the_waiting_hook_ends_and_close_comes_once(stages, refuse):
    first, second = Journal("request", refuse), Journal()
    running = await stages.of(first, second)
    peer = running.peer()
    peer.send(request_headers={"end_of_stream": True})
    await wait_until_async(lambda: "request" in first.notes)
    peer.call.cancel()
    await wait_until_async(lambda: running.server.open_calls == 0)
    first.gate.set()
    await wait_until_async(lambda: not running.stage.tasks)
    assert first.notes == ["headers", "request", "waited", "close"]
    assert second.notes == ["headers", "close"]


async def test_a_lost_connection_closes_its_exchanges(stages):
    journal = Journal()
    running = await stages.of(journal)
    peer = running.peer()
    await peer.request("/", b"a")
    running.server.close()
    assert journal.notes == ["headers", "request", "close"]


async def test_only_the_last_chunk_waits_for_the_end_hook(stages):
    journal = Journal("end")
    running = await stages.of(journal)
    peer = running.peer()
    await peer.request("/")
    peer.send(response_headers={"headers": header_map({":status": "200"})})
    peer.send(response_body={"body": b"first"})
    peer.send(response_body={"body": b"last", "end_of_stream": True})
    await peer.receive("response_headers")
    await peer.receive("response_body")
    last = asyncio.ensure_future(peer.receive("response_body"))
    await wait_until_async(lambda: "end" in journal.notes)
    await running.request("/")  # A round trip on the same connection: the chunk would be here.
    assert not last.done()
    journal.gate.set()
    assert (await last).response.body_mutation.streamed_response.body == b"last"


async def test_a_body_is_not_taken_in_while_the_headers_are_checked(stages):
    journal = Journal("headers")
    running = await stages.of(journal)
    body = b"x" * (8 * STREAM_WINDOW)
    passing = asyncio.ensure_future(running.peer().request("/", body))
    await wait_until_async(lambda: journal.notes)
    (connection,) = running.server.connections
    await wait_until_async(lambda: connection.h2.stream_local_window_size(1) == 0)
    assert running.stage.buffers.used == 0
    journal.gate.set()
    assert (await passing).body == body
