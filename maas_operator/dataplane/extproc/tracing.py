"""One OpenTelemetry span for each request, set up by the standard `OTEL_*` variables."""

from opentelemetry import propagate, trace

from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.traces import exporting_provider


class Tracing(Plugin):
    def __init__(self) -> None:
        self.provider = exporting_provider("maas-payload-processing")
        self._tracer = self.provider.get_tracer(__name__)

    def on_headers(self, exchange: Exchange) -> None:
        parent = propagate.extract(exchange.headers.values)
        span = self._tracer.start_span("gateway.request", parent, trace.SpanKind.SERVER)
        exchange.state[self] = span
        carried: dict[str, str] = {}
        propagate.inject(carried, trace.set_span_in_context(span))
        for name, value in carried.items():
            exchange.headers.set(name.lower(), value)

    def on_close(self, exchange: Exchange) -> None:
        span: trace.Span | None = exchange.state.get(self)
        if span is None:
            return
        attributes: dict[str, str | int | None] = {
            "http.request.method": exchange.headers.values.get(":method"),
            "http.response.status_code": exchange.status,
            "gen_ai.request.model": str(exchange.model.key) if exchange.model else None,
            "gen_ai.provider.name": exchange.upstream.provider_type if exchange.upstream else None,
            "error.type": exchange.refusal,
        }
        span.set_attributes({name: value for name, value in attributes.items() if value})
        if exchange.status >= 500:
            span.set_status(trace.StatusCode.ERROR)
        span.end()
