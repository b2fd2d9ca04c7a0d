"""Uvicorn, set up for long-lived connections from Envoy and Authorino."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

GRACE_SECONDS = 15
IDLE_SECONDS = 3900
"""Longer than Envoy and Authorino keep an idle connection, so that they always close first."""


class Server(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, host: str, port: int, tls: ssl.SSLContext | None, shutdown_delay: int
    ) -> None:
        config = uvicorn.Config(
            app,
            host=host,
            port=port,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            http=_Connection,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_lame_duck=shutdown_delay,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has them, and sets `should_exit`.


class _Connection(HttpToolsProtocol):
    def shutdown(self) -> None:
        super().shutdown()
        # An idle client does not read, so it would never answer the closing of TLS.
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            self.transport.abort()
