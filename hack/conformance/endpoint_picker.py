"""An InferencePool's endpoint picker that records requests: ext_proc over gRPC, in full duplex.

The sandbox's picker cannot replace it: under istiod, its streams end in HTTP/2 protocol errors.
"""

from concurrent.futures import ThreadPoolExecutor

import grpc

from maas_operator.dataplane.extproc.wire_pb2 import ProcessingRequest, ProcessingResponse
from maas_operator.sandbox.process import LOOPBACK

_MAX_STREAMS = 64


class EndpointPicker:
    """A context manager for a server at `port` on loopback."""

    def __init__(self):
        self.requests = []
        """The headers of each request, as a dictionary."""
        method = grpc.stream_stream_rpc_method_handler(
            self._process_stream, ProcessingRequest.FromString, ProcessingResponse.SerializeToString
        )
        service = "envoy.service.ext_proc.v3.ExternalProcessor"
        handler = grpc.method_handlers_generic_handler(service, {"Process": method})
        self._server = grpc.server(ThreadPoolExecutor(_MAX_STREAMS), [handler])
        self.port = self._server.add_insecure_port(f"{LOOPBACK}:0")

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None)

    def _process_stream(self, messages, _context):
        """Like the real picker, buffer a response that is not an event stream."""
        is_buffering, buffer = False, b""
        for message in messages:
            phase = message.WhichOneof("request")
            payload, reply = getattr(message, phase), {}
            if phase == "request_headers":
                self.requests.append(_decode_headers(payload))
            elif phase == "response_headers":
                content_type = _decode_headers(payload).get("content-type", "")
                is_buffering = "text/event-stream" not in content_type
            elif phase.endswith("_body"):
                if phase == "response_body" and is_buffering:
                    buffer += payload.body
                    if not payload.end_of_stream:
                        continue
                    payload.body = buffer
                reply = {"response": {"body_mutation": {"streamed_response": payload}}}
            yield ProcessingResponse(**{phase: reply})


def _decode_headers(payload):
    return {header.key: header.raw_value.decode("latin-1") for header in payload.headers.headers}
