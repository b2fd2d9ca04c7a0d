"""Replies cut anywhere, odd or broken: what the client gets, and what is counted."""

import itertools
import json
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maas_operator.dataplane.dialects import bodies
from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.errors import translate_error
from maas_operator.dataplane.dialects.replies import open_reply
from maas_operator.dataplane.dialects.scanner import UsageScanner
from maas_operator.dataplane.dialects.sse import MAX_EVENT_BYTES, EventDecoder, data_of
from maas_operator.dataplane.dialects.usage import Usage
from maas_operator.dataplane.dialects.wire import MAX_TOOL_CALLS
from tests.support.streams import kuadrant_count, payloads

SSE, JSON = "text/event-stream; charset=utf-8", "application/json"
PROMPT = 70
TOOL_USE = {"type": "tool_use", "id": "a", "name": "f"}


def encode(document):
    return json.dumps(document, ensure_ascii=False).encode()


def stream(*events):
    return b"".join(
        b"data: [DONE]\n\n"
        if event == "[DONE]"
        else (f"event: {event['type']}\n".encode() if "type" in event else b"")
        + b"data: %b\n\n" % encode(event)
        for event in events
    )


def chunk(finish_reason=None, **delta):
    return {"id": "c", "model": "m", "choices": [{"delta": delta, "finish_reason": finish_reason}]}


def tool(index, arguments, call_id=None):
    function = {"arguments": arguments} | ({"name": "f"} if call_id else {})
    return chunk(tool_calls=[{"index": index, "id": call_id, "function": function}])


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
    yield {"type": "content_block_stop", "index": index}


CHAT_USAGE = {"prompt_tokens": 9033, "completion_tokens": 5, "total_tokens": 9038}
CHAT_EVENTS = [
    {"id": "", "choices": [], "prompt_filter_results": []},
    chunk(reasoning_content="hm"),
    chunk(content="héllo 😀"),
    tool(0, "", "a"),
    tool(0, '{"n":1}'),
    tool(1, "{}", "b"),
    chunk("tool_calls"),
    {"choices": [], "usage": CHAT_USAGE},
    "[DONE]",
]
MESSAGES_USAGE = {"input_tokens": 4522, "cache_creation_input_tokens": 4511, "output_tokens": 5}
MESSAGES_EVENTS = [
    {
        "type": "message_start",
        "message": {"id": "c", "model": "m", "usage": MESSAGES_USAGE | {"output_tokens": 1}},
    },
    *block(0, {"type": "thinking"}, {"type": "thinking_delta", "thinking": "hm"}),
    *block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "héllo 😀"}),
    {"type": "ping"},
    *block(2, {"type": "tool_use", "id": "a", "name": "f"}, {"partial_json": '{"n":1}'}),
    *block(3, {"type": "tool_use", "id": "b", "name": "f", "input": {}}, {"partial_json": ""}),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": MESSAGES_USAGE},
    {"type": "message_stop"},
]
RESPONSES_USAGE = {
    "input_tokens": 9033,
    "input_tokens_details": {"cached_tokens": 4511},
    "output_tokens": 5,
    "total_tokens": 9038,
}
STREAMS = {
    Api.CHAT: stream(*CHAT_EVENTS),
    Api.MESSAGES: stream(*MESSAGES_EVENTS),
    Api.RESPONSES: stream(
        {"type": "response.created", "response": {"usage": None}},
        {"type": "response.output_text.delta", "delta": "héllo 😀"},
        {"type": "response.completed", "response": {"usage": RESPONSES_USAGE}},
    ),
}
PAIRS = [(api, api) for api in STREAMS] + [(Api.CHAT, Api.MESSAGES), (Api.MESSAGES, Api.CHAT)]


def opened(client, upstream=None, kind=SSE, status=200, for_kuadrant=False):
    return open_reply(
        client, upstream or client, status, kind, prompt_tokens=PROMPT, for_kuadrant=for_kuadrant
    )


def through(reply, *chunks):
    sent = b"".join(map(reply.feed, chunks)) + reply.finish()
    return re.sub(rb'"created":\d+', b'"created":0', sent)


