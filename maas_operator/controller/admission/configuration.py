"""Which requests the API server sends to the webhooks."""

from collections.abc import Callable

from maas_operator.resources import kinds
from maas_operator.resources.base import Object
from maas_operator.resources.kinds import AnyKind

NAME = "maas-validating-webhook-configuration"
SERVICE = "maas-controller-webhook-service"

REVIEWED_KINDS: tuple[AnyKind, ...] = (
    kinds.SUBSCRIPTION,
    kinds.AUTH_POLICY,
    kinds.MODEL_REF,
    kinds.AI_TENANT,
    kinds.MAAS_EXTERNAL_MODEL,
    kinds.EXTERNAL_PROVIDER,
)

# Finalizers then come and go without us, so deletion works even while the operator is down.
_IS_AN_EDIT = (
    "oldObject == null || (!has(object.metadata.deletionTimestamp)"
    " && object.metadata.generation != oldObject.metadata.generation)"
)

OWNED_COPY_PATH = "/validate-owned-copy"
_IS_OWNED_COPY = (
    "has(oldObject.metadata.ownerReferences) && oldObject.metadata.ownerReferences.exists("
    f"owner, owner.apiVersion == '{kinds.MAAS_EXTERNAL_MODEL.api_version}'"
    f" && owner.kind == '{kinds.MAAS_EXTERNAL_MODEL.name}')"
)


def path_of(kind: AnyKind) -> str:
    return f"/validate-{kind.group.replace('.', '-')}-{kind.version}-{kind.name.lower()}"


def webhook_configuration(client_config: Callable[[str], Object]) -> Object:
    """`client_config` says, for a path, how the API server reaches it."""
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": NAME},
        "webhooks": [
            *(_webhook(kind, client_config(path_of(kind))) for kind in REVIEWED_KINDS),
            _build_owned_copy_webhook(client_config(OWNED_COPY_PATH)),
        ],
    }


def _webhook(kind: AnyKind, client_config: Object) -> Object:
    rule = {
        "apiGroups": [kind.group],
        "apiVersions": [kind.version],
        "resources": [kind.plural],
        "operations": ["CREATE", "UPDATE"],
    }
    return {
        "name": f"v{kind.name.lower()}.kb.io",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client_config,
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "rules": [rule],
        "matchConditions": [{"name": "is-an-edit", "expression": _IS_AN_EDIT}],
    }


def _build_owned_copy_webhook(client_config: Object) -> Object:
    webhook = _webhook(kinds.EXTERNAL_MODEL, client_config)
    rule = webhook["rules"][0] | {
        "resources": [kinds.EXTERNAL_MODEL.plural, kinds.EXTERNAL_PROVIDER.plural],
        "operations": ["UPDATE", "DELETE"],
    }
    return webhook | {
        "name": "vownedcopy.kb.io",
        # Deletion must work while the operator is down.
        "failurePolicy": "Ignore",
        "rules": [rule],
        "matchConditions": [{"name": "is-owned-copy", "expression": _IS_OWNED_COPY}],
    }
