"""Token counts for when nobody reports one. No tokenizer fits every model, so they go by size."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from maas_operator.dataplane.dialects.reported_usage import TOKENS_PER_AUDIO_SECOND
from maas_operator.dataplane.dialects.structure import has_more_values

BYTES_PER_TOKEN = 4
# What providers charge for a full-size image; its base64 text would count a hundred times that.
ATTACHMENT_TOKENS = 1600

_ATTACHMENT_BYTES = ATTACHMENT_TOKENS * BYTES_PER_TOKEN
# An uploaded file counts as audio of 128 kbit/s.
_FILE_BYTES_PER_TOKEN = 16_000 // TOKENS_PER_AUDIO_SECOND
_MAX_DECODED_VALUES = 200_000
_NULL = Raw(b"null")


class _Source(Struct, gc=False):
    type: str | None = None
    data: Raw = _NULL
    url: Raw = _NULL
    file_data: Raw = _NULL


class _Part(Struct, gc=False):
    """A message, a Responses item, or one part of their content."""

    type: str | None = None
    content: Raw = _NULL
    output: Raw = _NULL
    image_url: Raw = _NULL
    file_data: Raw = _NULL
    file: _Source | None = None
    input_audio: _Source | None = None
    source: _Source | None = None


class _Request(Struct, gc=False):
    messages: Raw = _NULL
    input: Raw = _NULL


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def prompt_tokens(body: bytes, file_size: int = 0) -> int:
    """Estimate a request's input tokens. `file_size` bytes of `body` are uploaded files."""
    if file_size:
        return tokens_in(len(body) - file_size) + file_size // _FILE_BYTES_PER_TOKEN
    size = len(body)
    if size > _ATTACHMENT_BYTES and (b"base64" in body or b"input_audio" in body):
        size -= _count_attachment_excess(body)
    return tokens_in(size)


def _count_attachment_excess(body: bytes) -> int:
    """Only an attachment in its API's own position counts less: anywhere else it could be text."""
    if has_more_values(body, _MAX_DECODED_VALUES):
        return 0
    try:
        request = msgspec.json.decode(body, type=_Request)
        items = (*_decode_parts(request.messages), *_decode_parts(request.input))
        attachments = [found for item in items for found in _find_attachments(item)]
    except (ValueError, RecursionError):
        return 0
    return sum(max(0, len(attachment) - _ATTACHMENT_BYTES) for attachment in attachments)


def _find_attachments(item: _Part) -> Iterator[Raw]:
    for part in _decode_parts(item.output if item.type == "function_call_output" else item.content):
        for leaf in _decode_parts(part.content) if part.type == "tool_result" else [part]:
            yield _get_attachment(leaf)


def _get_attachment(part: _Part) -> Raw:
    match part.type:
        case "image_url" if _get_first_byte(part.image_url) == b"{":
            return msgspec.json.decode(part.image_url, type=_Source).url
        case "image_url" | "input_image":
            return part.image_url
        case "input_file":
            return part.file_data
        case "file" if part.file:
            return part.file.file_data
        case "input_audio" if part.input_audio:
            return part.input_audio.data
        case "image" | "document" if part.source and part.source.type == "base64":
            return part.source.data
    return _NULL


def _decode_parts(value: Raw) -> list[_Part]:
    return msgspec.json.decode(value, type=list[_Part]) if _get_first_byte(value) == b"[" else []


def _get_first_byte(value: Raw) -> bytes:
    return bytes(memoryview(value)[:1])
