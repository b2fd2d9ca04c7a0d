"""Response body filters that keep a body readable for Kuadrant's filter."""

import codecs

from maas_operator.dataplane.dialects import kuadrant
from maas_operator.dataplane.dialects.bodies import MAX_REWRITTEN_BYTES
from maas_operator.dataplane.dialects.reply import Reply
from maas_operator.dataplane.enforcement import calls
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.refused import Refused

_TOO_LARGE = (
    f"The model's response is over {MAX_REWRITTEN_BYTES >> 20} MiB and is not a successful JSON "
    "object, so Kuadrant cannot process it. Request a shorter output."
)


class Utf8Aligner:
    """Emits only whole characters: Kuadrant drops a stream's chunk that is not valid UTF-8."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def feed(self, chunk: bytes) -> bytes:
        return self._decoder.decode(chunk).encode()

    def finish(self) -> bytes:
        return self._decoder.decode(b"", final=True).encode()


class TotalInserter:
    """Buffers a response that is not a stream, and gives it a total or marks it to bypass Kuadrant.

    A JSON object over `MAX_REWRITTEN_BYTES` is forwarded as it arrives, less its last chunk.
    """

    def __init__(self, exchange: Exchange, reply: Reply, runs_model: bool) -> None:
        self._exchange = exchange
        self._reply = reply
        self._runs_model = runs_model
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        response = self._exchange.response
        if response.hold and len(self._buffer) + len(chunk) > MAX_REWRITTEN_BYTES:
            start = (self._buffer or chunk)[:1024].lstrip()
            if not (self._is_successful and start.startswith(b"{")):
                raise Refused(502, "response_too_large", _TOO_LARGE)
            response.hold = False
            response.headers.remove("content-length")
        if response.hold or not chunk.strip():
            self._buffer += chunk
            return b""
        output, self._buffer = bytes(self._buffer), bytearray(chunk)
        return output

    def finish(self) -> bytes:
        exchange, body = self._exchange, bytes(self._buffer)
        self._buffer.clear()
        usage = calls.charge(exchange, self._runs_model)
        if not exchange.response.hold:
            return body if self._reply.has_total else kuadrant.append_total(body, usage)
        is_chargeable = self._is_successful and usage.total > 0
        output = kuadrant.ensure_total(exchange.api, body, usage) if is_chargeable else None
        if output is None:
            exchange.response.bypasses_filters = True
            return body
        if output is not body:
            exchange.response.headers.remove("content-length")
        return output

    @property
    def _is_successful(self) -> bool:
        return 200 <= self._reply.status < 300
