"""An OpenAI chat reply, rewritten for an Anthropic Messages client."""

import msgspec

from maas_operator.dataplane.dialects import wire
from maas_operator.dataplane.dialects.fields import Json
from maas_operator.dataplane.dialects.sse import named_event
from maas_operator.dataplane.dialects.usage import Usage

_STOP_REASONS: dict[str | None, str] = {"length": "max_tokens", "content_filter": "refusal"}
_TEXT = {"type": "text", "text": ""}
_THINKING = {"type": "thinking", "thinking": "", "signature": ""}


def message(reply: wire.Payload, usage: Usage) -> Json:
    if not reply.choices or not (said := reply.choices[0].message):
        raise ValueError("it has no choices")
    choice = reply.choices[0]
    content: list[Json] = []
    if thinking := said.reasoning_content or said.reasoning:
        content.append(_THINKING | {"thinking": thinking})
    if text := said.content or said.refusal:
        content.append(_TEXT | {"text": text})
    for index, call in enumerate(said.tool_calls or ()):
        arguments = _input(call, cut_short=choice.finish_reason == "length")
        content.append(_tool_use(call, reply, index) | {"input": arguments})
    stop = _stop(choice, used_tools=bool(said.tool_calls), refused=bool(said.refusal))
    return _envelope(reply, usage) | {"content": content} | stop


class MessageEvents:
    """Turns chat chunks into Messages events, with a new block for each change of kind."""

    def __init__(self) -> None:
        self.started = self.complete = False
        self._blocks = 0
        self._open: str | None = None  # The type of the last block.
        self._calls: dict[int | None, tuple[str | None, int]] = {}  # By chat's index: id, block.
        self._refused = False
        self._last = wire.Choice()

    def translate(self, chunk: wire.Payload) -> bytes:
        if not chunk.choices:  # Usage, or the filter results with which Azure begins.
            return b""
        choice, events = chunk.choices[0], b""
        if not self.started:
            self.started = True
            # Chat reports input tokens last, so they come in message_delta.
            events = named_event({"type": "message_start", "message": _envelope(chunk, Usage())})
        if delta := choice.delta:
            if thinking := delta.reasoning_content or delta.reasoning:
                events += self._prose(_THINKING, {"type": "thinking_delta", "thinking": thinking})
            if text := delta.content or delta.refusal:
                self._refused |= bool(delta.refusal)
                events += self._prose(_TEXT, {"type": "text_delta", "text": text})
            if calls := delta.tool_calls:
                wire.limit_tool_calls(len(self._calls) + len(calls))
                events += b"".join([self._tool_call(call, chunk) for call in calls])
        if choice.finish_reason:
            self.complete, self._last = True, choice
        return events

    def end(self, usage: Usage) -> bytes:
        stop = _stop(self._last, used_tools=bool(self._calls), refused=self._refused)
        delta = {"type": "message_delta", "delta": stop, "usage": usage.for_messages()}
        return self._close() + named_event(delta) + named_event({"type": "message_stop"})

    def _prose(self, block: Json, delta: Json) -> bytes:
        opening = b"" if self._open == block["type"] else self._start(block)
        return opening + _delta(self._blocks - 1, delta)

    def _tool_call(self, call: wire.ToolCall, chunk: wire.Payload) -> bytes:
        events, known = b"", self._calls.get(call.index)
        # Gemini gives every call the same index; only the id tells them apart.
        if known is None or (call.id and call.id != known[0] and _function(call).name):
            events = self._start(_tool_use(call, chunk, self._blocks))
            known = self._calls[call.index] = call.id, self._blocks - 1
        if arguments := _function(call).arguments:
            events += _delta(known[1], {"type": "input_json_delta", "partial_json": arguments})
        return events

    def _start(self, block: Json) -> bytes:
        closing = self._close()
        start = {"type": "content_block_start", "index": self._blocks, "content_block": block}
        self._open = block["type"]
        self._blocks += 1
        return closing + named_event(start)

    def _close(self) -> bytes:
        stop = {"type": "content_block_stop", "index": self._blocks - 1}
        return named_event(stop) if self._open else b""


def _envelope(reply: wire.Payload, usage: Usage) -> Json:
    return {
        "id": reply.id or "",
        "type": "message",
        "role": "assistant",
        "model": reply.model or "",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage.for_messages(),
    }


def _stop(choice: wire.Choice, *, used_tools: bool, refused: bool) -> Json:
    sequence = None
    if choice.finish_reason in _STOP_REASONS:
        reason = _STOP_REASONS[choice.finish_reason]
    elif used_tools:  # Chat says "stop" after a forced tool call.
        reason = "tool_use"
    elif isinstance(choice.stop_reason, str):
        reason, sequence = "stop_sequence", choice.stop_reason
    else:
        reason = "refusal" if refused else "end_turn"
    return {"stop_reason": reason, "stop_sequence": sequence}


def _delta(index: int, delta: Json) -> bytes:
    return named_event({"type": "content_block_delta", "index": index, "delta": delta})


def _function(call: wire.ToolCall) -> wire.Function:
    return call.function or wire.Function()


def _tool_use(call: wire.ToolCall, reply: wire.Payload, position: int) -> Json:
    call_id = call.id or f"toolu_{reply.id or ''}_{position}"
    return {"type": "tool_use", "id": call_id, "name": _function(call).name or "", "input": {}}


def _input(call: wire.ToolCall, *, cut_short: bool) -> Json:
    try:
        return msgspec.json.decode(_function(call).arguments or "{}", type=Json)
    except (ValueError, RecursionError):
        if cut_short:  # The stop reason tells the client that the call is incomplete.
            return {}
        raise ValueError("a tool call's arguments are not a JSON object") from None
