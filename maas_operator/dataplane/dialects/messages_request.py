"""An Anthropic Messages request, rewritten for an OpenAI chat provider."""

import msgspec

from maas_operator.dataplane.dialects.fields import Fields, Json, present

# Chat providers cache prompt prefixes unasked, so a cache marker has nothing left to ask for.
_CACHE_MARKER = "cache_control"
_DEFAULTS = {"service_tier": "auto", "speed": "standard", "thinking": {"type": "disabled"}}
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required"}


def to_chat(request: Fields) -> Json:
    stream = request.take("stream", bool)
    metadata = request.child("metadata")
    translated = present(
        model=request.need("model", str),
        messages=_conversation(request),
        max_completion_tokens=request.need("max_tokens", int),
        stream=stream,
        stream_options={"include_usage": True} if stream else None,
        temperature=request.take("temperature", float),
        top_p=request.take("top_p", float),
        stop=request.take("stop_sequences", list) or None,
        tools=[_tool(tool) for tool in request.children("tools")] or None,
        user=metadata.take("user_id", str),
        **_tool_choice(request.child("tool_choice")),
        **_output_config(request.child("output_config")),
    )
    metadata.done()
    request.skip(_CACHE_MARKER)
    request.done(_DEFAULTS)
    return translated


def _conversation(request: Fields) -> list[Json]:
    messages: list[Json] = []
    for message in request.children("messages"):
        role = message.need("role", str)
        if role == "user":
            messages += _user_turn(message)
        elif role == "assistant":
            messages.append(_assistant_turn(message))
        elif role == "system":
            messages += _system(message, "content")
        else:
            message.refuse("role", role)
        message.done()
    if not messages:
        request.invalid("messages", "must hold a message with content")
    return _system(request, "system") + messages


def _system(holder: Fields, name: str) -> list[Json]:
    texts = []
    for block in holder.parts(name):
        if (kind := block.need("type", str)) != "text":
            block.refuse("type", kind)
        texts.append(block.need("text", str))
        _done(block)
    return [{"role": "system", "content": "\n".join(texts)}] if any(texts) else []


def _user_turn(message: Fields) -> list[Json]:
    """Tool results first, as chat wants them right after the calls; then the rest."""
    messages: list[Json] = []
    parts: list[Json] = []
    for block in message.parts("content"):
        kind = block.need("type", str)
        if kind != "tool_result":
            parts.append(_part(block, kind))
            continue
        result = [_part(inner, inner.need("type", str)) for inner in block.parts("content")]
        text = "\n".join(part["text"] for part in result if part["type"] == "text")
        parts += [part for part in result if part["type"] != "text"]  # Tool messages hold text.
        if block.take("is_error", bool):
            text = f"Error: {text}"
        call_id = block.need("tool_use_id", str)
        messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        _done(block)
    if len(parts) == 1 and parts[0]["type"] == "text":
        messages.append({"role": "user", "content": parts[0]["text"]})
    elif parts:
        messages.append({"role": "user", "content": parts})
    return messages


def _part(block: Fields, kind: str) -> Json:
    part: Json
    if kind == "text":
        part = {"type": "text", "text": block.need("text", str)}
    elif kind == "image":
        url = _url(block.child("source"), "base64", "url")
        part = {"type": "image_url", "image_url": {"url": url}}
    elif kind == "document":
        name = block.take("title", str) or "document.pdf"
        data = _url(block.child("source"), "base64")
        part = {"type": "file", "file": {"filename": name, "file_data": data}}
    else:
        block.refuse("type", kind)
    _done(block)
    return part


def _url(source: Fields, *kinds: str) -> str:
    kind = source.need("type", str)
    if kind not in kinds:
        source.refuse("type", kind)
    if kind == "url":
        url = source.need("url", str)
    else:
        url = f"data:{source.need('media_type', str)};base64,{source.need('data', str)}"
    source.done()
    return url


def _assistant_turn(message: Fields) -> Json:
    texts, thoughts, calls = [], [], []
    for block in message.parts("content"):
        kind = block.need("type", str)
        if kind == "text":
            texts.append(block.need("text", str))
            block.skip("parsed_output")  # The SDK's copy of the text.
        elif kind == "thinking":
            thoughts.append(block.need("thinking", str))
            block.skip("signature")  # Only Anthropic can check it.
        elif kind == "tool_use":
            arguments = msgspec.json.encode(block.need("input", dict)).decode()
            function = {"name": block.need("name", str), "arguments": arguments}
            calls.append({"id": block.need("id", str), "type": "function", "function": function})
        else:
            block.refuse("type", kind)
        _done(block)
    return present(
        role="assistant",
        content="".join(texts) if texts or not calls else None,
        reasoning_content="".join(thoughts) or None,
        tool_calls=calls or None,
    )


def _tool(tool: Fields) -> Json:
    if (kind := tool.take("type", str)) not in (None, "custom"):
        tool.refuse("type", kind)
    function = present(
        name=tool.need("name", str),
        description=tool.take("description", str),
        parameters=tool.need("input_schema", dict),
        strict=tool.take("strict", bool),
    )
    tool.skip(_CACHE_MARKER)
    tool.done({"defer_loading": False, "eager_input_streaming": True})
    return {"type": "function", "function": function}


def _tool_choice(choice: Fields) -> Json:
    translated: Json = {}
    kind = choice.take("type", str)
    if kind == "tool":
        function = {"name": choice.need("name", str)}
        translated["tool_choice"] = {"type": "function", "function": function}
    elif kind in _TOOL_CHOICES:
        translated["tool_choice"] = _TOOL_CHOICES[kind]
    elif kind is not None:
        choice.refuse("type", kind)
    if choice.take("disable_parallel_tool_use", bool):
        translated["parallel_tool_calls"] = False
    choice.done()
    return translated


def _output_config(config: Fields) -> Json:
    translated = present(reasoning_effort=config.take("effort", str))
    wanted = config.child("format")
    kind = wanted.take("type", str)
    if kind == "json_schema":
        schema = {"name": "output", "strict": True, "schema": wanted.need("schema", dict)}
        translated["response_format"] = {"type": kind, "json_schema": schema}
    elif kind is not None:
        wanted.refuse("type", kind)
    wanted.done()
    config.done()
    return translated


def _done(block: Fields) -> None:
    block.skip(_CACHE_MARKER)
    block.done({"caller": {"type": "direct"}})
