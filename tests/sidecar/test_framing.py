"""The server on a recording transport, so that a test chooses where every read ends."""

import re

import ngh2
from hypothesis import given, settings
from hypothesis import strategies as st

from maas_operator.dataplane.extproc import grpc, replies
from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.buffers import Buffers
from maas_operator.dataplane.extproc.session import PROCESS
from maas_operator.dataplane.extproc.stage import Stage
from maas_operator.dataplane.pipeline.config import shipped
from tests.sidecar import world
from tests.sidecar.peer import header_map
from tests.sidecar.stages import chat, pipeline_of, server_of
from tests.sidecar.test_protocol import EVENTS
from tests.support.streams import payloads

PIPELINE = pipeline_of(shipped("post"), world.catalog_of())
REQUEST = chat("claude", stream=True, system="Équipe ☃")
STREAM = b"".join(EVENTS)
CALL = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"x"), (b":path", PROCESS)]


class Wire:
    """An HTTP/2 client, and the transport of the server's connection to it."""

    def __init__(self):
        self.stage = Stage(PIPELINE, Buffers(1 << 20, 4 << 20))
        self.client = ngh2.Connection(ngh2.Role.CLIENT)
        self.client.initiate_connection()
        self.connection = grpc.Connection(server_of(self.stage))
        self.closed = False
        self.connection.connection_made(self)
        self.stream = self.client.send_request(CALL)

    def write(self, data):
        self.client.receive_data(data)

    def is_closing(self):
        return self.closed

    def close(self):
        self.closed = True

    abort = close

    def send(self, *frames):
        for data in frames:
            self.client.send_data(self.stream, data)
            self.connection.data_received(self.client.data_to_send())

    def replies(self):
        events = self.client.events()
        data = b"".join(event.data for event in events if isinstance(event, ngh2.DataReceived))
        found = []
        while data:
            end = 5 + int.from_bytes(data[1:5])
            found.append(wire.ProcessingResponse.FromString(data[5:end]))
            data = data[end:]
        return found


def framed(**part):
    return grpc.frame(wire.ProcessingRequest(**part).SerializeToString())


def conversation(request=(REQUEST,), response=(STREAM,), path="/llm/claude/v1/messages"):
    return [
        framed(request_headers={"headers": header_map({":method": "POST", ":path": path})}),
        *(framed(request_body={"body": chunk}) for chunk in request),
        framed(request_body={"end_of_stream": True}),
        framed(
            response_headers={
                "headers": header_map({":status": "200", "content-type": "text/event-stream"})
            }
        ),
        *(framed(response_body={"body": chunk}) for chunk in response),
        framed(response_body={"end_of_stream": True}),
    ]


def outcome(*frames):
    """The request's header edits, its body, and the response's body."""
    link = Wire()
    link.send(*frames)
    found = link.replies()

    def body(part):
        pieces = (getattr(one, part).response.body_mutation.streamed_response for one in found)
        return b"".join(piece.body for piece in pieces)

    return found[0], body("request_body"), body("response_body")


def cuts(data):
    return ((data[:at], data[at:]) for at in range(len(data) + 1))


WHOLE = outcome(*conversation())


def test_the_uncut_conversation_changes_both_bodies():
    assert b'"claude-target"' in WHOLE[1]
    assert b'"total_tokens":12' in WHOLE[2]


def test_a_request_cut_at_any_byte():
    assert all(outcome(*conversation(request=parts)) == WHOLE for parts in cuts(REQUEST))


def test_a_stream_cut_at_any_byte():
    assert all(outcome(*conversation(response=parts)) == WHOLE for parts in cuts(STREAM))


def test_a_translated_stream_cut_at_any_byte():
    def events(*parts):
        body = chat("claude", stream=True)
        stream = outcome(*conversation([body], parts, f"/llm/claude{world.CHAT}"))[2]
        return [re.sub(rb'"created":\d+', b"", data) for data in payloads(stream)]

    expected = events(STREAM)
    assert expected[-1] == b"[DONE]"
    assert all(events(*parts) == expected for parts in cuts(STREAM))


def test_grpc_frames_cut_at_any_byte():
    assert all(outcome(*parts) == WHOLE for parts in cuts(b"".join(conversation())))


@given(st.data())
def test_grpc_frames_cut_many_times(data):
    whole = b"".join(conversation())
    edges = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=40)))
    parts = [whole[start:end] for start, end in zip([0, *edges], [*edges, None], strict=True)]
    assert outcome(*parts) == WHOLE


def test_the_socket_read_a_byte_at_a_time():
    link, whole = Wire(), Wire()
    whole.send(*conversation())
    link.client.send_data(link.stream, b"".join(conversation()))
    for byte in link.client.data_to_send():
        link.connection.data_received(bytes([byte]))
    assert link.replies() == whole.replies()


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(conversation()) | st.binary(max_size=20).map(grpc.frame) | st.binary())
)
def test_any_messages_in_any_order_crash_nothing_and_leak_nothing(frames):
    link = Wire()
    link.send(*frames)
    assert all(one.immediate_response.details != "internal_error" for one in link.replies())
    link.connection.connection_lost(None)
    assert link.stage.buffers.used == 0


@given(st.binary(min_size=1))
def test_bytes_that_are_not_http2_raise_nothing(garbage):
    link = Wire()
    link.send(conversation()[0], conversation()[1])
    link.connection.data_received(garbage)
    link.connection.connection_lost(None)
    assert link.stage.buffers.used == 0


def test_a_call_opened_and_reset_in_one_read():
    link = Wire()
    link.client.send_data(link.stream, b"".join(conversation()))
    opening = link.client.data_to_send()
    link.client.reset_stream(link.stream)
    link.connection.data_received(opening + link.client.data_to_send())
    assert not link.connection.calls
    link.stream = link.client.send_request(CALL)
    link.send(*conversation())
    assert link.replies()[0] == WHOLE[0]


def test_small_calls_return_their_share_of_the_window(monkeypatch):
    monkeypatch.setattr(grpc, "CONNECTION_WINDOW", 65_535)
    link = Wire()
    for _ in range(200):
        link.send(*conversation(response=()))
        assert link.replies()[-1].HasField("response_body")
        link.client.reset_stream(link.stream)
        link.stream = link.client.send_request(CALL)


def test_a_peer_that_does_not_read_is_not_read():
    link = Wire()
    link.send(*conversation(response=())[:-1])
    link.replies()
    link.client.update_settings({ngh2.Setting.INITIAL_WINDOW_SIZE: 0})
    link.send(*[framed(response_body={"body": b": ping\n\n" * 1000})] * 500)
    assert link.connection.h2.queued_body_size() <= 3 * grpc.STREAM_WINDOW
    link.client.update_settings({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 20})
    while data := link.client.data_to_send():
        link.connection.data_received(data)
    assert len(link.replies()) == 500


@given(st.sampled_from([0, 1, 127, 128, 16_370, 16_384, 62_000, 62_001, 124_000]), st.booleans())
def test_a_streamed_reply_is_what_protobuf_reads(size, last):
    sent = []
    replies.stream(sent.append, "response_body", b"x" * size, last)
    assert all(int.from_bytes(one[1:5]) == len(one) - 5 for one in sent)
    messages = [wire.ProcessingResponse.FromString(one[5:]) for one in sent]
    pieces = [one.response_body.response.body_mutation.streamed_response for one in messages]
    assert b"".join(piece.body for piece in pieces) == b"x" * size
    assert [piece.end_of_stream for piece in pieces] == [False] * (len(pieces) - 1) + [last]
