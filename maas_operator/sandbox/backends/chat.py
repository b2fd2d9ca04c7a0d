"""Chat completions, completions and embeddings, as vLLM writes them."""

import base64
import struct
import time
from collections.abc import Iterator

from maas_operator.sandbox.backends.answer import Answer, Event, Json

_COMPONENT = -0.0123456789


def chat(request: Json, answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": answer.text}
    if answer.tool:
        message |= {"content": None, "tool_calls": [_tool_call(answer, answer.text)]}
    return _whole(answer, "chat.completion", {"message": message})


def chat_events(request: Json, answer: Answer) -> Iterator[Event]:
    opening: Json = {"role": "assistant", "content": ""}
    deltas: list[Json] = [{"content": piece} for piece in answer.pieces]
    if answer.tool:
        opening |= {"content": None, "tool_calls": [{"index": 0} | _tool_call(answer, "")]}
        deltas = [
            {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
            for piece in answer.pieces
        ]
    envelope = _envelope(answer, "chat.completion.chunk")
    yield Event(envelope | _choices({"delta": opening}))
    for delta in deltas:
        yield Event(envelope | _choices({"delta": delta}), tokens=1)
    yield from _ending(request, answer, envelope, {"delta": {}})


def completion(request: Json, answer: Answer) -> Json:
    return _whole(answer, "text_completion", {"text": answer.text})


def completion_events(request: Json, answer: Answer) -> Iterator[Event]:
    envelope = _envelope(answer, "text_completion")
    for piece in answer.pieces:
        yield Event(envelope | _choices({"text": piece}), tokens=1)
    yield from _ending(request, answer, envelope, {"text": ""})


def embeddings(request: Json, answer: Answer) -> Json:
    inputs = request["input"] if isinstance(request["input"], list) else [request["input"]]
    size = min(request.get("dimensions") or 8, 8192)
    vector: list[float] | str = [_COMPONENT] * size
    if request.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack("<f", _COMPONENT) * size).decode()
    data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(len(inputs))]
    usage = {"prompt_tokens": answer.input_tokens, "total_tokens": answer.input_tokens}
    return {"object": "list", "data": data, "model": answer.model} | answer.usage_field(usage)


def error(status: int, message: str) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def _envelope(answer: Answer, kind: str) -> Json:
    created = int(time.time())
    return {"id": f"cmpl-{answer.id}", "object": kind, "created": created, "model": answer.model}


def _choices(content: Json, finish_reason: str | None = None) -> Json:
    return {"choices": [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]}


def _whole(answer: Answer, kind: str, content: Json) -> Json:
    return _envelope(answer, kind) | _choices(content, _finish_reason(answer)) | _usage(answer)


def _ending(request: Json, answer: Answer, envelope: Json, nothing: Json) -> Iterator[Event]:
    yield Event(envelope | _choices(nothing, _finish_reason(answer)))
    asked = (request.get("stream_options") or {}).get("include_usage")
    if asked and (usage := _usage(answer)):
        yield Event(envelope | {"choices": []} | usage)
    yield Event("[DONE]")


def _finish_reason(answer: Answer) -> str:
    return "tool_calls" if answer.tool else "length" if answer.cut_short else "stop"


def _tool_call(answer: Answer, arguments: str) -> Json:
    function = {"name": answer.tool, "arguments": arguments}
    return {"id": f"call_{answer.id}", "type": "function", "function": function}


def _usage(answer: Answer) -> Json:
    return answer.usage_field(
        {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": len(answer.pieces),
            "total_tokens": answer.total_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.script.cached_tokens},
        }
    )
