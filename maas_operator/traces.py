"""Exporting spans over OTLP/HTTP, set up by the standard `OTEL_*` variables."""

from functools import cache
from typing import Any

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from requests.adapters import HTTPAdapter

from maas_operator.client_tls import build_client_context


class _TlsAdapter(HTTPAdapter):
    """Replaces urllib3's default TLS context. `verify` is the OTEL_* certificate's path, if set."""

    def __init__(self) -> None:
        super().__init__()
        # The context is part of the connection pool's key, so it must be the same object each time.
        self._get_context = cache(build_client_context)

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: bool | str, cert: Any = None
    ) -> Any:
        host, pool_options = super().build_connection_pool_key_attributes(request, verify, cert)
        context = self._get_context(verify if isinstance(verify, str) else None)
        return host, {**pool_options, "ssl_context": context}


def exporting_provider(service_name: str) -> TracerProvider:
    named = Resource.create({SERVICE_NAME: service_name})
    provider = TracerProvider(resource=named.merge(OTELResourceDetector().detect()))
    session = requests.Session()
    session.mount("https://", _TlsAdapter())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(session=session)))
    return provider
