"""What does not stop a tenant's platform, but needs someone's attention."""

from collections.abc import Iterator

import yaml

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.models import missing_crd
from maas_operator.dataplane.policies import handover
from maas_operator.dataplane.policies.key_service import route_key
from maas_operator.dataplane.tenants import Tenancy, tenant_settings
from maas_operator.platform import marks
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key
from maas_operator.resources.neighbours.conditions import find_condition

MONITORING_CONFIG = Key("openshift-monitoring", "cluster-monitoring-config")

_MONITORING_CONDITIONS = ("MonitoringReady", "MonitoringStackAvailable", "PersesAvailable")


def prerequisite_warnings(catalog: Catalog, tenant: Tenancy) -> Iterator[str]:
    if catalog.settings.enforcement == "kuadrant":
        yield from _authorino(catalog)
    yield from _monitoring(catalog)
    yield from _telemetry(catalog, tenant)
    route = catalog.get(kinds.HTTP_ROUTE, route_key(catalog.settings, tenant))
    if route and (accepted := route.verdict(tenant.gateway, "Accepted")) and not accepted.holds:
        yield (
            f"Gateway {tenant.gateway} does not accept HTTPRoute {route.key} ({accepted}), so "
            "nobody can reach the key service. Check its listeners' allowedRoutes."
        )
    for policy in handover.gateway_wide_policies(catalog, tenant.gateway):
        if policy.metadata.annotations.get(labels.MANAGED) == "false":
            fix = f"Remove its annotation {labels.MANAGED} to have it replaced."
        else:
            awaited = handover.route_obstacle(catalog, tenant, [kinds.KUADRANT_AUTH])
            fix = f"Its removal waits for {awaited or 'the operator'}."
        yield f"AuthPolicy {policy.key} still stands in place of the default denial. {fix}"


def _authorino(catalog: Catalog) -> Iterator[str]:
    if not catalog.serves(kinds.AUTHORINO):
        return
    instances = [authorino.spec for authorino in catalog.all(kinds.AUTHORINO)]
    if not any((tls := one.listener.tls).enabled and tls.cert_secret_ref for one in instances):
        yield (
            "No Authorino listens with TLS, so credentials cross the network in the clear. Set "
            "spec.listener.tls.enabled and spec.listener.tls.certSecretRef.name on it."
        )


@derived
def _monitoring(catalog: Catalog) -> tuple[str, ...]:
    """Only OpenShift tells whether it scrapes users' workloads."""
    if catalog.get(kinds.NAMESPACE, Key("", MONITORING_CONFIG.namespace)) is None:
        return ()
    for stack in catalog.all(kinds.DSC_INITIALIZATION):
        found = (find_condition(stack.status.conditions, name) for name in _MONITORING_CONDITIONS)
        if all(condition and condition.holds for condition in found):
            return ()
    config = catalog.get(kinds.CONFIG_MAP, MONITORING_CONFIG)
    try:
        chosen = yaml.safe_load(config.data.get("config.yaml", "")) if config else None
    except yaml.YAMLError:
        chosen = None
    if isinstance(chosen, dict) and chosen.get("enableUserWorkload") is True:
        return ()
    return (
        "Nothing scrapes the platform's metrics. Set enableUserWorkload: true in config.yaml of "
        f"ConfigMap {MONITORING_CONFIG}, or turn on monitoring in the DSCInitialization.",
    )


def _telemetry(catalog: Catalog, tenant: Tenancy) -> Iterator[str]:
    telemetry = tenant_settings(catalog, tenant).telemetry
    if telemetry and telemetry.enabled and catalog.settings.enforcement == "kuadrant":
        for kind in marks.TELEMETRY_KINDS:
            if not catalog.serves(kind):
                yield f"Telemetry is incomplete. {missing_crd(kind).message}"
