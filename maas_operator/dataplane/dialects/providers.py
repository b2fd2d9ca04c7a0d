"""What a request must look like for a provider's `apiFormat`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.chat_request import to_messages
from maas_operator.dataplane.dialects.errors import Untranslatable
from maas_operator.dataplane.dialects.fields import Fields
from maas_operator.dataplane.dialects.messages_request import to_chat

VERTEX = "vertex-messages"
FORMATS = {
    "openai-chat": Api.CHAT,
    "openai-completions": Api.COMPLETIONS,
    "openai-embeddings": Api.EMBEDDINGS,
    "openai-responses": Api.RESPONSES,
    "messages": Api.MESSAGES,
    VERTEX: Api.MESSAGES,
}
ANTHROPIC_VERSION = "2023-06-01"

_TRANSLATORS = {(Api.CHAT, Api.MESSAGES): to_messages, (Api.MESSAGES, Api.CHAT): to_chat}
_ANTHROPIC_HEADERS = ("anthropic-version", "anthropic-beta")
# Vertex takes the model from the path, and answers 400 to the others.
_NOT_ON_VERTEX = (
    "model",
    "betas",
    "container",
    "context_management",
    "mcp_servers",
    "service_tier",
    "stream_options",
)


@dataclass(slots=True)
class ProviderRequest:
    api: Api  # What the provider will answer in.
    path: str
    body: bytes | None = None  # None: send the bytes as they are.
    set_headers: dict[str, str] = field(default_factory=dict)
    remove_headers: tuple[str, ...] = ()


def serves(api_format: str, client: Api | None) -> bool:
    upstream = FORMATS.get(api_format)
    return upstream is not None and (upstream is client or (client, upstream) in _TRANSLATORS)


def adapt(
    client: Api | None, api_format: str, body: bytes, path: str, config: Mapping[str, str]
) -> ProviderRequest:
    """Raises Untranslatable, naming the field, for a request that the provider cannot take."""
    if client is None or not serves(api_format, client):
        served = " or ".join(f"/v1/{api}" for api in Api if serves(api_format, api))
        advice = f"Call {served}." if served else f"Its apiFormat {api_format!r} is unknown."
        raise Untranslatable(None, f"This model's provider does not serve this endpoint. {advice}")
    request = ProviderRequest(FORMATS[api_format], path)
    if request.api is not client:
        translated = _TRANSLATORS[client, request.api](Fields.parse(body))
        request.body = msgspec.json.encode(translated)
        request.set_headers["content-type"] = "application/json"
        if api_format == "messages":
            request.set_headers["anthropic-version"] = ANTHROPIC_VERSION
        else:
            request.remove_headers = _ANTHROPIC_HEADERS
    elif client is Api.CHAT:
        _require_messages(body)
    if api_format == VERTEX:
        _edit_for_vertex(request, request.body or body, config)
    return request


def _top_level(body: bytes) -> dict[str, msgspec.Raw]:
    try:
        return msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError) as error:
        raise Untranslatable(None, f"The request body is not a JSON object: {error}") from None


def _require_messages(body: bytes) -> None:
    messages = bytes(_top_level(body).get("messages", b""))
    if not messages.startswith(b"[") or messages[1:].lstrip().startswith(b"]"):
        raise Untranslatable("messages", "messages must be a list of at least one message.")


def _edit_for_vertex(request: ProviderRequest, body: bytes, config: Mapping[str, str]) -> None:
    version = config.get("anthropicVersion")
    if not version:
        raise Untranslatable(
            None,
            "This model's provider lacks config.anthropicVersion. "
            "An administrator must set it, for example to vertex-2023-10-16.",
            status=500,
        )
    kept = {name: raw for name, raw in _top_level(body).items() if name not in _NOT_ON_VERTEX}
    request.body = msgspec.json.encode({**kept, "anthropic_version": version})
    request.remove_headers = _ANTHROPIC_HEADERS
    model, _, method = request.path.rpartition(":")
    if method in ("rawPredict", "streamRawPredict"):
        streamed = bytes(kept.get("stream", b"")) == b"true"
        request.path = f"{model}:{'streamRawPredict' if streamed else 'rawPredict'}"
