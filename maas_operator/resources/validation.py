"""Reading an object into its model, and saying which fields stand in the way."""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from maas_operator.resources.base import STORED, Object, Resource
from maas_operator.resources.kinds import AnyKind, Kind

R = TypeVar("R", bound=Resource)

_SHOWN_VALUE = 60


class InvalidObjectError(ValueError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


def read_stored(kind: Kind[R], raw: Object) -> R:
    """Reads what a cluster holds. Our own kinds are read without the status that we wrote."""
    try:
        return kind.model.model_validate(_declared(raw) if kind.ours else raw, context=STORED)
    except ValidationError as error:
        raise InvalidObjectError([_describe(detail) for detail in error.errors()]) from None


def find_problems(kind: AnyKind, raw: Object) -> list[str]:
    """Everything that is wrong with a new object of our own kinds, one line a field."""
    declared = _declared(raw) | {"metadata": {"name": raw["metadata"].get("name", "")}}
    try:
        resource = kind.model.model_validate(declared, extra="forbid")
    except ValidationError as error:
        return [_describe(detail) for detail in error.errors()]
    return [f"metadata.name: {rule.message}" for rule in resource.rules if not rule.holds(resource)]


def _declared(raw: Object) -> Object:
    return {name: raw[name] for name in raw if name not in ("apiVersion", "kind", "status")}


def _describe(detail: ErrorDetails) -> str:
    path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in detail["loc"])[1:]
    match detail["type"]:
        case "missing":
            return f"{path}: required; add it"
        case "extra_forbidden":
            return f"{path}: unknown field; check its spelling and indentation"
        case "model_type":
            return f"{path}: should be an object{_shown(detail['input'])}"
        case "string_type":
            return f"{path}: should be text{_shown(detail['input'])}; put it in quotes"
        case _:
            message = detail["msg"].removeprefix("Input ").removeprefix("String ")
            return f"{path}: {message}{_shown(detail['input'])}"


def _shown(value: Any) -> str:
    return "" if isinstance(value, dict | list) else f" (got {repr(value)[:_SHOWN_VALUE]})"
