"""A gRPC server: five-byte message framing over HTTP/2. The only module that knows ngh2.

Everything runs in the socket's callback, with no task per call, and all that one read produces
leaves in one write. General gRPC servers for Python cost several times as much per call.
"""

import asyncio
import contextlib
import hmac
import ssl
import struct
from collections import deque
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, Protocol, cast

import ngh2
import structlog

log = structlog.get_logger()

# What Envoy may send before we have consumed anything: the bound on a paused call's memory.
STREAM_WINDOW = 128 << 10
# For a call that is consuming a large body, which then takes fewer reads and round trips.
_WIDE_WINDOW = 1 << 20
CONNECTION_WINDOW = 32 << 20
MAX_CALLS = 10_000

# More than a small request needs, yet all calls together cannot close the window with it.
_OWED_BYTES = 1500
_WRITE_SIZE = 256 << 10
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    # Envoy ends calls by resetting them, which the default takes for a rapid-reset attack.
    stream_reset_rate_limit=(1 << 40, 1 << 30),
    glitch_rate_limit=(1 << 40, 1 << 30),
)
_SETTINGS = {
    ngh2.Setting.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
    ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_CALLS,
}
_RESPONSE = ((b":status", b"200"), (b"content-type", b"application/grpc"))
_PREFIX = struct.Struct(">BI")


Payload = bytes | memoryview


class Status(IntEnum):
    OK = 0
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAUTHENTICATED = 16


def prefix(length: int) -> bytes:
    """What precedes a message of this length."""
    return _PREFIX.pack(0, length)


def frame(message: bytes) -> bytes:
    return _PREFIX.pack(0, len(message)) + message


class Handler(Protocol):
    def on_message(self, message: Payload, /) -> None: ...

    def on_close(self) -> None:
        """The call is over, for any reason. Called once."""


class Call:
    """One gRPC call. It ends when either side finishes it or the connection is lost."""

    __slots__ = (
        "_backlog", "_connection", "_h2", "_handler", "_id", "_missing", "_parts", "_paused",
        "_unacknowledged",
    )  # fmt: skip

    def __init__(self, connection: "Connection", stream_id: int) -> None:
        self._connection = connection
        self._h2 = connection.h2
        self._id = stream_id
        self._handler: Handler | None = None
        self._parts: list[bytes] = []
        self._missing = 0
        self._backlog: deque[Payload | None] | None = None
        self._paused = False
        self._unacknowledged = 0

    def send(self, framed: bytes) -> None:
        try:  # noqa: SIM105 - suppress() costs more than the send
            self._h2.send_data(self._id, framed)
        except (ngh2.StreamProtocolError, ngh2.ConnectionStateError):
            pass  # The peer has left, and the event that says so is on its way.

    def finish(self, status: Status = Status.OK, message: str = "") -> None:
        trailers = [(b"grpc-status", b"%d" % status)]
        if message:
            trailers.append((b"grpc-message", message.encode()))
        try:  # noqa: SIM105
            self._h2.send_trailers(self._id, trailers)
        except (ngh2.StreamProtocolError, ngh2.ConnectionStateError):
            pass
        self.close()

    def pause(self) -> None:
        """Deliver no message, and grant the peer no more room, until `resume`."""
        self._paused = True

    def resume(self, first: Callable[[], None]) -> None:
        """Run `first`, which may pause again; then catch up, and write what was sent."""
        self._paused = False
        first()
        while self._backlog and not self._paused:
            self.deliver(self._backlog.popleft())
        self._connection.flush_soon()

    def start(self, handler: Handler) -> None:
        self._handler = handler

    def receive(self, data: bytes) -> None:
        size = len(data)
        self._unacknowledged += size
        if self._unacknowledged > _OWED_BYTES:
            self._connection.owed.add(self)
        handler = self._handler
        if handler is None:
            return
        # Nearly always, a frame is exactly one message.
        if not (self._parts or self._paused) and int.from_bytes(data[:5]) == size - 5:
            handler.on_message(data[5:])
        else:
            self._assemble(data)

    def _assemble(self, data: bytes) -> None:
        """Cut the stream's bytes into messages, wherever HTTP/2 happened to cut them."""
        if self._parts:
            self._parts.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(self._parts)
            self._parts.clear()
        start, size = 0, len(data)
        while start < size:
            end = start + 5
            if end <= size:
                compressed, length = _PREFIX.unpack_from(data, start)
                if compressed or length > self._connection.max_message:
                    self._reject(compressed)
                    return
                end += length
            if end > size:
                self._parts.append(data[start:])
                self._missing = end - size
                return
            self.deliver(memoryview(data)[start + 5 : end])
            start = end

    def deliver(self, message: Payload | None) -> None:
        """Pass on a message, or None for the end of the peer's side."""
        if self._handler is None:
            return
        if self._paused:
            if self._backlog is None:
                self._backlog = deque()
            self._backlog.append(message)
        elif message is not None:
            self._handler.on_message(message)
        elif self._parts:
            self.finish(Status.INTERNAL, "the call ended inside a message")
        else:
            self.finish()

    def acknowledge(self) -> bool:
        """Let the peer send more, unless we are behind. Tell whether that happened."""
        if self._handler and (self._paused or self._h2.queued_body_size(self._id) > STREAM_WINDOW):
            return False
        if self._handler and self._unacknowledged >= STREAM_WINDOW // 2:
            with contextlib.suppress(ngh2.StreamUnavailableError):
                self._h2.set_local_window_size(_WIDE_WINDOW, stream_id=self._id)
        if self._unacknowledged:
            self._h2.acknowledge_received_data(self._unacknowledged, self._id)
            self._unacknowledged = 0
        return True

    def close(self) -> None:
        handler, self._handler = self._handler, None
        if handler:
            self._parts.clear()
            self._backlog = None
            handler.on_close()

    def _reject(self, compressed: int) -> None:
        if compressed:
            self.finish(Status.UNIMPLEMENTED, "compressed messages are not supported")
        else:
            limit = self._connection.max_message
            self.finish(Status.RESOURCE_EXHAUSTED, f"a message is larger than {limit} bytes")


