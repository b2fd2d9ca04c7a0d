"""Putting a reply's token count where Kuadrant looks for it.

Kuadrant reads `usage.total_tokens`, and in a stream only from the second-to-last event. What is
added here is what the official SDKs pass over: an extra field, a ping, anything after `[DONE]`.
"""

from itertools import accumulate

import msgspec

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.sse import DONE_EVENT, data_event, data_of, named_event
from maas_operator.dataplane.dialects.structure import Punctuation
from maas_operator.dataplane.dialects.usage import Usage

# The limits of Kuadrant's JSON parser, serde_json.
_MAX_DEPTH = 127
_OUT_OF_RANGE_DIGITS = b"0" * 309

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)

_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_optional_object = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode


def with_total(client: Api | None, document: bytes, usage: Usage) -> bytes:
    """A JSON object with `usage.total_tokens` set and every other value as it was."""
    fields = _object(document)
    reported = _optional_object(fields.get("usage", b"null"))
    # Anthropic's clients take any `usage` to hold their own counts.
    counts = reported or (usage.for_messages() if client is Api.MESSAGES else {})
    return msgspec.json.encode({**fields, "usage": {**counts, "total_tokens": usage.total}})


def read_total(document: bytes) -> int | None:
    """Return the total that Kuadrant reads from `document`, or None if it finds none.

    Callers can have their own JSON echoed in a response, so whatever Kuadrant's parser rejects
    must count as no total here: invalid UTF-8, deep nesting and numbers beyond a double's range.
    """
    try:
        document.decode()
        usage = _optional_object(_object(document).get("usage", b"null")) or {}
        total = msgspec.json.decode(usage.get("total_tokens", b"null"), type=int | None)
    except (ValueError, RecursionError):
        return None
    is_out_of_range = _OUT_OF_RANGE_DIGITS in document.translate(_DIGITS_TO_ZERO)
    return None if is_out_of_range or _is_too_deep(document) else total


def _is_too_deep(document: bytes) -> bool:
    if document.count(b"{") + document.count(b"[") <= _MAX_DEPTH:
        return False
    brackets = Punctuation(b"[]{}").feed(document)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return max(depths, default=0) > _MAX_DEPTH


def ensure_total(client: Api | None, document: bytes, usage: Usage) -> bytes | None:
    """Return `document` with a total that Kuadrant reads, or None if it cannot carry one."""
    if read_total(document) == usage.total:
        return document
    try:
        document = with_total(client, document, usage)
    except (ValueError, RecursionError):
        return None
    return document if read_total(document) == usage.total else None


def append_total(tail: bytes, usage: Usage) -> bytes:
    """Add the total to `tail`, the last bytes of a JSON object that is too large to decode."""
    return b'%b,"usage":{"total_tokens":%d}}' % (tail.rstrip().removesuffix(b"}"), usage.total)


def event_with_total(client: Api | None, event: bytes, usage: Usage) -> bytes:
    lines = [line for line in event.split(b"\n") if not line.startswith(b"data:")]
    data = with_total(client, data_of(event), usage).replace(b"\n", b"")
    return b"\n".join([*lines, b"data: " + data])


def last_event(client: Api | None) -> bytes:
    """Follows an event that holds the total, to make it the second-to-last."""
    return named_event({"type": "ping"}) if client is Api.MESSAGES else DONE_EVENT


def trailer(client: Api | None, usage: Usage) -> bytes:
    """Two last events for a stream whose own do not give the total."""
    total = {"usage": {"total_tokens": usage.total}}
    if client is Api.MESSAGES:
        return named_event({"type": "ping"} | total) + last_event(client)
    return DONE_EVENT + data_event(total) + last_event(client)
