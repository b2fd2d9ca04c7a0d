"""The EnvoyFilter that sends a Gateway's traffic through the sidecar.

It is also the switch between the two kinds of enforcement: one write takes Kuadrant's filter out of
the chain and puts the built-in one in, or the reverse. So no request meets both, or neither.
"""

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.policies import handover
from maas_operator.dataplane.policies.key_service import route_key
from maas_operator.dataplane.policies.limits import KEY_SERVICE_PATHS
from maas_operator.dataplane.settings import Enforcement
from maas_operator.dataplane.tenants import Tenancy
from maas_operator.platform import filter_chain, marks
from maas_operator.platform.envoy_patches import build_gateway_target
from maas_operator.platform.gateway_token import read_token
from maas_operator.platform.workloads import (
    POST_STAGE,
    Workload,
    is_rolled_out,
    key_service,
    stages,
)
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import ENVOY_FILTER

# After Kuadrant's EnvoyFilter and the guard, whose filters must be in the chain first.
_PRIORITY = 10
# Keeps these clusters on the Gateway under PILOT_FILTER_GATEWAY_CLUSTER_CONFIG.
_SERVICES = "envoyfilter.istio.io/referenced-services"


def filter_key(tenant: Tenancy) -> Key:
    return Key(tenant.gateway.namespace, tenant.own(POST_STAGE))


def installed_enforcement(catalog: Catalog, tenant: Tenancy) -> Enforcement | None:
    """What the live filter is made for."""
    live = catalog.get(ENVOY_FILTER, filter_key(tenant))
    if live is None or live.gateway != tenant.gateway:
        return None
    return "builtin" if handover.BUILTIN_FILTER in live.inserted else "kuadrant"


@derived
def enforcement_now(catalog: Catalog, tenant: Tenancy) -> Enforcement:
    """What the filter must be made for: the old kind, until the new one can take the traffic."""
    goal = catalog.settings.sidecar_mode
    if not switch_obstacle(catalog, tenant):
        return goal
    return "kuadrant" if goal == "builtin" else "builtin"


def switch_obstacle(catalog: Catalog, tenant: Tenancy) -> str:
    """What a switch of enforcement waits for; empty if none is under way."""
    settings, goal = catalog.settings, catalog.settings.sidecar_mode
    is_builtin = installed_enforcement(catalog, tenant) == "builtin"
    if settings.sidecar_enforcement or is_builtin == (goal == "builtin"):
        return ""
    if goal == "builtin" and not handover.gateway_policies(catalog, tenant.gateway):
        return ""  # Nothing guards the Gateway yet, and a filter without its sidecar refuses all.
    for workload in (key_service(settings, tenant), *stages(tenant, goal)):
        if not is_rolled_out(catalog, workload):
            return f"Deployment {workload.key} to roll out"
    return handover.kuadrant_obstacle(catalog, tenant) if goal == "kuadrant" else ""


def workloads_of(catalog: Catalog, tenant: Tenancy) -> list[Workload]:
    """The key service, then the stages that are in use or about to be."""
    modes = dict.fromkeys([catalog.settings.sidecar_mode, enforcement_now(catalog, tenant)])
    sidecars = (stage for mode in modes for stage in stages(tenant, mode))
    return [key_service(catalog.settings, tenant), *sidecars]


def envoy_filter(catalog: Catalog, tenant: Tenancy) -> Object:
    mode, route = enforcement_now(catalog, tenant), route_key(catalog.settings, tenant)
    sidecars, token = stages(tenant, mode), read_token(catalog, tenant)
    if mode == "kuadrant":
        patches = list(filter_chain.build_kuadrant_patches(sidecars, token))
    else:
        patches = list(filter_chain.build_builtin_patches(sidecars[0], token))
        if _mutes_kuadrant(catalog, tenant):
            patches += filter_chain.build_kuadrant_removals(tenant.gateway)
    route_names = [f"{route.namespace}.{route.name}.{n}" for n in range(len(KEY_SERVICE_PATHS))]
    keys = key_service(catalog.settings, tenant)
    patches += filter_chain.build_key_route_patches(route_names, keys, mode == "builtin")
    patches += filter_chain.build_picker_patches()
    spec = {"priority": _PRIORITY, **build_gateway_target(tenant.gateway), "configPatches": patches}
    hosts = ",".join(stage.hosts[0] for stage in sidecars)
    raw = ENVOY_FILTER.new(filter_key(tenant), {"annotations": {_SERVICES: hosts}}, spec=spec)
    # The built-in filter is all that guards the models, so it must outlive the Config.
    owners = [] if mode == "builtin" else marks.config_owner(catalog)
    return marks.marked(raw, marks.tenant_labels(tenant), owners)


def has_settled(catalog: Catalog, tenant: Tenancy) -> bool:
    """Whether the Gateway's pods have had the time to load the live filter."""
    state = installed_enforcement(catalog, tenant)
    return clock(catalog).lasted(("filter", tenant.name), state, handover.PROPAGATION_SECONDS)


def _mutes_kuadrant(catalog: Catalog, tenant: Tenancy) -> bool:
    """Each kind of enforcement strips the credentials that the other needs."""
    if catalog.settings.enforcement == "kuadrant":
        return True
    stands = bool(handover.gateway_policies(catalog, tenant.gateway))
    lasted = clock(catalog).lasted(("policies", tenant.name), stands, handover.PROPAGATION_SECONDS)
    live = catalog.get(ENVOY_FILTER, filter_key(tenant))
    return stands or bool(live and handover.KUADRANT_FILTER in live.removed and not lasted)
