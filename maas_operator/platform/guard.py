"""The EnvoyFilter that rejects, on a tenant's Gateway, every call that nobody authorized.

Kuadrant's filter passes whatever it cannot match, so this filter follows it and requires its
proof. It needs no pod, and it stays on a Gateway that has lost its tenant for as long as that
routes to models. Built-in enforcement takes its place in the filter chain.
"""

from collections.abc import Iterator

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.policies import handover
from maas_operator.dataplane.policies.exemptions import list_exemptions
from maas_operator.dataplane.tenants import Tenancy, tenants
from maas_operator.platform import marks, rbac_policies
from maas_operator.platform.envoy_patches import (
    build_gateway_target,
    build_last_insertion,
    build_rbac_config,
    build_rbac_override,
    build_route_override,
)
from maas_operator.platform.lifecycle import is_dismantled
from maas_operator.platform.workloads import key_service
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import ENVOY_FILTER, GATEWAY, SERVICE
from maas_operator.resources.neighbours.istio import EnvoyFilter

_PREFIX = "maas-closed"
_GATEWAY_ANNOTATION = "maas.opendatahub.io/gateway"
# After Kuadrant's EnvoyFilter, at 0, and before the sidecar's.
_PRIORITY = 5


def get_guard_key(gateway: Key, variant: str = "") -> Key:
    return Key(gateway.namespace, labels.shorten(f"{_PREFIX}{variant}.{gateway.name}", 253))


def may_release(catalog: Catalog, key: Key) -> bool:
    """Return whether deleting the EnvoyFilter `key`, or retargeting it, opens no model."""
    live = catalog.get(ENVOY_FILTER, key)
    if live is None or handover.BUILTIN_FILTER not in live.inserted:
        return True
    guard = catalog.get(ENVOY_FILTER, get_guard_key(live.gateway))
    return guard is not None or not handover.model_routes(catalog, live.gateway)


def _plan_guard(catalog: Catalog, gateway: Key) -> Plan | None:
    tenant = tenants(catalog).by_gateway.get(gateway)
    if tenant and is_dismantled(catalog, tenant):
        tenant = None
    installed = _list_installed(catalog, gateway)
    builtin_filters = handover.builtin_filters(catalog, gateway)
    has_gateway = catalog.get(GATEWAY, gateway) is not None
    if tenant is None:
        was_guarded = installed or builtin_filters or handover.gateway_policies(catalog, gateway)
        if not (was_guarded and handover.model_routes(catalog, gateway)):
            return Plan(unwanted=installed) if installed or has_gateway else None
    elif not has_gateway or any(handover.GUARD_FILTER not in f.removed for f in builtin_filters):
        # Behind a built-in filter that does not remove it yet, the guard would reject every call.
        return Plan()
    desired = list(_build_filters(catalog, gateway, tenant))
    desired_refs = set(map(Ref.of, desired))
    return Plan(desired, unwanted=[ref for ref in installed if ref not in desired_refs])


def _list_installed(catalog: Catalog, gateway: Key) -> list[Ref]:
    keys = get_guard_key(gateway), get_guard_key(gateway, "-pods")
    return [Ref(ENVOY_FILTER, key) for key in keys if catalog.get(ENVOY_FILTER, key)]


def _build_filters(catalog: Catalog, gateway: Key, tenant: Tenancy | None) -> Iterator[Object]:
    attachments = {get_guard_key(gateway): build_gateway_target(gateway)}
    # `targetRefs` reaches only pods with the Gateway's label, which a manual Deployment can lack.
    if selector := _get_manual_pod_selector(catalog, gateway):
        attachments[get_guard_key(gateway, "-pods")] = {"workloadSelector": {"labels": selector}}
    patches = list(_build_patches(catalog, gateway, tenant))
    metadata = {"annotations": {_GATEWAY_ANNOTATION: gateway.name}}
    for key, attachment in attachments.items():
        spec = {"priority": _PRIORITY, **attachment, "configPatches": patches}
        yield marks.marked(ENVOY_FILTER.new(key, metadata, spec=spec), {}, [])


def _build_patches(catalog: Catalog, gateway: Key, tenant: Tenancy | None) -> Iterator[Object]:
    policies = {
        "authorized": rbac_policies.build_proof_policy(),
        "no-route": rbac_policies.build_no_route_policy(),
    }
    if tenant:
        host = key_service(catalog.settings, tenant).hosts[0]
        policies["key-service"] = rbac_policies.build_upstream_policy(host)
    yield build_last_insertion(handover.GUARD_FILTER, build_rbac_config(policies))
    for route_name, matches in list_exemptions(catalog, gateway).items():
        exemption = {"other-policy": rbac_policies.build_match_policy(matches)}
        override = build_rbac_override(policies | exemption)
        yield build_route_override(route_name, {handover.GUARD_FILTER: override})


def _get_manual_pod_selector(catalog: Catalog, key: Key) -> dict[str, str]:
    """Return the labels that all Services in the Gateway's `spec.addresses` select."""
    gateway = catalog.get(GATEWAY, key)
    services = (catalog.live(SERVICE, name) for name in gateway.manual_services) if gateway else ()
    selectors = [set(raw["spec"].get("selector", {}).items()) for raw in services if raw]
    return dict(sorted(set.intersection(*selectors))) if selectors else {}


def _get_guarded_gateway(envoy_filter: EnvoyFilter) -> list[Key]:
    metadata = envoy_filter.metadata
    if name := metadata.annotations.get(_GATEWAY_ANNOTATION):
        return [Key(metadata.namespace, name)]
    is_relevant = (
        metadata.name.startswith(_PREFIX) or handover.BUILTIN_FILTER in envoy_filter.inserted
    )
    return [envoy_filter.gateway] if is_relevant else []


GUARDS = Generator("closures", _plan_guard, {GATEWAY: itself, ENVOY_FILTER: _get_guarded_gateway})
