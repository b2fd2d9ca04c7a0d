"""The fields we read from replies and stream events.

The APIs use distinct names, so one shape holds them all, and each payload is decoded once for
both counting and translating. Everything is optional: compatible servers leave much out.
"""

import operator
from typing import Any

import msgspec
from msgspec import Struct

from maas_operator.dataplane.dialects.reported_usage import ReportedUsage

MAX_TOOL_CALLS = 10_000


class Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class ToolCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None


class ChatMessage(Struct, gc=False):
    """A chat choice's `message`, or its `delta`."""

    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(Struct, gc=False):
    message: ChatMessage | None = None
    delta: ChatMessage | None = None
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None  # vLLM names the stop sequence that matched.


class Block(Struct, gc=False):
    """A Messages content block or the `delta` of an event; a Responses output item."""

    type: str | None = None
    id: str | None = None
    name: str | None = None
    text: str | None = None
    thinking: str | None = None
    input: Any = None
    partial_json: str | None = None
    arguments: Any = None
    content: "list[Block] | str | dict[str, Any] | None" = None
    stop_reason: str | None = None


class Payload(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    model: str | None = None
    usage: ReportedUsage | None = None
    error: Any = None
    # Chat and completions
    choices: list[Choice] | None = None
    # Messages
    content: list[Block] | None = None
    stop_reason: str | None = None
    message: "Payload | str | None" = None
    index: int | None = None
    content_block: Block | None = None
    delta: Block | str | None = None  # Text in Responses.
    # Responses
    response: "Payload | None" = None
    output: list[Block] | None = None


class UsageOnly(Struct, gc=False):
    usage: ReportedUsage | None = None
    response: "UsageOnly | None" = None


_payload = msgspec.json.Decoder(Payload, dec_hook=operator.call).decode
_usage_only = msgspec.json.Decoder(UsageOnly, dec_hook=operator.call).decode


def decode(data: bytes) -> Payload | None:
    """None unless the data has the expected shape."""
    try:
        return _payload(data)
    except (ValueError, RecursionError):
        return None


def limit_tool_calls(count: int) -> None:
    """A translator remembers every call until the stream ends."""
    if count > MAX_TOOL_CALLS:
        raise ValueError(f"The model made over {MAX_TOOL_CALLS:,} tool calls in one reply.")


def salvage_usage(data: bytes) -> ReportedUsage | None:
    """The usage of data whose other fields `decode` could not make sense of."""
    try:
        found = _usage_only(data)
    except (ValueError, RecursionError):
        return None
    return (found.response or found).usage
