"""What every kind of response has in common."""

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.usage import Meter, Usage


class Reply:
    """Bytes from the backend go in, bytes for the client come out. Bad input never raises."""

    rewrites = False  # The length may change.
    whole = False  # All output comes from `finish`, as JSON, and `status` may change until then.
    over = False  # A stream's last event has passed: the client may leave before the body ends.
    has_total = False  # A document reports `usage.total_tokens`. Valid once `usage` was read.

    def __init__(self, client: Api | None, status: int, prompt_tokens: int) -> None:
        self.status = status
        self._client = client
        self._meter = Meter(prompt_tokens)

    @property
    def usage(self) -> Usage:
        """What the call used. Ask once the response is over, has ended or was cut off."""
        return self._meter.usage

    def feed(self, chunk: bytes) -> bytes:
        return chunk

    def finish(self) -> bytes:
        return b""
