"""Choosing what happens to a response: it is counted, and translated or shaped if it has to be."""

from maas_operator.dataplane.dialects import bodies, streams
from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.reply import Reply

__all__ = ["Reply", "is_event_stream", "open_reply"]


def is_event_stream(status: int, content_type: str) -> bool:
    return 200 <= status < 300 and content_type.lower().startswith("text/event-stream")


def open_reply(
    client: Api | None,
    upstream: Api | None,
    status: int,
    content_type: str,
    *,
    prompt_tokens: int,
    for_kuadrant: bool,
) -> Reply:
    """Decides from the response's headers. `prompt_tokens` stands in if no usage is reported."""
    translated = upstream is not None and upstream is not client
    kind: type[Reply]
    if not 200 <= status < 300:
        kind = bodies.TranslatedError if translated else bodies.PassedError
    elif not is_event_stream(status, content_type):
        if translated:
            kind = bodies.TranslatedBody
        else:
            shaped = for_kuadrant and client is Api.MESSAGES
            kind = bodies.ShapedBody if shaped else bodies.PassedBody
    elif translated:
        kind = streams.TranslatedStream
    elif not for_kuadrant:
        kind = streams.PassedStream
    elif client in (Api.MESSAGES, Api.RESPONSES):
        kind = streams.ShapedStream
    else:
        kind = streams.TrailedStream
    return kind(client, status, prompt_tokens)
