"""An OpenAI chat request, rewritten for an Anthropic Messages provider."""

import msgspec

from maas_operator.dataplane.dialects.fields import Fields, Json, present

DEFAULT_MAX_TOKENS = 4096  # Messages requires a limit; chat does not.

# Frameworks send these unasked. At these values they ask for nothing.
_DEFAULTS = {
    "frequency_penalty": 0,
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "service_tier": "auto",
    "store": False,
    "top_logprobs": 0,
}
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class _AnyObject(msgspec.Struct):
    """Decoding to this checks a JSON object and builds none of it."""


def to_messages(request: Fields) -> Json:
    system, messages = _conversation(request)
    limits = request.take("max_completion_tokens", int), request.take("max_tokens", int)
    users = request.take("safety_identifier", str), request.take("user", str)
    tools = [_tool(tool) for tool in request.children("tools")]
    translated = present(
        model=request.need("model", str),
        max_tokens=next((limit for limit in limits if limit is not None), DEFAULT_MAX_TOKENS),
        system=_system(system),
        messages=messages,
        stream=request.take("stream", bool),
        temperature=request.take("temperature", float),
        top_p=request.take("top_p", float),
        top_k=request.take("top_k", int),
        stop_sequences=_stop(request),
        tools=tools or None,
        tool_choice=_tool_choice(request, has_tools=bool(tools)),
        output_config=_output_config(request) or None,
        metadata={"user_id": users[0] or users[1]} if any(users) else None,
    )
    options = request.child("stream_options")
    options.skip("include_usage")  # A translated stream always ends with its usage.
    options.done({"include_obfuscation": False, "continuous_usage_stats": False})
    request.done(_DEFAULTS)
    return translated


def _conversation(request: Fields) -> tuple[list[Json], list[Json]]:
    system: list[Json] = []
    turns: list[Json] = []
    for message in request.children("messages"):
        role = message.need("role", str)
        if role in ("system", "developer"):
            system += _content(message, text_only=True)
        else:
            speaker, blocks = _turn(message, role)
            # The results of parallel tool calls have to share one turn.
            if turns and turns[-1]["role"] == speaker:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": speaker, "content": blocks})
        message.done()
    if not turns:
        request.invalid("messages", "must hold a user or assistant message with content")
    return system, turns


def _turn(message: Fields, role: str) -> tuple[str, list[Json]]:
    if role == "user":
        return role, _content(message)
    if role == "tool":
        message.skip("name")  # Repeats what tool_call_id already says.
        result = present(
            type="tool_result",
            tool_use_id=message.need("tool_call_id", str),
            content=_content(message) or None,
        )
        return "user", [result]
    if role != "assistant":
        message.refuse("role", role)
    # Clients send our replies back whole. `parsed` is the SDK's copy of the content.
    message.skip("reasoning_content", "parsed")
    blocks = _content(message, text_only=True)
    if refusal := message.take("refusal", str):
        blocks.append({"type": "text", "text": refusal})
    return role, blocks + [_tool_use(call) for call in message.children("tool_calls")]


def _system(blocks: list[Json]) -> str | list[Json] | None:
    if any("cache_control" in block for block in blocks):
        return blocks
    return "\n".join(block["text"] for block in blocks) or None


def _content(message: Fields, *, text_only: bool = False) -> list[Json]:
    blocks = []
    for part in message.parts("content"):
        kind = part.need("type", str)
        block: Json
        if kind in ("text", "refusal"):
            block = {"type": "text", "text": part.need(kind, str)}
        elif kind == "image_url" and not text_only:
            block = _image(part.child("image_url"))
        elif kind == "file" and not text_only:
            block = _document(part.child("file"))
        else:
            part.refuse("type", kind)
        if cache_control := part.take("cache_control", dict):
            block["cache_control"] = cache_control
        part.done()
        if block.get("text") != "":  # Anthropic refuses empty text.
            blocks.append(block)
    return blocks


def _image(image: Fields) -> Json:
    source = _source(image, "url")
    image.done({"detail": "auto"})
    return {"type": "image", "source": source}


def _document(file: Fields) -> Json:
    if file.holds("file_id", str):
        file.refuse("file_id")
    source, title = _source(file, "file_data"), file.take("filename", str)
    file.done()
    return present(type="document", source=source, title=title)


def _source(holder: Fields, name: str) -> Json:
    url = holder.need(name, str)
    if url.startswith(("https://", "http://")):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        holder.invalid(name, "must be an http(s) URL or a base64 data URL")
    return {"type": "base64", "media_type": header[5:].partition(";")[0], "data": data}


def _tool_use(call: Fields) -> Json:
    function = _function(call)
    arguments = msgspec.Raw(function.take("arguments", str) or "{}")
    try:
        msgspec.json.decode(arguments, type=_AnyObject)
    except (ValueError, RecursionError):
        function.invalid("arguments", "must hold a JSON object")
    name = function.need("name", str)
    block = {"type": "tool_use", "id": call.need("id", str), "name": name, "input": arguments}
    function.skip("parsed_arguments")
    function.done()
    call.skip("index")
    call.done()
    return block


def _tool(tool: Fields) -> Json:
    function = _function(tool)
    translated = present(
        name=function.need("name", str),
        description=function.take("description", str),
        input_schema=function.take("parameters", dict) or {"type": "object"},
        strict=function.take("strict", bool) or None,
        cache_control=tool.take("cache_control", dict),
    )
    function.done()
    tool.done()
    return translated


def _function(holder: Fields) -> Fields:
    if (kind := holder.take("type", str)) not in (None, "function"):
        holder.refuse("type", kind)
    return holder.child("function")


def _tool_choice(request: Fields, *, has_tools: bool) -> Json | None:
    serial = request.take("parallel_tool_calls", bool) is False
    choice: Json
    if request.holds("tool_choice", dict):
        named = request.child("tool_choice")
        function = _function(named)
        choice = {"type": "tool", "name": function.need("name", str)}
        function.done()
        named.done()
    else:
        mode = request.take("tool_choice", str)
        if mode is not None and mode not in _TOOL_CHOICES:
            request.refuse("tool_choice", mode)
        if (mode is None and not serial) or (mode != "required" and not has_tools):
            return None
        choice = {"type": _TOOL_CHOICES[mode or "auto"]}
    if serial and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    return choice


def _stop(request: Fields) -> list[str] | None:
    if request.holds("stop", str):
        return [request.need("stop", str)]
    return request.take("stop", list) or None


def _output_config(request: Fields) -> Json:
    effort = request.take("reasoning_effort", str)
    if effort in ("none", "minimal"):
        request.refuse("reasoning_effort", effort)
    config = present(effort=effort)
    wanted = request.child("response_format")
    kind = wanted.take("type", str)
    if kind == "json_schema":
        described = wanted.child("json_schema")
        schema = present(description=described.take("description", str))
        config["format"] = {"type": kind, "schema": schema | described.need("schema", dict)}
        described.skip("name", "strict")  # Anthropic's schemas have no name and are all strict.
        described.done()
    elif kind not in (None, "text"):
        wanted.refuse("type", kind)
    wanted.done()
    return config
