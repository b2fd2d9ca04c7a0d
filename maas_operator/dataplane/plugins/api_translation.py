"""Puts a request in its provider's dialect, and a model's response in the client's."""

from collections.abc import Mapping
from typing import Any

from maas_operator.dataplane.dialects import estimates
from maas_operator.dataplane.dialects.errors import Untranslatable
from maas_operator.dataplane.dialects.providers import adapt
from maas_operator.dataplane.dialects.replies import open_reply
from maas_operator.dataplane.external.upstreams import Upstream
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.plugins import Host


class ApiTranslation(Plugin):
    def __init__(self, for_kuadrant: bool) -> None:
        self._for_kuadrant = for_kuadrant

    def on_request(self, exchange: Exchange) -> None:
        if not (exchange.model or exchange.api):
            return
        body = exchange.body
        # Nobody could count a compressed response.
        exchange.headers.remove("accept-encoding")
        if not exchange.prompt_tokens:
            exchange.prompt_tokens = estimates.prompt_tokens(body.data, body.file_size)
        # A call without a body, such as a preflight, gets no API's response. It is only counted.
        exchange.state[self] = exchange.api if body.data else None
        if exchange.upstream and body.data:
            self._adapt(exchange, exchange.upstream)

    def _adapt(self, exchange: Exchange, upstream: Upstream) -> None:
        body, headers = exchange.body, exchange.headers
        try:
            request = adapt(
                exchange.api, upstream.api_format, body.data, upstream.path, upstream.config
            )
        except Untranslatable as error:
            raise Refused(error.status, "untranslatable", str(error), param=error.field) from None
        exchange.state[self] = request.api
        if request.body is not None:
            body.replace(request.body)
        headers.set(":path", request.path)
        for name in ("authorization", *request.remove_headers):
            headers.remove(name)
        for name, value in request.set_headers.items():
            headers.set(name, value)

    def on_response(self, exchange: Exchange) -> None:
        if self not in exchange.state:
            return
        response, upstream_api = exchange.response, exchange.state[self]
        reply = open_reply(
            upstream_api and exchange.api,
            upstream_api,
            response.status,
            response.headers.values.get("content-type", ""),
            prompt_tokens=exchange.prompt_tokens,
            for_kuadrant=self._for_kuadrant,
        )
        exchange.reply = reply
        response.filters.append(reply)
        response.hold |= reply.whole
        if reply.rewrites:
            response.headers.remove("content-length")

    def on_response_end(self, exchange: Exchange) -> None:
        reply = exchange.reply
        if reply and reply.whole:
            headers = exchange.response.headers
            headers.set("content-type", "application/json")
            headers.remove("content-encoding")
            if reply.status != exchange.response.status:
                exchange.status = reply.status
                headers.set(":status", str(reply.status))


def create(parameters: Mapping[str, Any], host: Host) -> Plugin:
    return ApiTranslation(for_kuadrant=host.catalog.settings.enforcement == "kuadrant")
