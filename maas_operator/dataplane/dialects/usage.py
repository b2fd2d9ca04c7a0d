"""What a call used: the provider's own count, and an estimate for whatever it has not reported."""

from typing import Any

import msgspec

from maas_operator.dataplane.dialects import wire
from maas_operator.dataplane.dialects.estimates import tokens_in
from maas_operator.dataplane.dialects.reported_usage import ReportedUsage


class Usage(msgspec.Struct, frozen=True, gc=False):
    input: int = 0  # Includes the two cache counts.
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    estimated: bool = False

    @property
    def total(self) -> int:
        return self.input + self.output

    def for_chat(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self.input,
            "completion_tokens": self.output,
            "total_tokens": self.total,
            "prompt_tokens_details": {
                "cached_tokens": self.cached,
                "cache_write_tokens": self.cache_written,
            },
        }

    def for_messages(self) -> dict[str, Any]:
        return {
            "input_tokens": max(0, self.input - self.cached - self.cache_written),
            "cache_creation_input_tokens": self.cache_written,
            "cache_read_input_tokens": self.cached,
            "output_tokens": self.output,
            "total_tokens": self.total,  # Not Anthropic's: the one field that Kuadrant reads.
        }


class Meter:
    """Follows one reply of any API. Reports are cumulative; later output is estimated."""

    __slots__ = (
        "_cache_written",
        "_cached",
        "_input",
        "_output",
        "_pieces",
        "_prompt_estimate",
        "_reported",
        "_size",
        "_uncached",
    )

    def __init__(self, prompt_estimate: int) -> None:
        self._prompt_estimate = prompt_estimate
        self._reported = False
        self._input = self._uncached = self._cached = self._cache_written = self._output = 0
        self._pieces = self._size = 0  # Output since the last report.

    @property
    def usage(self) -> Usage:
        unreported = max(self._pieces, tokens_in(self._size))  # A piece is at least a token.
        if not self._reported:
            return Usage(self._prompt_estimate, unreported, estimated=True)
        output = self._output + unreported
        return Usage(self._input, output, self._cached, self._cache_written, unreported > 0)

    def count(self, payload: wire.Payload) -> None:
        """Takes in a whole reply or one event."""
        self.count_output(_output_size(payload))
        inner = payload.response or payload.message
        self.report(inner.usage if isinstance(inner, wire.Payload) else payload.usage)

    def count_output(self, size: int) -> None:
        if size:
            self._pieces += 1
            self._size += size

    def report(self, usage: ReportedUsage | None) -> None:
        if usage is None:
            return
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        output, total = usage.output_tokens, usage.total_tokens
        if not (total or output or usage.prompt_tokens or usage.input_tokens or read or written):
            return  # Some servers put zeros in every chunk.
        # A Messages stream leaves out of its last report what has not changed since its first.
        self._cached = usage.cached_tokens or read or self._cached
        self._cache_written = usage.cache_write_tokens or written or self._cache_written
        if usage.prompt_tokens or usage.has_input_details:
            self._input = usage.prompt_tokens or usage.input_tokens
        else:
            self._uncached = usage.input_tokens or self._uncached
            self._input = self._uncached + self._cached + self._cache_written
        self._input = self._input or max(0, total - output)  # Rerankers give only a total.
        # Gemini counts its thinking in the total alone.
        self._output = max(output, total - self._input, self._output)
        self._reported = True
        self._pieces = self._size = 0


def _output_size(payload: wire.Payload) -> int:
    size = 0
    if payload.choices:
        for choice in payload.choices:
            message = choice.delta or choice.message
            size += _message_size(message) if message else len(choice.text or "")
    elif isinstance(payload.delta, str):
        size = len(payload.delta)
    elif payload.delta:
        size = _block_size(payload.delta)
    elif blocks := payload.content or payload.output:
        for block in blocks:
            parts = block.content if isinstance(block.content, list) else [block]
            size += sum(map(_block_size, parts))
    return size


def _message_size(message: wire.ChatMessage) -> int:
    size = len(message.content or message.refusal or "")
    if reasoning := message.reasoning_content or message.reasoning:
        size += len(reasoning)
    for call in message.tool_calls or ():
        size += len(call.function.arguments or "") if call.function else 0
    return size


def _block_size(block: wire.Block) -> int:
    text = block.text or block.thinking or block.partial_json
    return len(text or str(block.input or block.arguments or ""))
