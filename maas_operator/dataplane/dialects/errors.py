"""Error bodies that each dialect's SDK can read."""

from typing import Any

import msgspec

from maas_operator.dataplane.dialects.apis import Api

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Untranslatable(ValueError):  # noqa: N818
    """A request that cannot be put to its provider. The message names the field."""

    def __init__(self, field: str | None, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.field = field
        self.status = status


def error_body(
    api: Api | None, status: int, message: str, code: str | None = None, param: str | None = None
) -> bytes:
    """Anthropic's shape for Messages, OpenAI's for everything else."""
    kind = _TYPES.get(status) or ("api_error" if status >= 500 else "invalid_request_error")
    return _encode(api, kind, message, code, param)


def translate_error(client: Api | None, status: int, body: bytes) -> bytes:
    """A provider's error, whatever its shape, in the client's dialect."""
    error = _find_error(body)
    message, kind = error.get("message"), error.get("type")
    if not isinstance(message, str):
        message = f"The model's provider answered {status} with no readable error."
    if client is Api.MESSAGES or not isinstance(kind, str):
        # Anthropic's types are a closed set, so they follow from the status.
        return error_body(client, status, message)
    return _encode(client, kind, message, kind, None)


def _find_error(body: bytes) -> dict[str, Any]:
    try:
        document = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return {}
    if isinstance(document, list) and document:  # Vertex wraps its errors in a list.
        document = document[0]
    if not isinstance(document, dict):
        return {}
    error = document.get("error", document)  # Older vLLM has the fields at the top.
    return error if isinstance(error, dict) else {"message": error}


def _encode(api: Api | None, kind: str, message: str, code: str | None, param: str | None) -> bytes:
    if api is Api.MESSAGES:
        return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": message}})
    error = {"message": message, "type": kind, "param": param, "code": code}
    return msgspec.json.encode({"error": error})
