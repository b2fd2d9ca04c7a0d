"""Settles the one model that a request can reach, and draws the provider of an external one.

A path that names a model always decides. Otherwise the body may, but only in the stage that
copied it into the routing header, which runs before authorization. That stage rewrites the path,
so Envoy, Kuadrant and the next stage all see the same model. A routing header that came from
outside this stage may already have been authorized: it is followed and never changed.

A name that a KServe group shares resolves to one member, whose own path the request then takes.
KServe's weighted rules are never used: they would reach one member on another's policies.
"""

import random
import re
from collections.abc import Awaitable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from maas_operator.dataplane import names
from maas_operator.dataplane.access import Caller, Refusal, decide
from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.providers import serves
from maas_operator.dataplane.external.upstreams import PROVIDER_HEADER, Upstream, choices, upstreams
from maas_operator.dataplane.groups import WeightedMember, list_weighted_members
from maas_operator.dataplane.models import ROUTING_KINDS, Model, published
from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Pending, Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.plugins import Host
from maas_operator.dataplane.plugins._fields import model_name
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import EXTERNAL_PROVIDER

# No spelling that a backend might decode or collapse into another path than the one we judged.
_PLAIN_PATH = re.compile(r"(?:/(?!\.\.?(?:/|$))[\w.~:@=,+-]+)*/?", re.ASCII)
_KSERVE_ALIAS = re.compile(r"publishers/[^/]+/models/(.+)")
_API_PATHS = {f"/v1/{api}{slash}": api for api in Api for slash in ("", "/")}


class _Naming(NamedTuple):
    prefix: str
    header: str
    accepted: frozenset[str]
    served_names: dict[str, str]
    """For each name of the model or of an adapter, the name that the backend knows."""
    shared: frozenset[str]
    """The names that mean the whole group, if the model is in one."""


class _Draw(NamedTuple):
    upstreams: list[Upstream]
    cumulative_weights: list[int]


class Resolver(Plugin):
    def __init__(self, host: Host) -> None:
        self._catalog = host.catalog
        self._gateway = host.catalog.settings.gateway
        self._list_caller_models = host.list_caller_models

    def on_headers(self, exchange: Exchange) -> None:
        exchange.headers.remove(PROVIDER_HEADER)

    def on_request(self, exchange: Exchange) -> Pending:
        found = names.model_at(self._catalog, self._gateway, exchange.path)
        if found:
            model, endpoint = found
            if exchange.path == model.prefix + endpoint:
                self._bind(exchange, model, endpoint)
                return None
            return self._bind_shared_name(exchange, model, endpoint)
        if not exchange.path.startswith("/v1/"):
            # KServe's routes match this header on any path, and Kuadrant may match another route.
            exchange.headers.remove(MODEL_HEADER)
        elif MODEL_HEADER in exchange.headers.values:
            return self._follow_header(exchange)
        elif exchange.path in _API_PATHS:
            self._explain_no_route(exchange)
        return None

    def _follow_header(self, exchange: Exchange) -> Pending:
        name = exchange.headers.values[MODEL_HEADER]
        named = exchange.chooses_route and names.model_named(self._catalog, self._gateway, name)
        model = named or self._routed_by(name)
        if model is None:
            _pass_unpublished(exchange, name)
        elif name in _naming(self._catalog, model.key).shared:
            return self._bind_shared_name(exchange, model, exchange.path)
        else:
            self._bind(exchange, model, exchange.path)
        return None

    def _bind_shared_name(self, exchange: Exchange, model: Model, endpoint: str) -> Pending:
        """Bind `model` or, if it is in a group, a member selected by weight."""
        catalog = self._catalog
        members = list_weighted_members(catalog, model.key)
        if members is None:
            self._bind(exchange, model, endpoint)
        elif not exchange.chooses_route:
            raise _build_routing_error(model, endpoint)
        elif not members:
            raise Refused(
                503,
                "no_group_member",
                f"No published member of the group of {model.key} is ready with a weight above 0.",
            )
        elif caller := exchange.state.get(Caller):
            allowed = [
                member
                for member in members
                if not isinstance(decide(catalog, model.tenant, caller, member.model.key), Refusal)
            ]
            self._bind(exchange, _select_member(allowed or members), endpoint)
        elif len(members) > 1 and self._list_caller_models:
            listing = self._list_caller_models(exchange.headers.values)
            return self._bind_listed_member(exchange, model.key, endpoint, listing)
        else:
            self._bind(exchange, _select_member(members), endpoint)
        return None

    async def _bind_listed_member(
        self, exchange: Exchange, key: Key, endpoint: str, listing: Awaitable[frozenset[str]]
    ) -> None:
        """If no member is listed, any is selected, and its own policy rejects the caller."""
        listed = await listing
        # The catalog may have changed during the await.
        members = list_weighted_members(self._catalog, key)
        if not members:
            raise Refused(503, "no_group_member", f"The group of {key} has changed. Try again.")
        allowed = [member for member in members if str(member.model.key) in listed]
        if not exchange.closed:
            self._bind(exchange, _select_member(allowed or members), endpoint)

    def _routed_by(self, header: str) -> Model | None:
        found = names.model_at(self._catalog, self._gateway, f"/{header}")
        if found and _naming(self._catalog, found[0].key).header == header:
            return found[0]
        return None

    def _explain_no_route(self, exchange: Exchange) -> None:
        exchange.body.require_readable()
        name = model_name(exchange)
        if name and (model := names.model_named(self._catalog, self._gateway, name)):
            raise _build_routing_error(model, exchange.path)

    def _bind(self, exchange: Exchange, model: Model, endpoint: str) -> None:
        exchange.model, exchange.endpoint = model, endpoint
        if endpoint not in _API_PATHS:
            _require_plain(endpoint)
        body = exchange.body
        if exchange.api or body.claims_fields:
            body.require_readable()
        name = model_name(exchange)
        naming = _naming(self._catalog, model.key)
        if exchange.headers.values.get(MODEL_HEADER) != naming.header:
            exchange.headers.set(MODEL_HEADER, naming.header)
        if exchange.chooses_route and (path := naming.prefix + endpoint) != exchange.path:
            query = exchange.headers.values[":path"][len(exchange.path) :]
            exchange.headers.set(":path", path + query)
        if model.external:
            self._bind_provider(exchange, model, name, naming)
        # Any other name may be one of the backend's adapters, which the backend alone knows.
        elif (served := naming.served_names.get(name, name)) != name:
            body.set("model", served)

    def _bind_provider(self, exchange: Exchange, model: Model, name: str, naming: _Naming) -> None:
        if name and name not in naming.accepted:
            raise Refused(
                404,
                "model_not_found",
                f"This path serves {model.key}, but `model` is {name!r}. Make them agree.",
            )
        api = _API_PATHS.get(exchange.endpoint)
        posted = exchange.headers.values.get(":method") == "POST"
        if api is None or not posted or exchange.body.is_form:
            raise Refused(
                400,
                "unsupported_endpoint",
                "Unsupported API endpoint for an external model. POST JSON to one of: "
                + ", ".join(f"/v1/{api}" for api in Api),
            )
        draw = _draw(self._catalog, model.backend, api)
        upstream = draw.upstreams[0]
        if len(draw.upstreams) > 1:
            (upstream,) = random.choices(draw.upstreams, cum_weights=draw.cumulative_weights)
        exchange.upstream = upstream
        exchange.headers.set(PROVIDER_HEADER, upstream.provider.name)
        if name != upstream.target_model:
            exchange.body.set("model", upstream.target_model)


