"""A request's body: read on demand, and re-encoded only if a plugin changes it."""

import codecs
import itertools
import operator
from collections.abc import Collection
from typing import Any

import msgspec

from maas_operator.dataplane.pipeline.multipart import Form
from maas_operator.dataplane.pipeline.refused import Refused

# Decoded, a mass of tiny values takes some thirty times its size.
MAX_FIELD_BYTES = 64 << 10
MAX_FIELDS = 10_000

_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class _Key(str):
    """Hashed by identity, so that a repeated key is kept and can be noticed."""

    __slots__ = ()
    __hash__ = object.__hash__


# Values stay raw: a long prompt is skipped, not built, and numbers keep every digit.
_decode_object = msgspec.json.Decoder(dict[_Key, msgspec.Raw], dec_hook=operator.call).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_EMPTY_STRING = msgspec.Raw(b'""')


class Body:
    """The top-level fields of a JSON object or a multipart form.

    Names are matched without regard to case, as backends written in Go match them. Otherwise
    `{"model": "a", "Model": "b"}` would mean one thing to us and another to them.
    """

    __slots__ = ("_content_type", "_data", "_fields", "_form", "_keys", "_problem", "changed")

    def __init__(self, data: bytes, content_type: str = "", content_encoding: str = "") -> None:
        self._data: bytes | None = data
        self._content_type = content_type
        self._fields: dict[str, Any] | None = None
        self._keys: list[str] = []
        self._form: Form | None = None
        self._problem: tuple[int, str, str] | None = None
        self.changed = False
        if data and content_encoding not in ("", "identity"):
            self._fields = {}
            self._problem = (
                415,
                "unsupported_content_encoding",
                "The request body is compressed. Send it without Content-Encoding.",
            )

    @property
    def data(self) -> bytes:
        """The bytes to forward: the client's own, unless something was changed."""
        if self._data is None:
            self._data = _encode(
                dict(zip(map(str, self._keys), self._read().values(), strict=True))
            )
        return self._data

    @property
    def is_form(self) -> bool:
        return self._content_type[:19].lower() == "multipart/form-data"

    @property
    def claims_fields(self) -> bool:
        """Whether its Content-Type is one that a backend would look for `model` in."""
        return "json" in self._content_type.lower() or self.is_form

    @property
    def file_size(self) -> int:
        """The bytes that a form's uploaded files take."""
        if self.is_form:
            self._read()
        return self._form.file_size if self._form else 0

    def get(self, name: str) -> Any:
        """The field with this lower-case name; None if absent, or if the body is unreadable."""
        fields = self._fields
        raw = (self._read() if fields is None else fields).get(name)
        if raw is None or self._form:
            return raw
        if len(raw) > MAX_FIELD_BYTES:
            raise Refused(400, "invalid_json", f"`{name}` is over {MAX_FIELD_BYTES} bytes long.")
        try:
            return _decode(raw)
        except (ValueError, RecursionError) as error:
            raise Refused(400, "invalid_json", f"`{name}` cannot be read: {error}.") from None

    def is_empty(self, name: str) -> bool:
        raw = self._read().get(name)
        return raw is not None and raw in ("", _EMPTY_STRING)

    def set(self, name: str, value: Any) -> None:
        """Change one field. The others keep their order and their bytes."""
        self.require_readable()
        fields = self._read()
        if self._form:
            self._data = self._form.replace(name, value)
            self._fields = None
        else:
            if name not in fields:
                self._keys.append(name)
            fields[name] = msgspec.Raw(_encode(value))
            self._data = None
        self.changed = True

    def lower_names(self, names: Collection[str]) -> None:
        """Respell those of these lower-case JSON fields that the client sent in another case.

        A case-sensitive backend would otherwise ignore a field that we have read.
        """
        fields = self._read()
        for index, name in enumerate(() if self._form else fields):
            if name in names and self._keys[index] != name:
                self._keys[index], self._data, self.changed = name, None, True

    def replace(self, data: bytes) -> None:
        """Swap the whole body for another JSON object."""
        self._data, self._content_type = data, "application/json"
        self._fields = self._form = self._problem = None
        self.changed = True

    def require_readable(self) -> None:
        """Refuse a body that could hide a field from us. An empty one hides nothing."""
        if self._fields is None:
            self._read()
        if self._problem:
            raise Refused(*self._problem)

    def _read(self) -> dict[str, Any]:
        if self._fields is None:
            try:
                self._fields = self._parse(self._data or b"")
            except Refused as problem:
                self._fields = {}
                # The exception itself would keep the body alive, through its traceback.
                self._problem = problem.status, problem.code, problem.message
        return self._fields

    def _parse(self, data: bytes) -> dict[str, Any]:
        members: dict[Any, Any]
        if not data:
            return {}
        if self.is_form:
            self._form = Form(data, self._content_type)
            return self._form.texts
        try:
            # A field takes five bytes or more, so a short body needs no counting.
            members = _decode_object(data) if len(data) < 5 * MAX_FIELDS else _decode_counting(data)
        except (ValueError, RecursionError) as error:
            cause = "it starts with a byte-order mark" if data.startswith(_BOMS) else error
            message = f"The request body is not a JSON object: {cause}."
            raise Refused(400, "invalid_json", message) from None
        self._keys = list(members)
        fields = {key.casefold(): value for key, value in members.items()}
        if len(fields) < len(members):
            raise _repeated(self._keys)
        return fields


def _decode_counting(data: bytes) -> dict[_Key, msgspec.Raw]:
    numbers = itertools.count(1)

    def key(_: type, text: str) -> _Key:
        if next(numbers) > MAX_FIELDS:
            raise Refused(400, "invalid_json", f"The request body has over {MAX_FIELDS} fields.")
        return _Key(text)

    return msgspec.json.decode(data, type=dict[_Key, msgspec.Raw], dec_hook=key)


def _repeated(keys: list[str]) -> Refused:
    seen: set[str] = set()
    for key in map(str.casefold, keys):
        if key in seen:
            break
        seen.add(key)
    return Refused(
        400, "duplicate_field", f"The request body has `{key[:64]}` twice. Send it once."
    )


NO_BODY = Body(b"")
