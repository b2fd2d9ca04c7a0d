"""The AuthPolicy that lets the key service's route through the Gateway's default denial."""

from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.policies import cel
from maas_operator.dataplane.policies.auth_rules import NO_IDENTITY_HEADERS, requires, rule
from maas_operator.dataplane.policies.limits import KEY_SERVICE_PATHS
from maas_operator.dataplane.policies.targets import target_ref
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import Tenancy
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import HTTP_ROUTE, KUADRANT_AUTH

POLICY_NAME = "maas-api-auth-policy"

# Kuadrant takes `/v1/modelsX` for this route, while the Gateway may send it to a model by header.
_OWN_PATH = " || ".join(
    f'request.url_path == "{path}" || request.url_path.startsWith("{path}/")'
    for path in KEY_SERVICE_PATHS
)


def route_key(settings: Settings, tenant: Tenancy) -> Key:
    return Key(settings.api_namespace, f"maas-api-route{tenant.suffix}")


def policy(settings: Settings, tenant: Tenancy) -> Object:
    """The key service checks each credential itself, so this leaves them as they are."""
    rules = {
        "authentication": {"checked-by-the-key-service": rule(anonymous={})},
        "authorization": {
            "deny-client-identity-headers": requires(*cel.predicates(NO_IDENTITY_HEADERS)),
            "key-service-path": requires(*cel.predicates(_OWN_PATH)),
        },
        "response": {"unauthorized": {"code": 403, "message": {"value": "unauthorized"}}},
    }
    target = target_ref(Ref(HTTP_ROUTE, route_key(settings, tenant)))
    key = Key(settings.api_namespace, POLICY_NAME + tenant.suffix)
    return KUADRANT_AUTH.new(key, spec={"targetRef": target, "rules": rules})
