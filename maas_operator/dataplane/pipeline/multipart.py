"""Just enough of multipart/form-data to read and replace a short text field."""

import re
from email.message import Message

from maas_operator.dataplane.pipeline.refused import Refused

MAX_PARTS = 1000
_MAX_CONTENT_TYPE = 256
_MAX_TEXT = 1024
_MAX_PART_HEADERS = 8192

# Strict on purpose: a spelling that parsers disagree on could hide a second `model`.
_DISPOSITION = re.compile(
    rb'content-disposition: *form-data; *name=(?:"([^"\\]*)"|([\w.\[\]-]+))'
    rb'((?:; *filename\*?=(?:"(?:[^"\\]|\\.)*"|[^";]*))*)',
    re.IGNORECASE,
)
_SINGLE = ("model", "stream")


class Form:
    def __init__(self, data: bytes, content_type: str) -> None:
        self._data = data
        self._spans: dict[str, tuple[int, int]] = {}
        self.file_size = 0
        delimiter = b"--" + _boundary(content_type)
        if not data.startswith(delimiter):
            raise _malformed("it does not start with its boundary")
        position = len(delimiter)
        for _ in range(MAX_PARTS + 1):
            if data.startswith(b"--", position):
                break
            position = self._read_part(position, delimiter)
        else:
            raise _malformed(f"it has more than {MAX_PARTS} parts")
        if data[position + 2 :].strip():
            raise _malformed("something follows its last boundary")
        self.texts = {
            name: data[start:end].decode(errors="replace")
            for name, (start, end) in self._spans.items()
            if end - start <= _MAX_TEXT
        }

    def replace(self, name: str, text: str) -> bytes:
        if name not in self._spans:
            raise _malformed(f"it has no `{name}` field")
        start, end = self._spans[name]
        return b"".join((self._data[:start], text.encode(), self._data[end:]))

    def _read_part(self, position: int, delimiter: bytes) -> int:
        data = self._data
        blank_line = data.find(b"\r\n\r\n", position, position + _MAX_PART_HEADERS)
        next_part = data.find(delimiter, position)
        start, end = blank_line + 4, next_part - 2
        if not (blank_line >= 0 and start <= end and data[position : position + 2] == b"\r\n"):
            raise _malformed("a part is incomplete")
        if data[end:next_part] != b"\r\n":
            raise _malformed("a part contains the boundary")
        name, is_file = _parse_disposition(data[position + 2 : blank_line])
        self.file_size += end - start if is_file else 0
        if name in _SINGLE and name in self._spans:
            raise _malformed(f"it has `{name}` twice")
        if name in _SINGLE and end - start > _MAX_TEXT:
            raise _malformed(f"`{name}` is longer than {_MAX_TEXT} bytes")
        self._spans[name] = start, end
        return next_part + len(delimiter)


def _boundary(content_type: str) -> bytes:
    if len(content_type) > _MAX_CONTENT_TYPE:
        # The standard library's parser takes quadratic time in the number of semicolons.
        raise _malformed(f"its Content-Type is longer than {_MAX_CONTENT_TYPE} characters")
    header = Message()
    header["content-type"] = content_type
    boundary = header.get_boundary()
    if not boundary or not boundary.isascii() or content_type.lower().count("boundary=") > 1:
        raise _malformed("its Content-Type does not name one boundary")
    return boundary.encode()


def _parse_disposition(headers: bytes) -> tuple[str, bool]:
    """Return a part's name, and whether it has a file name."""
    lines = [line for line in headers.splitlines() if b"content-disposition" in line.lower()]
    match = _DISPOSITION.fullmatch(lines[0]) if len(lines) == 1 else None
    if not match:
        raise _malformed('a part lacks a plain `Content-Disposition: form-data; name="..."`')
    return (match[1] or match[2] or b"").decode(errors="replace").casefold(), bool(match[3])


def _malformed(reason: str) -> Refused:
    return Refused(400, "invalid_form", f"The multipart form cannot be read: {reason}.")
