"""The shape of JSON that is too large to decode, found without a Python loop over its bytes."""

_SLICE = 64 << 10


class Punctuation:
    """Picks out of JSON, cut anywhere, those of `marks` that stand outside strings."""

    __slots__ = ("_escaped", "_others", "in_string")

    def __init__(self, marks: bytes) -> None:
        self._others = bytes(range(256)).translate(None, b'"' + marks)
        self._escaped = False
        self.in_string = False

    def feed(self, text: bytes) -> bytes:
        if self._escaped and text:
            text, self._escaped = text[1:], False
        if b"\\" in text:
            text = text.replace(b"\\\\", b"")
            self._escaped = text.endswith(b"\\")
            text = text.replace(b'\\"', b"")
        pieces = text.translate(None, self._others).split(b'"')
        outside = b"".join(pieces[self.in_string :: 2])
        self.in_string ^= len(pieces) % 2 == 0
        return outside


def has_more_values(document: bytes, limit: int) -> bool:
    """Decoded, a small value takes thirty times its size, so size alone does not bound memory."""
    if len(document) <= limit:
        return False
    punctuation, values = Punctuation(b"[{,"), 0
    for start in range(0, len(document), _SLICE):
        values += len(punctuation.feed(document[start : start + _SLICE]))
        if values > limit:
            return True
    return False