Methods = Mapping[bytes, Callable[[Call], Handler]]


class Connection(asyncio.Protocol):
    def __init__(self, server: "Server") -> None:
        self.h2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self.max_message = server.max_message
        self.calls: dict[int, Call] = {}
        self._server = server
        self.owed: set[Call] = set()
        self._writable = True
        self._flush_due = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self)
        self.h2.initiate_connection(_SETTINGS)
        self.h2.set_local_window_size(CONNECTION_WINDOW)
        self._flush()

    def data_received(self, data: bytes) -> None:
        try:
            self.h2.receive_data(data)
        except ngh2.NGH2Error as error:
            log.warning("dropped a connection that broke HTTP/2", error=str(error))
            self._transport.abort()
            return
        calls = self.calls
        events: list[Any] = self.h2.events()
        for event in events:
            kind = type(event)
            if kind is ngh2.DataReceived:
                call = calls[event.stream_id]
                call.receive(event.data)
                if event.end_stream:
                    call.deliver(None)
            elif kind is ngh2.RequestReceived:
                self._open(event)
            elif kind is ngh2.StreamClosed:
                self._forget(event.stream_id)
        self._flush()

    def pause_writing(self) -> None:
        self._writable = False
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._writable = True
        self._transport.resume_reading()
        self.flush_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        self._writable = False
        self._server.connections.discard(self)
        self._end_calls()

    def flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush_later)

    def go_away(self) -> None:
        """Tell the peer to start its next calls elsewhere. Those under way are unharmed."""
        with contextlib.suppress(ngh2.NGH2Error):
            self.h2.send_shutdown_notice()
        self._flush()

    def close(self) -> None:
        self._transport.close()
        self._end_calls()

    def _end_calls(self) -> None:
        self.owed.clear()
        while self.calls:
            self.calls.popitem()[1].close()

    def _open(self, event: ngh2.RequestReceived) -> None:
        call = self.calls[event.stream_id] = Call(self, event.stream_id)
        try:
            self.h2.send_response(event.stream_id, _RESPONSE)
        except ngh2.NGH2Error:
            return  # Opened and reset within one read.
        metadata = dict(event.headers)
        if not self._server.is_authenticated(metadata):
            call.finish(Status.UNAUTHENTICATED, "the caller is not this sidecar's Gateway")
            return
        method = self._server.methods.get(metadata.get(b":path", b""))
        if method is None:
            call.finish(Status.UNIMPLEMENTED, "unknown method")
            return
        call.start(method(call))
        if event.end_stream:
            call.deliver(None)

    def _forget(self, stream_id: int) -> None:
        if call := self.calls.pop(stream_id, None):
            call.close()
            call.acknowledge()

    def _flush_later(self) -> None:
        self._flush_due = False
        self._flush()

    def _flush(self) -> None:
        if not self._writable or self._transport.is_closing():
            return
        h2 = self.h2
        try:
            self._write()
            if self.owed:
                self.owed = {call for call in self.owed if not call.acknowledge()}
                self._write()
        except ngh2.ConnectionStateError:
            self.close()
            return
        # Writing a call's trailers may have closed its stream.
        for event in h2.events():
            if type(event) is ngh2.StreamClosed:
                self._forget(event.stream_id)
        if not h2.want_read:
            self.close()

    def _write(self) -> None:
        # In pieces, or a large body would be copied whole for the socket, and again for TLS.
        while self._writable and (output := self.h2.data_to_send(_WRITE_SIZE)):
            self._transport.write(output)
            if len(output) < _WRITE_SIZE:
                return


class Server:
    def __init__(self, methods: Methods, max_message: int, token: str = "") -> None:
        """With `token`, every call must carry it as a bearer token."""
        self.methods = methods
        self._authorization = f"Bearer {token}".encode() if token else None
        self.max_message = max_message
        self.connections: set[Connection] = set()
        self._listener: asyncio.Server | None = None

    def is_authenticated(self, metadata: Mapping[bytes, bytes]) -> bool:
        expected = self._authorization
        return not expected or hmac.compare_digest(metadata.get(b"authorization", b""), expected)

    async def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(self), host or None, port, ssl=tls, backlog=1024
        )

    @property
    def open_calls(self) -> int:
        return sum(len(connection.calls) for connection in self.connections)

    def unsent(self) -> int:
        return sum(connection.h2.queued_body_size() for connection in self.connections)

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in list(self.connections):
            connection.go_away()

    def close(self) -> None:
        self.stop_listening()
        for connection in list(self.connections):
            connection.close()
