"""How a caller tells a simulated model to behave: `x-simulate-<field>` request headers."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

_PREFIX = "x-simulate-"
_Count = Annotated[int, Meta(ge=0, le=1_000_000)]
_Seconds = Annotated[float, Meta(ge=0, le=600)]


class Script(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    input_tokens: _Count | None = None
    """Instead of one for each word of the prompt."""
    output_tokens: _Count | None = None
    """Instead of a short echo of the prompt. The request's own limit still applies."""
    cached_tokens: _Count = 0
    """Read from the cache, on top of the input tokens."""
    cache_write_tokens: _Count = 0
    omit_usage: bool = False
    plain_text: bool = False
    """Send only the output's text, as `text/plain`."""
    reset: bool = False
    """Close the connection without a response."""
    status: Annotated[int, Meta(ge=400, le=599)] | None = None
    """Answer with this error."""
    delay: _Seconds = 0
    """Before a plain reply, or between the tokens of a stream."""
    gate: str | None = None
    """Stall until `POST /simulator/gates/<gate>`."""
    gate_after: _Count = 0
    """How many tokens a stream sends before it stalls."""
    fail_after: _Count | None = None
    """How many tokens a stream sends before it ends with an error event."""
    cut: _Count = 0
    """Write each event, or the plain reply, in two pieces: cut here, modulo its length."""

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Script":
        lowered = ((name.lower(), value) for name, value in headers.items())
        given = {name[len(_PREFIX) :]: value for name, value in lowered if name.startswith(_PREFIX)}
        return msgspec.convert(given, cls, strict=False)
