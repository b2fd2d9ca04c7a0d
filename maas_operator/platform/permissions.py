"""What the key service, the sidecar and a tenant's administrators may do.

The operator can grant only rights that it holds, so its own rules include all of these.
"""

from collections.abc import Iterable, Iterator, Sequence

from maas_operator.dataplane.governance import ACCESS_KINDS
from maas_operator.dataplane.keys import DATABASE_SECRET
from maas_operator.resources import kinds
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind
from maas_operator.resources.tenant import TENANT_CONFIG_NAME

# Not the Go controller's names: its pods need their own rights until ours have replaced them.
KEY_SERVICE_ROLE = "maas-key-service"
SIDECAR_ROLE = "maas-sidecar"
GO_ROLES = ("maas-api", "maas-api-supplemental", "payload-processing-reader")


def rule(group: str, resources: list[str], *verbs: str, names: Iterable[str] = ()) -> Object:
    limited = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": resources, **limited, "verbs": list(verbs)}


def rules_for(
    some: Iterable[AnyKind], *verbs: str, subresource: str = "", names: Sequence[str] = ()
) -> list[Object]:
    by_group: dict[str, set[str]] = {}
    for kind in some:
        by_group.setdefault(kind.group, set()).add(kind.plural + subresource)
    return [
        rule(group, sorted(plurals), *verbs, names=names)
        for group, plurals in sorted(by_group.items())
    ]


REVIEW_RULES = [
    rule("authentication.k8s.io", ["tokenreviews"], "create"),
    rule("authorization.k8s.io", ["subjectaccessreviews"], "create"),
]
KEY_SERVICE_RULES = [
    *rules_for(ACCESS_KINDS, "list", "watch"),
    # GET /v1/tenants reads the address of the tenant's Gateway.
    *rules_for([kinds.GATEWAY], "get"),
    *REVIEW_RULES,
]
DATABASE_RULES = rules_for([kinds.SECRET], "get", names=[DATABASE_SECRET])
SIDECAR_RULES = [
    *rules_for(
        [*ACCESS_KINDS, kinds.EXTERNAL_PROVIDER, kinds.SECRET, kinds.CONFIG_MAP], "list", "watch"
    ),
    *REVIEW_RULES,
]
TENANT_ADMIN_RULES = [
    *rules_for(
        [kinds.AUTH_POLICY, kinds.SUBSCRIPTION],
        *("get", "list", "watch", "create", "update", "patch", "delete"),
    ),
    *rules_for(
        [kinds.TENANT, kinds.TENANT_CONFIG], "get", "update", "patch", names=[TENANT_CONFIG_NAME]
    ),
    *rules_for([kinds.MODEL_REF], "get", "list", "watch"),
]


def account(key: Key) -> Object:
    return {"kind": kinds.SERVICE_ACCOUNT.name, **key._asdict()}


def granted(key: Key, rules: list[Object], subjects: list[Object]) -> Iterator[Object]:
    """A role and, if there are subjects, its binding; cluster-wide if `key` has no namespace."""
    role, binding = (
        (kinds.ROLE, kinds.ROLE_BINDING)
        if key.namespace
        else (kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING)
    )
    yield role.new(key, rules=rules)
    if subjects:
        reference = {"apiGroup": role.group, "kind": role.name, "name": key.name}
        yield binding.new(key, roleRef=reference, subjects=subjects)
