"""Rejects a call to a model unless Kuadrant authorized that same model."""

from collections.abc import Mapping

import msgspec
from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Struct

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.models import published
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.plugin import Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.policies.proof import (
    REQUEST_ATTRIBUTES,
    SUBSCRIPTION_FIELD,
    USER_FIELD,
    Proof,
    parse_proof,
)
from maas_operator.dataplane.route_rules import list_route_matches
from maas_operator.resources.kinds import HTTP_ROUTE

_NOT_AUTHORIZED = (
    "Access denied: Kuadrant did not authorize this call for this model. "
    "An administrator can find the cause with `maas-operator status`."
)


class AuthorizationGuard(Plugin):
    """Leaves the proof in `exchange.state[Proof]`. It must run after the model is resolved.

    The Gateway's RBAC filter has already checked that a proof exists. This checks its model:
    Kuadrant matches path prefixes as strings, so while its configuration lacks `/llm/m2`, it
    authorizes that path under the policy of `/llm/m`.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def on_headers(self, exchange: Exchange) -> None:
        if proof := read_proof(exchange.attributes):
            exchange.state[Proof] = proof
            exchange.sends_errors_in_header = exchange.headers.values.get(":method") != "HEAD"

    def on_request(self, exchange: Exchange) -> None:
        if not is_authorized(self._catalog, exchange, exchange.state.get(Proof)):
            headers = {"x-ext-auth-reason": "unauthorized"}
            raise Refused(403, "unauthorized", _NOT_AUTHORIZED, headers)


def is_authorized(catalog: Catalog, exchange: Exchange, proof: Proof | None) -> bool:
    if proof is None:
        # The RBAC filter passes such a call only on a route under another AuthPolicy.
        return exchange.model is None
    if exchange.model:
        return exchange.model.key == proof.model
    # A route with custom paths, from which the resolver cannot tell the model.
    model = published(catalog, proof.model)
    return model is not None and any(
        match.accepts_request(exchange.path, exchange.headers.values)
        for match in list_route_matches(catalog, HTTP_ROUTE, model.route)
    )


def read_proof(attributes: Mapping[str, bytes]) -> Proof | None:
    auth, budget_key, username = (attributes.get(name, b"") for name in REQUEST_ATTRIBUTES)
    try:
        if budget_key:
            return parse_proof(msgspec.json.decode(budget_key), msgspec.json.decode(username))
        identity = Struct.FromString(auth).fields["identity"].struct_value.fields
    except (DecodeError, ValueError):
        return None
    return parse_proof(identity[SUBSCRIPTION_FIELD].string_value, identity[USER_FIELD].string_value)
