"""Refusing a request, in the error format of its family of routes."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from maas_operator.resources.base import Object

MAX_PROBLEMS = 10

_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error"}


class Family(Enum):
    """Also the tags of the OpenAPI document."""

    KEYS = "API keys"
    CATALOG = "Models and subscriptions"
    TENANTS = "Tenants"


class RequestFailedError(Exception):
    def __init__(self, status: int, message: str, *, code: str = "", details: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.details = details

    def body(self, family: Family) -> Object:
        if family is Family.CATALOG:
            kind = _OPENAI_TYPES.get(self.status, "server_error")
            return {"error": {"message": str(self), "type": kind}}
        if family is Family.TENANTS:
            return {"error": str(self), "details": self.details or str(self)}
        return {"error": str(self)} | ({"code": self.code} if self.code else {})


def explain(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's findings as one text that names each field and repeats no value."""
    lines = []
    for problem in list(problems)[:MAX_PROBLEMS]:
        field = ".".join(str(part)[:64] for part in problem["loc"] if part != "body")
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown field; remove it"
        if problem["type"] == "json_invalid" or not (field or problem["type"] == "value_error"):
            field, message = "", "the body must be a JSON object"
        lines.append(f"{field}: {message}" if field else message)
    return "; ".join(lines).encode(errors="replace").decode()
