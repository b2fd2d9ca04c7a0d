"""What keeps a tenant's platform from being installed. The first that applies counts."""

import base64
from collections.abc import Iterator
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.keys import DATABASE_SECRET, DATABASE_URL_FIELD
from maas_operator.dataplane.tenants import Tenancy, config_annotation, has_config, tenants
from maas_operator.platform import trusted_ca
from maas_operator.platform.marks import is_ours
from maas_operator.platform.workloads import key_service
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.resources.config import CONFIG_KEY
from maas_operator.resources.kinds import AnyKind

VALKEY_SECRET = "maas-valkey-config"
VALKEY_URL_FIELD = "VALKEY_URL"

_MANAGEMENT_STATE = "component.opendatahub.io/management-state"


class Blocker(NamedTuple):
    phase: str
    reason: str
    message: str
    settling: bool = False
    """It may mend itself in a moment."""


def is_unmanaged(catalog: Catalog, tenant: Tenancy) -> bool:
    return config_annotation(catalog, tenant, _MANAGEMENT_STATE) == "Unmanaged"


@derived
def blocker(catalog: Catalog, tenant: Tenancy) -> Blocker | None:
    if catalog.settings.assume_reconciled:
        return _management(catalog, tenant) or _gateway(catalog, tenant)
    return (
        _management(catalog, tenant)
        or _gateway(catalog, tenant)
        or _dependencies(catalog)
        or _secrets(catalog)
    )


def certificate_blocker(catalog: Catalog, tenant: Tenancy) -> Blocker | None:
    """Clients must not be told to trust our CA while the key service has another's certificate."""
    settings = catalog.settings
    if settings.certificates != "operator" or settings.assume_reconciled:
        return None
    key = key_service(settings, tenant).secret
    if (live := catalog.live(kinds.SECRET, key)) and is_ours(live):
        return None
    if failure := catalog.write_failure(kinds.SECRET, key):
        fix = (
            "If OpenShift's service CA or cert-manager issued it, run the operator with "
            "--certificates openshift or --certificates cert-manager instead."
        )
        return Blocker("Failed", "PrerequisitesNotMet", f"{failure} {fix}")
    message = f"Secret {key} is not issued yet. See the operator's log."
    return Blocker("Pending", "DeploymentsNotReady", message, settling=True)


def is_installable(catalog: Catalog, tenant: Tenancy) -> bool:
    return not (blocker(catalog, tenant) or certificate_blocker(catalog, tenant))


def secret_text(catalog: Catalog, key: Key, field: str) -> str:
    secret = catalog.get(kinds.SECRET, key)
    encoded = secret.data.get(field, "") if secret else ""
    return base64.b64decode(encoded).decode(errors="replace").strip()


def _management(catalog: Catalog, tenant: Tenancy) -> Blocker | None:
    state = config_annotation(catalog, tenant, _MANAGEMENT_STATE)
    fix = f"Set the annotation {_MANAGEMENT_STATE} to Managed, or remove it."
    if state == "Unmanaged":
        return Blocker("", "ManagementStateIdle", f"The platform is left as it is. {fix}")
    if state not in ("", "Managed", "Removed"):
        message = f"The management state {state[:40]!r} is unknown. {fix}"
        return Blocker("Failed", "UnexpectedManagementState", message)
    config = catalog.get(kinds.CONFIG, CONFIG_KEY)
    if config is None and not catalog.settings.assume_reconciled:
        message = "Config default does not exist. The operator creates it, except in a teardown."
        return Blocker("Pending", "ConfigMissing", message, settling=True)
    if config and config.terminating:
        message = "Config default is being deleted. Wait for that, or remove its finalizers."
        return Blocker("Pending", "ConfigTerminating", message)
    if state == "Removed":
        message = f"The platform waits for its teardown; nothing is deleted. To resume: {fix}"
        return Blocker("Pending", "WaitingForRemovedTeardown", message)
    return None


def _gateway(catalog: Catalog, tenant: Tenancy) -> Blocker | None:
    if problem := tenants(catalog).problems.get(tenant.name):
        return Blocker("Failed", "InvalidGateway", problem.message)
    if catalog.get(kinds.GATEWAY, tenant.gateway) is None:
        message = f"Gateway {tenant.gateway} does not exist. Create it, or name another."
        return Blocker("Pending", "GatewayNotReady", message)
    if not (has_config(catalog, tenant) or catalog.settings.assume_reconciled):
        message = f"Namespace {tenant.namespace} is not set up. See the AITenant's status."
        return Blocker("Pending", "InvalidGateway", message, settling=True)
    return None


def _dependencies(catalog: Catalog) -> Blocker | None:
    missing = [
        f"The cluster has no CRD {kind.crd_name}. {fix}"
        for kind, fix in _needed_kinds(catalog)
        if not catalog.serves(kind)
    ]
    return Blocker("Pending", "DependenciesNotAvailable", " ".join(missing)) if missing else None


def _needed_kinds(catalog: Catalog) -> Iterator[tuple[AnyKind, str]]:
    yield kinds.HTTP_ROUTE, "Install Gateway API."
    for kind in (kinds.ENVOY_FILTER, kinds.DESTINATION_RULE):
        yield kind, "Install Istio."
    if catalog.settings.enforcement == "kuadrant":
        for needed in (kinds.AUTH_CONFIG, kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT):
            yield needed, "Install Kuadrant, or run the operator with --enforcement builtin."
    if catalog.settings.certificates == "cert-manager":
        yield kinds.CERTIFICATE, "Install cert-manager, or run with --certificates operator."


def _secrets(catalog: Catalog) -> Blocker | None:
    needed = [(DATABASE_SECRET, DATABASE_URL_FIELD, "a postgresql:// URL")]
    if catalog.settings.sidecar_mode == "builtin":
        needed.append((VALKEY_SECRET, VALKEY_URL_FIELD, "a redis:// or rediss:// URL"))
    missing = [
        f"Secret {key} is missing or has no {field}. Create it with {content} under that key."
        for name, field, content in needed
        if not secret_text(catalog, key := Key(catalog.settings.api_namespace, name), field)
    ]
    if error := trusted_ca.get_validation_error(catalog):
        missing.append(error)
    return Blocker("Failed", "PrerequisitesNotMet", " ".join(missing)) if missing else None
