"""Finds the top-level `usage` of a JSON reply too large to keep.

Reading only the end would not do: a client can have text echoed after the usage, and can have
a `usage` object of its own making echoed in a tool's schema or arguments.
"""

import re

from maas_operator.dataplane.dialects import wire
from maas_operator.dataplane.dialects.reported_usage import ReportedUsage
from maas_operator.dataplane.dialects.structure import Punctuation

_USAGE = re.compile(rb'"usage"\s{0,16}:\s{0,16}\{')
_BRACE = re.compile(rb"[{}]")
_LOOKAHEAD = 4096  # Longer than any usage object.


class UsageScanner:
    __slots__ = ("_braces", "_depth", "_unread", "usage")

    def __init__(self) -> None:
        self._unread = b""
        self._depth = 0
        self._braces = Punctuation(b"{}")
        self.usage: ReportedUsage | None = None

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if len(self._unread) > 2 * _LOOKAHEAD:
            self._scan(len(self._unread) - _LOOKAHEAD)

    def finish(self) -> None:
        self._scan(len(self._unread))

    def _scan(self, end: int) -> None:
        data, position = self._unread, 0
        for found in _USAGE.finditer(data):
            if found.start() >= end:
                break
            self._follow(data[position : found.start()])
            position = found.start()
            if self._depth == 1 and not self._braces.in_string:
                self.usage = _usage_at(data[position : position + _LOOKAHEAD]) or self.usage
        self._follow(data[position:end])
        self._unread = data[end:]

    def _follow(self, text: bytes) -> None:
        braces = self._braces.feed(text)
        self._depth += braces.count(b"{") - braces.count(b"}")


def _usage_at(text: bytes) -> ReportedUsage | None:
    depth = 0
    for brace in _BRACE.finditer(text):
        depth += 1 if brace[0] == b"{" else -1
        if depth == 0:
            return wire.salvage_usage(b"{%b}" % text[: brace.end()])
    return None