def pieces(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


cuts = st.lists(st.integers(0, 10**6), max_size=8)


@given(st.lists(st.sampled_from([b"data:", b" ", b"x", b":", b"\n", b"\r", b"\r\n"])), cuts)
def test_the_decoder_agrees_with_a_plain_reading_however_it_is_cut(tokens, cuts):
    wire, decoder = b"".join(tokens) + b"\n\n\n", EventDecoder()
    events = [event for piece in pieces(wire, cuts) for event in decoder.feed(piece)]
    assert list(filter(None, map(data_of, events))) == list(filter(None, payloads(wire)))


@given(st.lists(st.integers(1, 30), min_size=1), cuts)
def test_only_events_past_the_limit_are_left_out(sizes, cuts):
    wire, decoder = b"".join(b"x" * size + b"\n\n" for size in sizes), EventDecoder(limit=10)
    events = [event for piece in pieces(wire, cuts) for event in decoder.feed(piece)]
    assert list(map(len, events)) == [size for size in sizes if size <= 10]
    assert decoder.overflowed == (max(sizes) > 10)


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
@pytest.mark.parametrize(("newline", "for_kuadrant"), [(b"\n", False), (b"\r\n", True)])
def test_a_stream_cut_at_every_byte_gives_the_same_bytes_and_count(
    client, upstream, newline, for_kuadrant
):
    wire, results = STREAMS[upstream].replace(b"\n", newline), set()
    bytewise = [wire[n : n + 1] for n in range(len(wire))]
    for chunks in [bytewise, *([wire[:cut], wire[cut:]] for cut in range(len(wire)))]:
        reply = opened(client, upstream, for_kuadrant=for_kuadrant)
        results.add((through(reply, *chunks), reply.usage.total, reply.usage.estimated))
    ((sent, total, estimated),) = results
    assert (total, estimated) == (9038, False)
    if for_kuadrant:
        assert kuadrant_count(sent) == 9038
    if client is upstream and (client is Api.CHAT or not for_kuadrant):
        assert sent == wire


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_a_stream_that_ends_at_any_byte_is_counted_by_kuadrant(client, upstream):
    wire = STREAMS[upstream]
    for end in range(len(wire)):
        reply = opened(client, upstream, for_kuadrant=True)
        assert kuadrant_count(b":\n\n" + through(reply, wire[:end])) == reply.usage.total >= PROMPT


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_text_leaves_with_its_event_and_the_last_event_is_noticed(client, upstream):
    reply = opened(client, upstream, for_kuadrant=True)
    for event in STREAMS[upstream].split(b"\n\n")[:-1]:
        assert not reply.over
        assert (b"llo" in reply.feed(event + b"\n\n")) == (b"llo" in event)
    assert reply.over


def test_thinking_text_and_parallel_tools_become_chat_chunks():
    *events, usage, done = payloads(through(opened(Api.CHAT, Api.MESSAGES), STREAMS[Api.MESSAGES]))
    choices = [json.loads(event)["choices"][0] for event in events]
    named = {"type": "function", "function": {"name": "f", "arguments": ""}}
    assert [choice["delta"] for choice in choices] == [
        {"role": "assistant", "content": ""},
        {"reasoning_content": "hm"},
        {"content": "héllo 😀"},
        {"tool_calls": [{"index": 0, "id": "a"} | named]},
        {"tool_calls": [{"index": 0, "function": {"arguments": '{"n":1}'}}]},
        {"tool_calls": [{"index": 1, "id": "b"} | named]},
        {"tool_calls": [{"index": 1, "function": {"arguments": "{}"}}]},
        {},
    ]
    assert (choices[-1]["finish_reason"], done) == ("tool_calls", b"[DONE]")
    details = {"prompt_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 4511}}
    assert json.loads(usage)["usage"] == CHAT_USAGE | details


@pytest.mark.parametrize("second_index", [1, 0], ids=["numbered", "told apart by id"])
def test_thinking_text_and_parallel_tools_become_blocks(second_index):
    wire = stream(*CHAT_EVENTS[:5], tool(second_index, "{}", "b"), *CHAT_EVENTS[6:])
    sent = through(opened(Api.MESSAGES, Api.CHAT), wire)
    start, *blocks, delta, stop = map(json.loads, payloads(sent))
    use, arguments = {"type": "tool_use", "name": "f", "input": {}}, {"type": "input_json_delta"}
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    assert blocks == [
        *block(0, thinking, {"type": "thinking_delta", "thinking": "hm"}),
        *block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "héllo 😀"}),
        *block(2, use | {"id": "a"}, arguments | {"partial_json": '{"n":1}'}),
        *block(3, use | {"id": "b"}, arguments | {"partial_json": "{}"}),
    ]
    assert (start["message"]["id"], delta["delta"]["stop_reason"]) == ("c", "tool_use")
    assert stop == {"type": "message_stop"}


