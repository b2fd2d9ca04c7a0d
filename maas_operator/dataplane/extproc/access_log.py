"""One log line for each request. It holds no header but the request's id, no query and no body."""

import asyncio
import sys
from time import perf_counter, time

import msgspec

from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Plugin

_FLUSH_SECONDS = 0.1
_LONGEST = 256


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    level: str
    ts: float
    msg: str
    request_id: str = msgspec.field(name="x-request-id")
    method: str
    path: str
    seconds: float
    model: str = ""
    provider: str = ""
    status: int = 0
    refusal: str = ""


_encode_lines = msgspec.json.Encoder().encode_lines


class AccessLog(Plugin):
    """Writes in batches: through structlog, a line would cost a fifth of a small request."""

    def __init__(self) -> None:
        self._lines: list[_Line] = []

    def on_close(self, exchange: Exchange) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        headers = exchange.headers.values
        self._lines.append(
            _Line(
                "info",
                time(),
                "request",
                _text(headers.get("x-request-id", "")),
                _text(headers.get(":method", "")),
                _text(exchange.path),
                int((perf_counter() - exchange.started) * 1e6) / 1e6,
                str(exchange.model.key) if exchange.model else "",
                exchange.upstream.provider.name if exchange.upstream else "",
                exchange.status,
                exchange.refusal,
            )
        )

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        sys.stderr.buffer.write(_encode_lines(lines))
        sys.stderr.buffer.flush()


def _text(value: str) -> str:
    return (value if value.isascii() else ascii(value))[:_LONGEST]
