"""Reading a request so that no field goes unnoticed: what is not taken is refused by name."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeVar

import msgspec

from maas_operator.dataplane.dialects.errors import Untranslatable
from maas_operator.dataplane.dialects.structure import has_more_values

Json = dict[str, Any]
T = TypeVar("T")

MAX_VALUES = 200_000

_NOUNS: dict[type, str] = {
    bool: "true or false",
    dict: "an object",
    float: "a number",
    int: "an integer",
    list: "a list",
    str: "a string",
}
_MAX_NAME = 100  # Names come from the client and go back in the error.


class Fields:
    """One JSON object of a request. A null counts as absent."""

    __slots__ = ("_left", "_path")

    def __init__(self, value: object, path: str) -> None:
        if not isinstance(value, dict):
            raise Untranslatable(path or None, f"{path or 'The request body'} must be an object.")
        self._left: Json = value
        self._path = path

    @classmethod
    def parse(cls, body: bytes) -> "Fields":
        if has_more_values(body, MAX_VALUES):
            message = f"A request of over {MAX_VALUES:,} JSON values is not translated. Send less."
            raise Untranslatable(None, message, status=413)
        try:
            return cls(msgspec.json.decode(body), "")
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Untranslatable(None, f"The request body is not valid JSON: {error}") from None

    def holds(self, name: str, kind: type) -> bool:
        return type(self._left.get(name)) is kind

    def take(self, name: str, kind: type[T]) -> T | None:
        value: T | None = self._left.pop(name, None)
        if not (value is None or type(value) is kind or (kind is float and type(value) is int)):
            self.invalid(name, f"must be {_NOUNS[kind]}")
        return value

    def need(self, name: str, kind: type[T]) -> T:
        value = self.take(name, kind)
        if value is None:
            self.invalid(name, "is required")
        return value

    def child(self, name: str) -> "Fields":
        """The object under `name`; an empty one if there is none."""
        return Fields(self.take(name, dict) or {}, self._name(name))

    def children(self, name: str) -> Iterator["Fields"]:
        path = self._name(name)
        for index, item in enumerate(self.take(name, list) or ()):
            yield Fields(item, f"{path}[{index}]")

    def parts(self, name: str) -> Iterator["Fields"]:
        """Content, where a bare string stands for one text part."""
        if self.holds(name, str):
            return iter([Fields({"type": "text", "text": self._left.pop(name)}, self._name(name))])
        return self.children(name)

    def skip(self, *names: str) -> None:
        for name in names:
            self._left.pop(name, None)

    def done(self, defaults: Mapping[str, object] | None = None) -> None:
        """Refuses what is left, unless it is empty or asks for what happens anyway."""
        for name, value in self._left.items():
            if value not in (None, [], {}) and not (defaults and defaults.get(name) == value):
                self.refuse(name)

    def refuse(self, name: str, value: str | None = None) -> NoReturn:
        what = "" if value is None else f"is {value[:_MAX_NAME]!r}, which "
        self.invalid(
            name,
            f"{what}cannot be translated for this model's provider. "
            "Leave it out, or call the model in its provider's own API",
        )

    def invalid(self, name: str, problem: str) -> NoReturn:
        field = self._name(name[:_MAX_NAME])
        raise Untranslatable(field, f"{field} {problem}.")

    def _name(self, name: str) -> str:
        return f"{self._path}.{name}" if self._path else name


def present(**fields: object) -> Json:
    """An object of the fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}
