"""ProcessingResponse messages, framed for gRPC. `part` is the name of the message answered."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.grpc import frame, prefix

CHUNK = 62_000
"""Envoy advises at most 64 KB for one streamed reply."""

Edits = tuple[tuple[str, str | None], ...]


def _framed(**fields: Any) -> bytes:
    return frame(wire.ProcessingResponse(**fields).SerializeToString())


def _mutation(edits: Edits) -> wire.HeaderMutation:
    mutation = wire.HeaderMutation()
    for name, value in edits:
        if value is None:
            mutation.remove_headers.append(name)
        else:
            mutation.set_headers.add(
                header=wire.Header(key=name, raw_value=value.encode(errors="surrogateescape")),
                append_action=wire.HeaderOption.OVERWRITE_IF_EXISTS_OR_ADD,
            )
    return mutation


def _reply(part: str, edits: Edits) -> wire.Reply:
    reply = wire.Reply()
    if edits:
        reply.response.header_mutation.CopyFrom(_mutation(edits))
        reply.response.clear_route_cache = part.startswith("request")
    return reply


# Calls to one model mostly make the same edits, and building a message costs more than a lookup.
@lru_cache(maxsize=256)
def edit(part: str, edits: Edits = ()) -> bytes:
    """Go on with these header edits, and leave any body as it is."""
    return _framed(**{part: _reply(part, edits)})


def replace(part: str, body: bytes, edits: Edits = ()) -> bytes:
    """Go on with `body` in place of the one that was sent."""
    reply = _reply(part, edits)
    reply.response.body_mutation.body = body
    return _framed(**{part: reply})


def ask_for_buffering(edits: Edits, response_mode: int) -> bytes:
    """Answer the request's headers, and ask for its body in one piece."""
    override = wire.ProcessingMode(
        request_body_mode=wire.BUFFERED,
        request_trailer_mode=wire.SEND,
        response_body_mode=response_mode,  # type: ignore[arg-type]
        response_trailer_mode=wire.SEND if response_mode else wire.DEFAULT,
    )
    return _framed(request_headers=_reply("request_headers", edits), mode_override=override)


@lru_cache
def trailers(part: str) -> bytes:
    return _framed(**{part: wire.Empty()})


def immediate(status: int, edits: Edits, body: bytes, details: str) -> bytes:
    return _framed(
        immediate_response=wire.ImmediateResponse(
            status={"code": status}, headers=_mutation(edits), body=body, details=details
        )
    )


def stream(send: Callable[[bytes], None], part: str, data: bytes, last: bool) -> None:
    """Send `data` back in full duplex."""
    if len(data) <= CHUNK:
        send(_chunk_head(part, len(data), last) + data)
        return
    view, start = memoryview(data), 0
    while start < len(data):
        end = _find_chunk_end(data, start)
        send(_chunk_head(part, end - start, last and end == len(data)) + view[start:end])
        start = end


def _find_chunk_end(data: bytes, start: int) -> int:
    """Avoid splitting a UTF-8 character: Kuadrant's filter would drop both chunks of a stream."""
    end = start + CHUNK
    if end >= len(data):
        return len(data)
    return next((index for index in range(end, end - 4, -1) if data[index] & 0xC0 != 0x80), end)


@lru_cache(maxsize=4096)
def _chunk_head(part: str, size: int, last: bool) -> bytes:
    """All of a streamed reply but its data, which is encoded last so that it can be appended.

    Every streamed chunk comes through here; protobuf would copy it twice, into five messages.
    """
    head = (b"\x10\x01" if last else b"") + _opening(wire.HttpBody.BODY_FIELD_NUMBER, size)
    for field in (
        wire.BodyMutation.STREAMED_RESPONSE_FIELD_NUMBER,
        wire.CommonResponse.BODY_MUTATION_FIELD_NUMBER,
        wire.Reply.RESPONSE_FIELD_NUMBER,
        wire.ProcessingResponse.DESCRIPTOR.fields_by_name[part].number,
    ):
        head = _opening(field, len(head) + size) + head
    return prefix(len(head) + size) + head


def _opening(field: int, length: int) -> bytes:
    """The tag and the varint length of a length-delimited protobuf field."""
    encoded = [field << 3 | 2]
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])
