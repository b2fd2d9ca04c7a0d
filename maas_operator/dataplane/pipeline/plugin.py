"""What a plugin can do, and when."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeAlias

from maas_operator.dataplane.pipeline.exchange import Exchange

Pending: TypeAlias = Awaitable[None] | None
"""None when a hook is done, which costs no task. Otherwise the I/O that completes it."""


class Plugin:
    """Override the hooks you need; the others cost nothing.

    One instance serves every request, so keep a request's own data in `exchange.state[self]`.
    Each hook runs on all plugins, in the configured order, before the next hook runs on any.
    Any hook but `on_close` may raise `Refused`, directly or from the awaitable it returns.

    An awaitable is never cancelled, so it must bound its own time. If the client hangs up
    meanwhile, it completes and `on_close` comes next.
    """

    def on_headers(self, exchange: Exchange) -> Pending:
        """The request's headers have arrived. Its body is not accepted until this is done."""
        return None

    def on_request(self, exchange: Exchange) -> Pending:
        """The whole request has arrived. Without a body, `exchange.body` is empty."""
        return None

    def on_response(self, exchange: Exchange) -> None:
        """The response's headers have arrived: edit them, or add to `response.filters`."""

    def on_response_end(self, exchange: Exchange) -> Pending:
        """The response is complete, and its last bytes wait until this is done. Called once.

        A model's stream is complete at its last event, since clients do not wait for more.
        """
        return None

    def on_close(self, exchange: Exchange) -> Pending:
        """The exchange is over, whether completed, refused, failed or abandoned.

        Called exactly once on every plugin, also on one whose other hooks were never reached.
        """
        return None


class BodyFilter(Protocol):
    """Reads or rewrites one response's body. Each filter is fed what the one before returned."""

    def feed(self, chunk: bytes, /) -> bytes:
        """Return what may leave now: `chunk` itself to observe, less to keep something back."""

    def finish(self) -> bytes:
        """Return the rest. Not called if the response is cut short."""


Factory: TypeAlias = Callable[[Mapping[str, Any]], Plugin]
"""Builds a plugin from the `parameters` of its configuration; ValueError rejects them."""
