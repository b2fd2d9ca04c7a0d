"""Messages, as Anthropic writes them."""

import json
from collections.abc import Iterator

from maas_operator.sandbox.backends.answer import Answer, Event, Json

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def message(request: Json, answer: Answer) -> Json:
    content = {"input": json.loads(answer.text)} if answer.tool else {"text": answer.text}
    filled = {"content": [_empty_block(answer) | content]}
    return _envelope(answer) | filled | _stop(answer) | _usage(answer, len(answer.pieces))


def message_events(request: Json, answer: Answer) -> Iterator[Event]:
    start = _envelope(answer) | _usage(answer, min(1, len(answer.pieces)))
    yield Event({"type": "message_start", "message": start})
    yield Event({"type": "content_block_start", "index": 0, "content_block": _empty_block(answer)})
    yield Event({"type": "ping"})
    kind, name = ("input_json_delta", "partial_json") if answer.tool else ("text_delta", "text")
    for piece in answer.pieces:
        delta = {"type": kind, name: piece}
        yield Event({"type": "content_block_delta", "index": 0, "delta": delta}, tokens=1)
    yield Event({"type": "content_block_stop", "index": 0})
    usage = _usage(answer, len(answer.pieces))
    yield Event({"type": "message_delta", "delta": _stop(answer)} | usage)
    yield Event({"type": "message_stop"})


def error(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _envelope(answer: Answer) -> Json:
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
    }


def _empty_block(answer: Answer) -> Json:
    if answer.tool:
        return {"type": "tool_use", "id": f"toolu_{answer.id}", "name": answer.tool, "input": {}}
    return {"type": "text", "text": ""}


def _stop(answer: Answer) -> Json:
    reason = "tool_use" if answer.tool else "max_tokens" if answer.cut_short else "end_turn"
    return {"stop_reason": reason, "stop_sequence": None}


def _usage(answer: Answer, output_tokens: int) -> Json:
    return answer.usage_field(
        {
            "input_tokens": answer.uncached_tokens,
            "cache_creation_input_tokens": answer.script.cache_write_tokens,
            "cache_read_input_tokens": answer.script.cached_tokens,
            "output_tokens": output_tokens,
        }
    )
