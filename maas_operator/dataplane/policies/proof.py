"""The proof that Kuadrant authorized a call: the identity that its filter leaves in Envoy.

The identity is filter state, which no request header can set. The wasm-shim stores it as one
protobuf Struct from version 0.14 (Kuadrant 1.5), and as one JSON value per field before that.
"""

from typing import NamedTuple

from maas_operator.resources.base import Key

AUTH_STATE = "wasm.kuadrant.auth"
SUBSCRIPTION_FIELD = "selected_subscription_key"
USER_FIELD = "userid"
SUBSCRIPTION_STATE = f"{AUTH_STATE}.identity.{SUBSCRIPTION_FIELD}"
USER_STATE = f"{AUTH_STATE}.identity.{USER_FIELD}"

REQUEST_ATTRIBUTES = tuple(
    f"filter_state['{state}']" for state in (AUTH_STATE, SUBSCRIPTION_STATE, USER_STATE)
)
"""The ext_proc attributes that carry the three filter states to the sidecar."""


class Proof(NamedTuple):
    subscription: Key
    model: Key
    username: str


def parse_proof(budget_key: object, username: object) -> Proof | None:
    """Return None unless `budget_key` is `<subscription>@<model>` and `username` is not empty."""
    if not (isinstance(budget_key, str) and isinstance(username, str) and username):
        return None
    subscription, separator, model = budget_key.partition("@")
    return Proof(Key.parse(subscription), Key.parse(model), username) if separator else None
