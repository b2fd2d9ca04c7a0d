"""What the stage behind Kuadrant reads from Envoy, and what it lets Kuadrant's filter read."""

import json

import pytest
from google.protobuf.struct_pb2 import Struct
from hypothesis import given
from hypothesis import strategies as st

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.bodies import MAX_REWRITTEN_BYTES
from maas_operator.dataplane.dialects.kuadrant import read_total
from maas_operator.dataplane.dialects.replies import open_reply
from maas_operator.dataplane.extproc import replies
from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.kuadrant.body_filters import TotalInserter, Utf8Aligner
from maas_operator.dataplane.extproc.kuadrant.guard import read_proof
from maas_operator.dataplane.pipeline.exchange import Exchange, Headers, Response
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.policies.proof import REQUEST_ATTRIBUTES, Proof
from maas_operator.resources.base import Key

AUTH, SUBSCRIPTION, USER = REQUEST_ATTRIBUTES
PROOF = Proof(Key("plans", "free"), Key("llm", "small"), "ann@example.com")
USAGE = b'"usage":{"prompt_tokens":3,"completion_tokens":4,"total_tokens":7}'
PROMPT_ESTIMATE = 20


def encode_identity(**identity):
    auth = Struct()
    auth.update({"identity": identity})
    return auth.SerializeToString()


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            {
                AUTH: encode_identity(
                    userid=PROOF.username, selected_subscription_key="plans/free@llm/small"
                )
            },
            PROOF,
        ),
        ({SUBSCRIPTION: b'"plans/free@llm/small"', USER: b'"ann@example.com"'}, PROOF),
        ({}, None),
        ({AUTH: b"\xff\xff"}, None),
        ({AUTH: encode_identity(userid="selected_subscription_key")}, None),
        ({AUTH: encode_identity(userid="ann", selected_subscription_key="")}, None),
        ({SUBSCRIPTION: b'"plans/free@llm/small"'}, None),
    ],
)
def test_read_proof(attributes, expected):
    assert read_proof(attributes) == expected


UNREADABLE_VALUES = {
    "deep": b"[" * 127 + b"]" * 127,
    "lone-surrogate": rb'"\ud83d"',
    "invalid-utf8": b'"\xc3"',
    "huge-number": b"1" * 400,
}


def filter_body(status, chunks):
    """Return the response and its body, as Kuadrant's filter or else the client receives it."""
    exchange = Exchange(Headers({":path": "/v1/embeddings"}))
    response = exchange.response = Response(
        Headers({":status": str(status), "content-length": "1"})
    )
    response.hold = True
    reply = exchange.reply = open_reply(
        Api.EMBEDDINGS, None, status, "", prompt_tokens=PROMPT_ESTIMATE, for_kuadrant=True
    )
    inserter = TotalInserter(exchange, reply, runs_model=True)
    output = [inserter.feed(reply.feed(chunk)) for chunk in chunks]
    return response, b"".join(output) + inserter.finish()


def test_body_with_total_passes_unchanged():
    body = b'{"echo": %b, %b}\n' % (b"[" * 126 + b"]" * 126, USAGE)

    response, output = filter_body(200, [body[:9], body[9:]])

    assert (output, response.bypasses_filters, read_total(output)) == (body, False, 7)
    assert "content-length" in response.headers.values


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, b'{"error": {}}'),
        (200, b"\x00\xffaudio"),
        (200, b"[1, 2]"),
        (200, b'{"data": [1,'),
        *((200, b'{"echo":%b,%b}' % (value, USAGE)) for value in UNREADABLE_VALUES.values()),
    ],
    ids=["error", "binary", "array", "truncated", *UNREADABLE_VALUES],
)
def test_body_that_kuadrant_cannot_count_bypasses_it_unchanged(status, body):
    response, output = filter_body(status, [body])

    assert (output, response.bypasses_filters) == (body, True)


@pytest.mark.parametrize("chunk_count", [1, MAX_REWRITTEN_BYTES // 2**20 + 2])
@pytest.mark.parametrize(("ending", "total"), [(b"]}", PROMPT_ESTIMATE), (b"],%b}" % USAGE, 7)])
def test_json_object_of_any_size_ends_with_total(chunk_count, ending, total):
    element = b',"%b"' % (b"x" * 2**20)

    response, output = filter_body(200, [b'{"data":[0', *[element] * chunk_count, ending, b"\n"])

    document = json.loads(output)
    assert (len(document["data"]), document["usage"]["total_tokens"]) == (chunk_count + 1, total)
    assert not response.bypasses_filters


def test_oversized_binary_body_is_rejected():
    with pytest.raises(Refused, match="response_too_large"):
        filter_body(200, [b"\x00" * MAX_REWRITTEN_BYTES, b"\x00"])


@given(st.text(), st.integers(1, 7))
def test_stream_chunks_hold_whole_characters(text, chunk_size):
    data, aligner = text.encode(), Utf8Aligner()

    chunks = [aligner.feed(data[at : at + chunk_size]) for at in range(0, len(data), chunk_size)]

    assert "".join(chunk.decode() for chunk in [*chunks, aligner.finish()]) == text


@pytest.mark.parametrize("offset", range(4))
def test_long_output_is_split_between_characters(offset):
    text, messages = "x" * offset + "😀" * replies.CHUNK, []

    replies.stream(messages.append, "response_body", text.encode(), True)

    parsed = (wire.ProcessingResponse.FromString(message[5:]) for message in messages)
    chunks = [one.response_body.response.body_mutation.streamed_response for one in parsed]
    assert "".join(chunk.body.decode() for chunk in chunks) == text
    assert [chunk.end_of_stream for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
