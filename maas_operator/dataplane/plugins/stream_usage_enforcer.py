"""Asks for usage in every stream that reports it only on request, so that it can be charged."""

from collections.abc import Mapping
from typing import Any

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.enforcement.calls import OUTPUT_LIMITS
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.plugins import Host

_REPORT_ON_REQUEST = (Api.CHAT, Api.COMPLETIONS)
_USAGE = "include_usage"
_CHARGED_FIELDS = frozenset(["model", "stream", "stream_options", "n", *OUTPUT_LIMITS])


class StreamUsageEnforcer(Plugin):
    def on_request(self, exchange: Exchange) -> None:
        if exchange.api is None:
            return
        body = exchange.body
        body.require_readable()
        body.lower_names(_CHARGED_FIELDS)
        stream = body.get("stream")
        if stream is None or stream is False:
            return
        # Backends read "yes" or 1 as true, and would stream without usage.
        if stream is not True:
            raise Refused(400, "invalid_stream", "`stream` must be true or false.")
        if exchange.api not in _REPORT_ON_REQUEST:
            return
        options = body.get("stream_options")
        if options is None:
            options = {}
        elif not isinstance(options, dict):
            raise Refused(400, "invalid_stream_options", "`stream_options` must be an object.")
        # A backend that ignores case would let `Include_Usage` override ours.
        enforced = {name: value for name, value in options.items() if name.casefold() != _USAGE}
        if options.get(_USAGE) is not True or len(options) > len(enforced) + 1:
            body.set("stream_options", enforced | {_USAGE: True})


def create(parameters: Mapping[str, Any], host: Host) -> Plugin:
    return StreamUsageEnforcer()
