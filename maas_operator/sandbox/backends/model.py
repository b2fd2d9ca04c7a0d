"""A model server that speaks every API, as vLLM does, under any path prefix and model name."""

from aiohttp import web

from maas_operator.sandbox.backends import chat, messages, responses
from maas_operator.sandbox.backends.answer import Json
from maas_operator.sandbox.backends.simulator import Endpoint, RejectedError, Simulator

_ENDPOINTS = {
    "/chat/completions": Endpoint("messages", chat.chat, chat.chat_events, chat.error),
    "/v1/completions": Endpoint("prompt", chat.completion, chat.completion_events, chat.error),
    "/v1/embeddings": Endpoint("input", chat.embeddings, None, chat.error),
    "/v1/messages": Endpoint("messages", messages.message, messages.message_events, messages.error),
    "/v1/responses": Endpoint("input", responses.response, responses.response_events, chat.error),
}


def application(api_key: str | None = None) -> web.Application:
    """With `api_key` it plays a provider, and takes the key as OpenAI or Azure does."""

    def check(request: web.Request, call: Json) -> None:
        bearer = request.headers.get("authorization") == f"Bearer {api_key}"
        if api_key and not bearer and request.headers.get("api-key") != api_key:
            raise RejectedError(401, "Incorrect API key provided.")
        if call.get("stream_options") and not call.get("stream"):
            raise RejectedError(400, "stream_options is allowed only when stream is true.")

    return Simulator(_ENDPOINTS, check).application()
