"""What a simulated model says, in no dialect yet. A word is a token."""

import itertools
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from maas_operator.sandbox.backends.script import Script

Json = dict[str, Any]

_PROMPT_FIELDS = ("system", "instructions", "messages", "prompt", "input")
_TEXT_FIELDS = ("content", "text", "output")
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_ECHOED_WORDS = 8


class Event(NamedTuple):
    data: Json | str
    tokens: int = 0


@dataclass
class Answer:
    model: str
    script: Script
    uncached_tokens: int
    pieces: list[str]
    """One for each output token: words, or fragments of a tool call's arguments."""
    tool: str | None = None
    cut_short: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def input_tokens(self) -> int:
        return self.uncached_tokens + self.script.cached_tokens + self.script.cache_write_tokens

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + len(self.pieces)

    def usage_field(self, usage: Json) -> Json:
        return {} if self.script.omit_usage else {"usage": usage}


def answer(request: Json, script: Script, *, generates: bool) -> Answer:
    """Calls a tool if one is offered and none has just answered; else echoes the prompt's end."""
    words = [word for name in _PROMPT_FIELDS for word in _words(request.get(name))]
    prompt_tokens = len(words) if script.input_tokens is None else script.input_tokens
    result = Answer(str(request.get("model", "simulated")), script, prompt_tokens, [])
    if not generates:
        return result
    echo = [word[:40] for word in words[-_ECHOED_WORDS:]]
    if tool := _tool_to_call(request):
        result.tool, parameter = tool
        arguments = json.dumps({parameter: " ".join(echo)}, ensure_ascii=False)
        result.pieces = [arguments[start : start + 5] for start in range(0, len(arguments), 5)]
        return result
    said = ["You", "said:", *echo]
    length = len(said) if script.output_tokens is None else script.output_tokens
    limit = next((request[name] for name in _LIMIT_FIELDS if request.get(name)), length)
    spoken = itertools.islice(itertools.cycle(said), min(length, limit))
    result.pieces = [f" {word}" if index else word for index, word in enumerate(spoken)]
    result.cut_short = limit < length
    return result


def _words(content: object) -> Iterator[str]:
    if isinstance(content, str):
        yield from content.split()
    elif isinstance(content, list):
        for item in content:
            yield from _words(item)
    elif isinstance(content, dict):
        yield from _words([content.get(name) for name in _TEXT_FIELDS])


def _tool_to_call(request: Json) -> tuple[str, str] | None:
    """The tool's name, and that of its first parameter."""
    choice = request.get("tool_choice")
    if not request.get("tools") or choice in ("none", {"type": "none"}) or _ends_in_result(request):
        return None
    tools = [tool.get("function", tool) for tool in request["tools"]]
    wanted = choice.get("function", choice).get("name") if isinstance(choice, dict) else None
    tool = next((tool for tool in tools if tool["name"] == wanted), tools[0])
    schema = tool.get("parameters") or tool.get("input_schema") or {}
    return tool["name"], next(iter(schema.get("properties", ())), "text")


def _ends_in_result(request: Json) -> bool:
    turns = request.get("messages") or request.get("input")
    if not isinstance(turns, list):
        return False
    last = turns[-1]
    blocks = last["content"] if isinstance(last.get("content"), list) else []
    kinds = {last.get("role"), last.get("type"), *(block.get("type") for block in blocks)}
    return not kinds.isdisjoint({"tool", "tool_result", "function_call_output"})