def _select_member(members: Sequence[WeightedMember]) -> Model:
    return random.choices(members, [member.weight for member in members])[0].model


def _build_routing_error(model: Model, endpoint: str) -> Refused:
    return Refused(
        503,
        "routing_unavailable",
        "The gateway cannot route by the body's `model` at the moment. "
        f"Try again, or call {model.prefix}{endpoint}.",
    )


def _require_plain(path: str) -> None:
    if not _PLAIN_PATH.fullmatch(path):
        message = "A model's path may not contain `.` or `..` segments, `//`, `%`, `;` or `\\`."
        raise Refused(400, "invalid_path", message)


def _pass_unpublished(exchange: Exchange, header: str) -> None:
    """KServe also routes the names of services that no MaaSModelRef publishes."""
    _require_plain(exchange.path)
    alias = _KSERVE_ALIAS.fullmatch(header)
    if alias and model_name(exchange) == header:
        exchange.body.set("model", alias[1])


@derived
def _naming(catalog: Catalog, key: Key) -> _Naming:
    model = published(catalog, key)
    assert model
    header = names.routing_header(catalog, model)
    accepted = {header, str(key), *names.claimed_names(catalog, model)}
    if model.external and (listed := choices(catalog, model.backend)):
        accepted |= {upstream.target_model for upstream in listed.upstreams}
    served, adapters = names.served_name(catalog, model), names.get_adapter_names(catalog, model)
    shared = frozenset({header, served, *adapters} - {str(key)})
    served_names = dict.fromkeys(accepted, served) | adapters
    return _Naming(model.prefix, header, frozenset(accepted), served_names, shared)


@derived
def _draw(catalog: Catalog, backend: Key, api: Api) -> _Draw:
    routed = upstreams(catalog, backend)
    if not routed:
        raise Refused(
            503,
            "no_provider",
            f"No provider of {backend} is ready. The ExternalModel's status says why.",
        )
    enabled = [upstream for upstream in routed if upstream.weight]
    if not enabled:
        raise Refused(400, "no_provider", f"Every provider of {backend} has weight 0.")
    able = [upstream for upstream in enabled if serves(upstream.api_format, api)]
    if not able:
        served = [f"/v1/{one}" for one in Api if any(serves(up.api_format, one) for up in enabled)]
        advice = f"Call {' or '.join(served)}." if served else "Its apiFormat is unknown."
        raise Refused(400, "unsupported_endpoint", f"{backend} does not serve /v1/{api}. {advice}")
    return _Draw(able, list(accumulate(upstream.weight for upstream in able)))


def create(parameters: Mapping[str, Any], host: Host) -> Plugin:
    if parameters.get("hubMode"):
        raise ValueError("hub mode is not supported. Remove parameters.hubMode.")
    host.watched.update(ROUTING_KINDS, [EXTERNAL_PROVIDER])
    return Resolver(host)
