"""What each of our parsers must do with any bytes, and valid inputs to start from."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.errors import Untranslatable
from maas_operator.dataplane.dialects.providers import adapt
from maas_operator.dataplane.dialects.sse import EventDecoder, data_of
from maas_operator.dataplane.pipeline.body import Body
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.durations import parse_duration
from maas_operator.resources.subscription import Rate
from tests.dialects import test_replies as replies
from tests.dialects import test_requests as requests
from tests.sidecar import test_framing as framing
from tests.sidecar.test_plugins import FORM, form
from tests.support.streams import kuadrant_count, payloads

_VERTEX = {"anthropicVersion": "v"}
_BOM = b"\xef\xbb\xbf"


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]


def _cut(data):
    """In pieces whose size follows from the data, so that the fuzzer varies both."""
    size = 1 + sum(data[-2:]) % 199
    return [data[start : start + size] for start in range(0, len(data), size)]


def grpc_framing(data):
    link = framing.Wire()
    link.send(*_cut(data))
    assert all(one.immediate_response.details != "internal_error" for one in link.replies())
    link.connection.connection_lost(None)
    assert link.stage.buffers.used == 0


def events(data):
    wire, decoder = data.replace(_BOM, b"") + b"\n\n\n", EventDecoder()
    found = [data_of(event) for piece in _cut(wire) for event in decoder.feed(piece)]
    assert _BOM in wire or list(filter(None, found)) == list(filter(None, payloads(wire)))


def streamed_replies(data):
    for client, upstream in replies.PAIRS:
        whole, cut = (replies.opened(client, upstream, for_kuadrant=True) for _ in range(2))
        sent = replies.through(whole, data)
        assert replies.through(cut, *_cut(data)) == sent
        assert cut.usage == whole.usage
        last = re.sub(rb"(?m)^" + _BOM, b"", b"\n" + sent).decode(errors="replace").encode()
        assert kuadrant_count(last) == whole.usage.total


def whole_replies(data):
    for client, upstream in replies.PAIRS:
        for status in (200, 500):
            reply = replies.opened(client, upstream, replies.JSON, status, for_kuadrant=True)
            sent = replies.through(reply, *_cut(data))
            assert reply.usage.total >= 0
            assert client is upstream or isinstance(json.loads(sent), dict)


def translated_requests(data):
    for client, api_format in (
        (Api.CHAT, "messages"),
        (Api.CHAT, "vertex-messages"),
        (Api.MESSAGES, "openai-chat"),
    ):
        with suppress(Untranslatable):
            assert "messages" in json.loads(adapt(client, api_format, data, "/", _VERTEX).body)


def request_bodies(data):
    for content_type in (replies.JSON, FORM["content-type"]):
        with suppress(Refused):
            body = Body(data, content_type)
            if body.get("model") is not None:
                body.set("model", "other")
                assert Body(body.data, content_type).get("model") == "other"


def windows_and_durations(data):
    text = data.decode(errors="replace")
    try:
        seconds = parse_duration(text)
    except ValueError:
        seconds = None
    else:
        assert not math.isnan(seconds)
    with suppress(ValidationError):
        assert Rate(limit=1, window=text).seconds == seconds


_STREAMS = list(replies.STREAMS.values())
_REQUESTS = [replies.encode(requests.CHAT), replies.encode(requests.MESSAGES)]
_CALLS = replies.tool(0, '{"n":1}', "a")["choices"][0]["delta"] | {"content": "hi"}
_DOCUMENTS = [
    {"choices": [{"message": _CALLS, "finish_reason": "length"}], "usage": replies.CHAT_USAGE},
    {"content": [{"text": "hi"}, replies.TOOL_USE], "usage": replies.MESSAGES_USAGE},
    {"output": [{"content": [{"text": "hi"}]}], "usage": replies.RESPONSES_USAGE},
    [{"error": {"message": "no", "type": "overloaded"}}],
]

TARGETS = {
    target.check.__name__: target
    for target in (
        Target(grpc_framing, [b"".join(framing.conversation())]),
        Target(events, [*_STREAMS, b": ping\r\n\r\ndata: a\rdata:b\r\r"]),
        Target(streamed_replies, _STREAMS),
        Target(whole_replies, list(map(replies.encode, _DOCUMENTS))),
        Target(translated_requests, _REQUESTS),
        Target(request_bodies, [*_REQUESTS, form((b"file", b"audio"), (b"model", b"small"))]),
        Target(windows_and_durations, [b"8784h", b"1m", b"-2h30m1.5s", b"30d", "7µs".encode()]),
    )
}
