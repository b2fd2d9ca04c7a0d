"""One HTTP request and its response, as plugins see them."""

from __future__ import annotations

from time import perf_counter
from typing import TYPE_CHECKING, Any

from maas_operator.dataplane.dialects.apis import api_of
from maas_operator.dataplane.pipeline.body import NO_BODY, Body

if TYPE_CHECKING:
    from maas_operator.dataplane.dialects.reply import Reply
    from maas_operator.dataplane.external.upstreams import Upstream
    from maas_operator.dataplane.models import Model
    from maas_operator.dataplane.pipeline.plugin import BodyFilter

ERROR_BODY_HEADER = "x-maas-error-body"
"""Kuadrant's filter never releases an error's body. So that body passes it in this response
header, and the Gateway's first filter moves it back."""


class Headers:
    """Lower-case names, pseudo-headers included. Repeated values are joined by commas.

    Read `values`; write through `set` and `remove`, which record what Envoy must be told.
    """

    __slots__ = ("edits", "values")

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self.edits: dict[str, str | None] = {}

    def set(self, name: str, value: str) -> None:
        self.values[name] = self.edits[name] = value

    def remove(self, name: str) -> None:
        if self.values.pop(name, None) is not None:
            self.edits[name] = None

    def remove_all(self, names: tuple[str, ...], prefixes: str | tuple[str, ...]) -> None:
        for name in [name for name in self.values if name in names or name.startswith(prefixes)]:
            self.remove(name)


class Response:
    __slots__ = ("bypasses_filters", "filters", "headers", "hold", "is_body_complete", "status")

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        status = headers.values.get(":status", "")
        self.status = int(status) if status.isdecimal() else 0
        self.filters: list[BodyFilter] = []
        self.hold = False
        """Set in `on_response` to keep headers and body back until the body has ended.

        Until then a filter or `on_response_end` may still edit the headers or raise `Refused`.
        """
        self.bypasses_filters = False
        """Set on a held response to send it straight to the client, past Envoy's other filters."""
        self.is_body_complete = False
        """Whether Envoy's other filters were given a last body chunk."""


class Exchange:
    __slots__ = (
        "api", "attributes", "body", "chooses_route", "closed", "endpoint", "headers", "model",
        "path", "prompt_tokens", "refusal", "reply", "response", "sends_errors_in_header",
        "started", "state", "status", "upstream",
    )  # fmt: skip

    response: Response
    """Exists from `on_response` on."""

    def __init__(self, headers: Headers) -> None:
        self.started = perf_counter()
        self.headers = headers
        self.attributes: dict[str, bytes] = {}
        """The string values of the filter's `request_attributes`."""
        self.path = headers.values.get(":path", "").partition("?")[0]
        """The path as it arrived, without its query."""
        self.api = api_of(self.path)
        """The inference API that the client speaks, if any."""
        self.body: Body = NO_BODY
        """Only for `on_request`: it is dropped once forwarded, as a stream may last minutes."""
        self.state: dict[object, Any] = {}
        """Each plugin's own data, under the plugin as key."""

        self.chooses_route = False
        """Whether this stage makes the routing header, and so runs before any authorization."""
        self.sends_errors_in_header = False
        """Whether a rejection's body travels in `ERROR_BODY_HEADER`."""

        # Set by model-provider-resolver.
        self.model: Model | None = None
        """The one model that this request can reach, if it names a published one."""
        self.endpoint = ""
        """The path below that model's prefix, such as `/v1/chat/completions`."""
        self.upstream: Upstream | None = None
        """The provider drawn for an external model."""

        # Set by api-translation.
        self.prompt_tokens = 0
        """An estimate, for a response that reports no usage."""
        self.reply: Reply | None = None
        """Reads a model's response, and knows its usage so far."""

        # Set by the server.
        self.status = 0
        """What the client was answered, if this stage saw it."""
        self.refusal = ""
        """The code of our own answer, if we gave one."""
        self.closed = False
