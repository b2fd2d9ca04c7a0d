"""Which inference API a request speaks."""

from enum import StrEnum


class Api(StrEnum):
    """The value is the API's path below `/v1/`."""

    CHAT = "chat/completions"
    COMPLETIONS = "completions"
    EMBEDDINGS = "embeddings"
    MESSAGES = "messages"
    RESPONSES = "responses"


_BY_PATH = {api.value: api for api in Api}


def api_of(path: str) -> Api | None:
    """The API that a path ends in, whatever its prefix, query or trailing slash."""
    _, version, rest = path.partition("?")[0].rpartition("/v1/")
    return _BY_PATH.get(rest.rstrip("/")) if version else None
