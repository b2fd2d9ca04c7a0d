"""The operator's permissions: to list and watch what it reads, and to write what it generates."""

from maas_operator.controller import wiring
from maas_operator.controller.admission import configuration
from maas_operator.controller.process import LEASE_NAME
from maas_operator.dataplane.keys import PURGE_RULE
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import CONFIG_KINDS
from maas_operator.platform import permissions
from maas_operator.platform.permissions import rules_for
from maas_operator.resources import kinds
from maas_operator.resources.base import Key, Object
from maas_operator.resources.labels import CONTROLLER

_GENERATED = (
    kinds.KUADRANT_AUTH,
    kinds.KUADRANT_LIMIT,
    kinds.HTTP_ROUTE,
    kinds.SERVICE,
    kinds.SERVICE_ENTRY,
    kinds.DESTINATION_RULE,
    # Setting an object's owner needs the right to delete it.
    kinds.EXTERNAL_MODEL,
    kinds.EXTERNAL_PROVIDER,
)
_CREATED_ONCE = (kinds.NAMESPACE, kinds.CONFIG, kinds.TENANT, kinds.TENANT_CONFIG, kinds.EVENT)
_CLUSTER_ROLES = (kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING)


def cluster_rules() -> list[Object]:
    reporters = wiring.REPORTERS
    watched = {one.kind for one in wiring.watches(Settings())} - {kinds.WEBHOOK_CONFIGURATION}
    written = {*_GENERATED, *wiring.PLATFORM_KINDS} - {kinds.CRON_JOB}
    own_roles = [permissions.KEY_SERVICE_ROLE, permissions.SIDECAR_ROLE]
    return [
        *rules_for(watched, "get", "list", "watch"),
        *rules_for(written, "create", "patch", "delete"),
        *rules_for(_CREATED_ONCE, "create"),
        *rules_for([kinds.NAMESPACE, *(one.kind for one in reporters if one.finalizer)], "patch"),
        *rules_for((one.kind for one in reporters), "patch", subresource="/status"),
        *rules_for(_CLUSTER_ROLES, "create", "patch", "delete", names=own_roles),
        *rules_for(
            [kinds.WEBHOOK_CONFIGURATION],
            "get",
            "list",
            "watch",
            "patch",
            names=[configuration.NAME],
        ),
        # With a tenant, or in a teardown.
        *rules_for([kinds.AI_TENANT, kinds.CONFIG, *CONFIG_KINDS], "delete"),
        # What the Go controller leaves behind.
        *rules_for([kinds.CRON_JOB], "delete"),
        *rules_for(_CLUSTER_ROLES, "delete", names=permissions.GO_ROLES),
        # Holding what it grants spares it `escalate` and `bind`.
        *permissions.TENANT_ADMIN_RULES,
        *permissions.REVIEW_RULES,
        PURGE_RULE,
    ]


def namespace_rules() -> list[Object]:
    """In the operator's own namespace."""
    return [
        *rules_for([kinds.LEASE], "create"),
        *rules_for([kinds.LEASE], "get", "update", names=[LEASE_NAME]),
    ]


def objects(namespace: str) -> list[Object]:
    """The ServiceAccount `maas-controller`, with its roles and bindings."""
    account = Key(namespace, CONTROLLER)
    subjects = [permissions.account(account)]
    return [
        kinds.SERVICE_ACCOUNT.new(account),
        *permissions.granted(Key("", CONTROLLER), cluster_rules(), subjects),
        *permissions.granted(account, namespace_rules(), subjects),
    ]
