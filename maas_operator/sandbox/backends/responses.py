"""The Responses API, as OpenAI writes it."""

import time
from collections.abc import Iterator

from maas_operator.sandbox.backends.answer import Answer, Event, Json


def response(request: Json, answer: Answer) -> Json:
    usage = {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": {
            "cached_tokens": answer.script.cached_tokens,
            "cache_write_tokens": answer.script.cache_write_tokens,
        },
        "output_tokens": len(answer.pieces),
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.total_tokens,
    }
    finished: Json = {"status": "completed", "output": [_item(answer, done=True)]}
    if answer.cut_short:
        finished |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return _envelope(request, answer) | finished | answer.usage_field(usage)


def response_events(request: Json, answer: Answer) -> Iterator[Event]:
    for number, (kind, fields) in enumerate(_steps(request, answer)):
        data = {"type": f"response.{kind}", "sequence_number": number} | fields
        yield Event(data, tokens=int("delta" in fields))


def _steps(request: Json, answer: Answer) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": _envelope(request, answer)}
    yield "output_item.added", {"output_index": 0, "item": _item(answer, done=False)}
    place: Json = {"item_id": f"item_{answer.id}", "output_index": 0}
    if answer.tool:
        for piece in answer.pieces:
            yield "function_call_arguments.delta", place | {"delta": piece}
        yield "function_call_arguments.done", place | {"arguments": answer.text}
    else:
        place["content_index"] = 0
        yield "content_part.added", place | {"part": _part("")}
        for piece in answer.pieces:
            yield "output_text.delta", place | {"delta": piece, "logprobs": []}
        yield "output_text.done", place | {"text": answer.text, "logprobs": []}
        yield "content_part.done", place | {"part": _part(answer.text)}
    yield "output_item.done", {"output_index": 0, "item": _item(answer, done=True)}
    final = response(request, answer)
    yield final["status"], {"response": final}


def _envelope(request: Json, answer: Answer) -> Json:
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": answer.model,
        "status": "in_progress",
        "output": [],
        "usage": None,
        "parallel_tool_calls": True,
        "tool_choice": request.get("tool_choice", "auto"),
        "tools": request.get("tools", []),
    }


def _item(answer: Answer, *, done: bool) -> Json:
    item = {"id": f"item_{answer.id}", "status": "completed" if done else "in_progress"}
    if answer.tool:
        call = {"type": "function_call", "call_id": f"call_{answer.id}", "name": answer.tool}
        return item | call | {"arguments": answer.text if done else ""}
    content = [_part(answer.text)] if done else []
    return {**item, "type": "message", "role": "assistant", "content": content}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
