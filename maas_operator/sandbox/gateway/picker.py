"""Istio's endpoint-picker filter for InferencePools, and a fake picker that records its calls."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from maas_operator.dataplane.extproc import grpc, wire_pb2
from maas_operator.dataplane.extproc.session import PROCESS
from maas_operator.resources.base import Object
from maas_operator.sandbox.envoy import TYPE, build_http_filter
from maas_operator.sandbox.process import LOOPBACK, free_port

PICKER_CLUSTER = "endpoint-picker"
PICKER_FILTER_NAME = "envoy.filters.http.ext_proc"

PICKER_FILTER = build_http_filter(
    PICKER_FILTER_NAME,
    "ext_proc.v3.ExternalProcessor",
    grpc_service={"envoy_grpc": {"cluster_name": "dummy"}, "timeout": "10s"},
    failure_mode_allow=True,
    processing_mode={"request_header_mode": "SKIP", "response_header_mode": "SKIP"},
    message_timeout="1000s",
    metadata_options={
        "forwarding_namespaces": {"untyped": ["envoy.lb"]},
        "receiving_namespaces": {"untyped": ["envoy.lb"]},
    },
)
"""It does nothing on a route without `PICKER_ROUTE_OVERRIDE`."""

PICKER_ROUTE_OVERRIDE: Object = {
    "@type": TYPE + "extensions.filters.http.ext_proc.v3.ExtProcPerRoute",
    "overrides": {
        "failure_mode_allow": False,
        "grpc_service": {"envoy_grpc": {"cluster_name": PICKER_CLUSTER}},
        "processing_mode": {
            f"{direction}_{part}_mode": "FULL_DUPLEX_STREAMED" if part == "body" else "SEND"
            for direction in ("request", "response")
            for part in ("header", "body", "trailer")
        },
    },
}

_MAX_RECORDED_REQUESTS = 10_000
_MAX_MESSAGE_BYTES = 64 << 20


class EndpointPicker:
    """Changes nothing. Like the real picker, it buffers a response that is not an event stream."""

    def __init__(self) -> None:
        self.port = free_port()
        self.requests: deque[dict[str, str]] = deque(maxlen=_MAX_RECORDED_REQUESTS)
        """The headers of each request."""

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[None]:
        methods = {PROCESS: lambda call: _PickerSession(call, self.requests)}
        server = grpc.Server(methods, _MAX_MESSAGE_BYTES)
        await server.listen(LOOPBACK, self.port)
        try:
            yield
        finally:
            server.close()


class _PickerSession:
    def __init__(self, call: grpc.Call, requests: deque[dict[str, str]]) -> None:
        self._call = call
        self._requests = requests
        self._response_buffer: bytearray | None = None

    def on_message(self, message: grpc.Payload, /) -> None:
        request = wire_pb2.ProcessingRequest.FromString(bytes(message))
        message_type = request.WhichOneof("request") or ""
        response = wire_pb2.ProcessingResponse()
        reply = getattr(response, message_type)
        reply.SetInParent()
        if message_type == "request_headers":
            self._requests.append(_decode_headers(request.request_headers))
        elif message_type == "response_headers":
            content_type = _decode_headers(request.response_headers).get("content-type", "")
            self._response_buffer = None if "text/event-stream" in content_type else bytearray()
        elif message_type.endswith("_body"):
            chunk = getattr(request, message_type)
            if message_type == "response_body" and self._response_buffer is not None:
                self._response_buffer += chunk.body
                if not chunk.end_of_stream:
                    return
                chunk.body = bytes(self._response_buffer)
            reply.response.body_mutation.streamed_response.CopyFrom(chunk)
        self._call.send(grpc.frame(response.SerializeToString()))

    def on_close(self) -> None:
        pass


def _decode_headers(message: wire_pb2.HttpHeaders) -> dict[str, str]:
    return {header.key: header.raw_value.decode("latin-1") for header in message.headers.headers}
