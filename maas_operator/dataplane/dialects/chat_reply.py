"""An Anthropic Messages reply, rewritten for an OpenAI chat client."""

import time

import msgspec

from maas_operator.dataplane.dialects import wire
from maas_operator.dataplane.dialects.fields import Json, present
from maas_operator.dataplane.dialects.sse import DONE_EVENT, data_event
from maas_operator.dataplane.dialects.usage import Usage

_FINISH_REASONS: dict[str | None, str] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "tool_use": "tool_calls",
}


def completion(reply: wire.Payload, usage: Usage) -> Json:
    if reply.content is None:
        raise ValueError("it has no content")
    uses = [block for block in reply.content if block.type == "tool_use"]
    calls = [_tool_call(index, use, _arguments(use)) for index, use in enumerate(uses)]
    text = "".join(block.text or "" for block in reply.content)
    message = {"role": "assistant", "content": text or (None if calls else "")} | present(
        reasoning_content="".join(block.thinking or "" for block in reply.content) or None,
        tool_calls=calls or None,
    )
    finish_reason = _FINISH_REASONS.get(reply.stop_reason, "stop")
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
    return _envelope(reply, "chat.completion") | {"choices": [choice], "usage": usage.for_chat()}


class ChatChunks:
    """Turns each Messages event into at most one chat chunk."""

    def __init__(self) -> None:
        self.started = self.complete = False
        self._envelope = _envelope(wire.Payload(), "chat.completion.chunk")
        self._calls: dict[int | None, int] = {}  # Chat numbers tool calls; Messages all blocks.
        self._without_arguments: dict[int | None, wire.Block] = {}

    def translate(self, event: wire.Payload) -> bytes:
        delta = event.delta if isinstance(event.delta, wire.Block) else None
        if event.type == "content_block_delta" and delta:
            return self._content(event.index, delta)
        if event.type == "content_block_start" and event.content_block:
            return self._start(event.index, event.content_block)
        if event.type == "content_block_stop" and event.index in self._without_arguments:
            # A tool without parameters streams nothing, and clients parse the arguments as JSON.
            return self._arguments(event.index, _arguments(self._without_arguments[event.index]))
        if event.type == "message_start" and isinstance(event.message, wire.Payload):
            self.started = True
            self._envelope = _envelope(event.message, "chat.completion.chunk")
            return self._chunk({"role": "assistant", "content": ""})
        if event.type == "message_delta" and delta and delta.stop_reason:
            self.complete = True
            return self._chunk({}, _FINISH_REASONS.get(delta.stop_reason, "stop"))
        return b": ping\n\n" if event.type == "ping" else b""

    def end(self, usage: Usage) -> bytes:
        stop = b"" if self.complete else self._chunk({}, "tool_calls" if self._calls else "stop")
        last = data_event(self._envelope | {"choices": [], "usage": usage.for_chat()})
        return stop + last + DONE_EVENT

    def _start(self, index: int | None, block: wire.Block) -> bytes:
        if block.type != "tool_use":
            return self._content(index, block)
        self._calls[index] = len(self._calls)
        wire.limit_tool_calls(len(self._calls))
        self._without_arguments[index] = block
        return self._chunk({"tool_calls": [_tool_call(self._calls[index], block, "")]})

    def _content(self, index: int | None, delta: wire.Block) -> bytes:
        if delta.text:
            return self._chunk({"content": delta.text})
        if delta.thinking:
            return self._chunk({"reasoning_content": delta.thinking})
        if delta.partial_json and index in self._calls:
            return self._arguments(index, delta.partial_json)
        return b""

    def _arguments(self, index: int | None, text: str) -> bytes:
        self._without_arguments.pop(index, None)
        call = {"index": self._calls[index], "function": {"arguments": text}}
        return self._chunk({"tool_calls": [call]})

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return data_event(self._envelope | {"choices": [choice]})


def _envelope(reply: wire.Payload, kind: str) -> Json:
    created = int(time.time())
    return {"id": reply.id or "", "object": kind, "created": created, "model": reply.model or ""}


def _arguments(use: wire.Block) -> str:
    return msgspec.json.encode(use.input or {}).decode()


def _tool_call(index: int, use: wire.Block, arguments: str) -> Json:
    function = {"name": use.name, "arguments": arguments}
    return {"index": index, "id": use.id, "type": "function", "function": function}