def test_a_stream_that_ends_properly_needs_no_stop_reason():
    sent = through(opened(Api.MESSAGES, Api.CHAT), stream(chunk(content="a"), "[DONE]"))
    assert json.loads(payloads(sent)[-2])["delta"]["stop_reason"] == "end_turn"
    sent = through(opened(Api.CHAT, Api.MESSAGES), stream(MESSAGES_EVENTS[0], MESSAGES_EVENTS[-1]))
    assert json.loads(payloads(sent)[-3])["choices"][0]["finish_reason"] == "stop"


def test_an_event_that_cannot_be_rewritten_passes_as_it_is():
    wire, reply = (
        b'data: {"type":"message_delta","\xff":1}\n\n',
        opened(Api.MESSAGES, for_kuadrant=True),
    )
    sent = through(reply, wire)
    assert (sent[: len(wire)], kuadrant_count(sent)) == (wire, PROMPT)


@pytest.mark.parametrize(("client", "upstream"), PAIRS[-2:])
@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (b"", "ended before"),
        (b"data: <html>\n\n", "unreadable"),
        (b"data: " + b"x" * (MAX_EVENT_BYTES + 1), "over 8 MiB"),
    ],
    ids=["truncated", "garbled", "oversized"],
)
def test_a_broken_stream_ends_in_an_error_and_never_looks_whole(client, upstream, ending, cause):
    beginning = b"\n\n".join(STREAMS[upstream].split(b"\n\n")[:3]) + b"\n\n"
    sent = through(opened(client, upstream), beginning, ending)
    (error,) = (json.loads(data)["error"] for data in payloads(sent) if b'"error"' in data)
    assert cause in error["message"]
    assert b"message_stop" not in sent
    assert b'"finish_reason":"' not in sent


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (CHAT_USAGE, Usage(9033, 5)),
        (MESSAGES_USAGE, Usage(9033, 5, cache_written=4511)),
        (RESPONSES_USAGE, Usage(9033, 5, cached=4511)),
        ({"prompt_tokens": 3, "total_tokens": 3}, Usage(3, 0)),
        ({"total_tokens": 3}, Usage(3, 0)),
        ({"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 9}, Usage(3, 6)),
        ({"prompt_tokens": 0, "total_tokens": 0}, Usage(PROMPT, 0, estimated=True)),
        ({"prompt_tokens": -9, "total_tokens": -9}, Usage(PROMPT, 0, estimated=True)),
    ],
)
@pytest.mark.parametrize("beside", [{}, {"choices": "of an unknown shape"}])
def test_usage_is_read_in_every_spelling(reported, expected, beside):
    reply = opened(None, kind=JSON)
    through(reply, encode(beside | {"usage": reported}))
    assert reply.usage == expected


def test_a_last_report_of_output_alone_keeps_the_first_reports_input():
    reply, last = opened(Api.MESSAGES), {"type": "message_delta", "usage": {"output_tokens": 5}}
    through(reply, stream(MESSAGES_EVENTS[0], last))
    assert reply.usage == Usage(9033, 5, cache_written=4511)


def test_after_a_hang_up_the_unreported_part_is_estimated():
    chat, messages = opened(Api.CHAT), opened(Api.MESSAGES)
    chat.feed(stream(*[chunk(content="a")] * 3))
    assert chat.usage == Usage(PROMPT, 3, estimated=True)
    messages.feed(stream(MESSAGES_EVENTS[0], *block(0, {}, {"text": "x" * 40})))
    assert messages.usage == Usage(9033, 11, cache_written=4511, estimated=True)


