"""One ext_proc call, which is one HTTP request: each of Envoy's messages goes to its flow."""

from google.protobuf.message import DecodeError

from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.grpc import Call, Payload, Status
from maas_operator.dataplane.extproc.link import Link, misconfigured, read_headers
from maas_operator.dataplane.extproc.request import RequestFlow
from maas_operator.dataplane.extproc.response import ResponseFlow
from maas_operator.dataplane.extproc.stage import Stage
from maas_operator.dataplane.pipeline.exchange import Exchange, Headers

PROCESS = b"/envoy.service.ext_proc.v3.ExternalProcessor/Process"

_parse = wire.ProcessingRequest.FromString
# Envoy did not state its modes before 1.34. These are the ones that MaaS configures.
_USUAL_MODES = wire.ProtocolConfiguration(
    request_body_mode=wire.FULL_DUPLEX_STREAMED, response_body_mode=wire.FULL_DUPLEX_STREAMED
)


class Session:
    __slots__ = ("_call", "_link", "_request", "_response", "_response_mode", "_stage")

    def __init__(self, stage: Stage, call: Call) -> None:
        self._stage = stage
        self._call = call
        self._link: Link | None = None
        self._request: RequestFlow | None = None
        self._response: ResponseFlow | None = None

    def on_message(self, data: Payload) -> None:
        try:
            message = _parse(data)  # type: ignore[arg-type]  # It takes any buffer.
            part = message.WhichOneof("request")
            if part == "response_body" and self._response:
                self._response.on_body(message.response_body)
            elif part == "request_body" and self._request:
                self._request.on_body(message.request_body)
            elif self._link:
                self._continue(self._link, part, message)
            else:
                self._begin(part, message)
        except DecodeError:
            self._call.finish(Status.INTERNAL, "the message is not a ProcessingRequest")
        except Exception as error:
            assert self._link
            self._link.fail(error)

    def on_close(self) -> None:
        if self._link:
            self._link.close()

    def _begin(self, part: str | None, message: wire.ProcessingRequest) -> None:
        modes = message.protocol_config if message.HasField("protocol_config") else _USUAL_MODES
        self._response_mode = modes.response_body_mode
        if part != "request_headers":
            self._link = Link(self._stage, self._call, Exchange(Headers({})))
            self._continue(self._link, part, message)
            return
        headers = message.request_headers
        exchange = Exchange(read_headers(headers))
        for attributes in message.attributes.values():
            exchange.attributes |= {
                name: value.string_value for name, value in attributes.fields.items()
            }
        self._link = Link(self._stage, self._call, exchange)
        self._request = RequestFlow(self._link, modes.request_body_mode)
        self._request.on_headers(headers.end_of_stream, modes)

    def _continue(self, link: Link, part: str | None, message: wire.ProcessingRequest) -> None:
        request, response = self._request, self._response
        if part == "response_headers" and not response:
            self._respond(link, message.response_headers)
        elif part == "request_trailers" and request:
            request.on_trailers()
        elif part == "response_trailers" and response:
            response.on_trailers()
        else:
            raise misconfigured(f"it sent {part or 'an unknown message'} out of turn")

    def _respond(self, link: Link, headers: wire.HttpHeaders) -> None:
        # Without a request that we passed, this must be another filter's refusal, such as a 401.
        ours = bool(self._request and self._request.forwarded)
        self._response = ResponseFlow(link, self._response_mode, headers, ours)
        if not ours and link.exchange.status < 300 and self._request:
            raise misconfigured("it forwarded a request that was not processed")
        self._response.on_headers()
