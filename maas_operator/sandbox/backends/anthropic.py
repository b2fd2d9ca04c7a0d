"""Anthropic's API, direct or on Vertex: it checks its key and is as strict about requests."""

from aiohttp import web

from maas_operator.sandbox.backends import messages
from maas_operator.sandbox.backends.answer import Json
from maas_operator.sandbox.backends.simulator import Endpoint, RejectedError, Simulator

_MESSAGES = Endpoint("messages", messages.message, messages.message_events, messages.error)
_ON_VERTEX = (":rawPredict", ":streamRawPredict")
_OPTIONAL_FIELDS = {
    "cache_control",
    "metadata",
    "output_config",
    "stop_sequences",
    "stream",
    "system",
    "temperature",
    "thinking",
    "tool_choice",
    "tools",
    "top_k",
    "top_p",
}


def application(api_key: str) -> web.Application:
    def check(request: web.Request, call: Json) -> None:
        on_vertex = request.path.endswith(_ON_VERTEX)
        bearer = request.headers.get("authorization") == f"Bearer {api_key}"
        if not bearer and (on_vertex or request.headers.get("x-api-key") != api_key):
            raise RejectedError(401, "invalid x-api-key")
        if not on_vertex and "anthropic-version" not in request.headers:
            raise RejectedError(400, "anthropic-version: header is required")
        required = {"max_tokens", "messages", "anthropic_version" if on_vertex else "model"}
        if missing := required - call.keys():
            raise RejectedError(400, f"{min(missing)}: Field required")
        if extra := call.keys() - required - _OPTIONAL_FIELDS:
            raise RejectedError(400, f"{min(extra)}: Extra inputs are not permitted")
        for index, message in enumerate(call["messages"]):
            if message["role"] not in ("user", "assistant") or not message["content"]:
                raise RejectedError(400, f"messages.{index}: a user or assistant turn is required")

    return Simulator(dict.fromkeys(("/v1/messages", *_ON_VERTEX), _MESSAGES), check).application()