DECOY = {"usage": {"total_tokens": 1}}
awkward = st.recursive(
    st.text('\\"{}u', max_size=6) | st.sampled_from([DECOY, json.dumps(DECOY), '\\"' * 3000]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('\\"{', max_size=2), inner),
    max_leaves=8,
)


@given(awkward, awkward, cuts)
def test_the_scanner_finds_the_top_level_usage_among_decoys(before, after, cuts):
    scanner = UsageScanner()
    for piece in pieces(encode({"a": before, "usage": RESPONSES_USAGE, "z": after}), cuts):
        scanner.feed(piece)
    scanner.finish()
    assert scanner.usage.total_tokens == 9038


def test_a_44_mb_reply_is_counted_without_being_kept():
    reply = opened(Api.EMBEDDINGS, kind=JSON)
    vector = encode({"object": "embedding", "embedding": [-0.0123456789] * 4096}) + b","
    tracemalloc.start()
    reply.feed(b'{"data":[')
    assert all(reply.feed(vector) is vector for _ in range(44_000_000 // len(vector)))
    reply.feed(b'{}],"usage":{"prompt_tokens":7,"total_tokens":7}}')
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (reply.finish(), reply.usage) == (b"", Usage(7, 0))
    assert peak < 2 << 20


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<html>", "not the JSON"),
        (b"{}", "no choices"),
        (encode({"choices": [{"message": tool(0, "{", "a")["choices"][0]["delta"]}]}), "arguments"),
        (encode({"error": {"message": "out of memory"}}), "out of memory"),
        (b" " * (bodies.MAX_REWRITTEN_BYTES + 1), "over 16 MiB"),
    ],
    ids=["html", "empty", "arguments", "error", "oversized"],
)
def test_a_reply_that_cannot_be_translated_becomes_a_502(body, cause):
    reply = opened(Api.MESSAGES, Api.CHAT, JSON)
    assert cause in json.loads(through(reply, body))["error"]["message"]
    assert reply.status == 502


@pytest.mark.parametrize(
    "body",
    [
        b'{"error": {"message": "no"}}',
        b'[{"error": {"message": "no", "status": "NOT_FOUND"}}]',
        b'{"object": "error", "message": "no"}',
        b'{"error": "no"}',
    ],
)
def test_every_providers_error_keeps_its_message(body):
    error = json.loads(translate_error(Api.MESSAGES, 404, body))["error"]
    assert error == {"type": "not_found_error", "message": "no"}


@pytest.mark.parametrize(
    ("client", "upstream", "events"),
    [
        (Api.MESSAGES, Api.CHAT, lambda calls: [chunk(tool_calls=[{"index": n} for n in calls])]),
        (Api.MESSAGES, Api.CHAT, lambda calls: [tool(n, "{}") for n in calls]),
        (Api.CHAT, Api.MESSAGES, lambda calls: [next(block(n, TOOL_USE)) for n in calls]),
    ],
)
def test_a_stream_ends_at_the_limit_of_tool_calls(client, upstream, events):
    def sent(count):
        return opened(client, upstream).feed(stream(*events(range(count))))

    assert b"error" not in sent(MAX_TOOL_CALLS)
    assert b"over 10,000 tool calls" in sent(MAX_TOOL_CALLS + 1)


def test_what_follows_a_translated_streams_end_is_not_charged():
    reply = opened(Api.MESSAGES, Api.CHAT)
    sent = through(reply, STREAMS[Api.CHAT], stream(chunk(content="too late")))
    assert kuadrant_count(sent) == reply.usage.total == 9038


NAMES = "type usage message response delta index content choices tool_calls content_block error"
anything = st.recursive(
    st.sampled_from([None, 0, "", "message_delta", "response.completed", "content_block_delta"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner)
    ),
    max_leaves=8,
)


@given(st.lists(anything.map(encode) | st.binary(max_size=8), min_size=1, max_size=3))
def test_no_reply_raises_and_every_stream_gives_kuadrant_a_count(documents):
    wire = b"".join(b"data: %b\n\n" % document for document in documents)
    for client, upstream in PAIRS:
        reply = opened(client, upstream, for_kuadrant=True)
        assert kuadrant_count(through(reply, wire)) == reply.usage.total
        through(opened(client, upstream, JSON, for_kuadrant=True), documents[0])
        through(opened(client, upstream, JSON, status=500), documents[0])
