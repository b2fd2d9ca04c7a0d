"""The objects that each tenant has one of."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.keys import GATEWAY_MARK
from maas_operator.dataplane.policies import handover
from maas_operator.dataplane.policies import key_service as key_route
from maas_operator.dataplane.policies.limits import KEY_SERVICE_PATHS
from maas_operator.dataplane.policies.live_config import find_limitador_url
from maas_operator.dataplane.tenants import (
    Tenancy,
    declared_namespace,
    max_key_days,
    tenant_settings,
    tenants,
)
from maas_operator.platform import marks, shared, takeover, trust
from maas_operator.platform.filters import (
    enforcement_now,
    envoy_filter,
    filter_key,
    has_settled,
    installed_enforcement,
    workloads_of,
)
from maas_operator.platform.gateway_token import (
    TOKEN_FIELD,
    find_token_blocker,
    get_token_key,
    read_token,
)
from maas_operator.platform.guard import may_release
from maas_operator.platform.lifecycle import is_dismantled, leaving
from maas_operator.platform.prerequisites import (
    VALKEY_SECRET,
    VALKEY_URL_FIELD,
    is_installable,
    is_unmanaged,
    secret_text,
)
from maas_operator.platform.rendering import render
from maas_operator.platform.workloads import (
    KEY_SERVICE,
    POST_STAGE,
    PRE_STAGE,
    Workload,
    is_rolled_out,
    key_service_size,
    sidecar_size,
)
from maas_operator.resources import kinds
from maas_operator.resources.ai_tenant import AITenant
from maas_operator.resources.base import Key, Object
from maas_operator.resources.tenant import TENANT_CONFIG_NAME, TelemetryMetrics

_CONFIG_FILES = {
    PRE_STAGE: "custom-pre-processing-ipp-config.yaml",
    POST_STAGE: "custom-ipp-config.yaml",
    handover.BUILTIN_STAGE: "builtin-ipp-config.yaml",
}
# No pod depends on these, so their removal waits for no rollout.
_PRUNED_AT_ONCE = (*marks.TELEMETRY_KINDS, kinds.AUTOSCALER, kinds.HTTP_ROUTE)


def objects_of(catalog: Catalog, tenant: Tenancy) -> Iterator[tuple[Workload, Object]]:
    """All but the EnvoyFilter, each with the workload that it serves, in the order of writing."""
    keys, *sidecars = workloads_of(catalog, tenant)
    for raw in _key_service(catalog, tenant, keys):
        yield keys, raw
    for raw in _sidecar_support(catalog, tenant, sidecars):
        yield sidecars[-1], raw
    for stage in sidecars:
        for raw in _sidecar(catalog, tenant, stage):
            yield stage, raw
    for raw in _telemetry(catalog, tenant):
        yield keys, raw


def remains(catalog: Catalog, config: Key) -> list[Ref]:
    """What is installed for this tenant alone."""
    common = shared.fixed_refs(catalog.settings)
    return [ref for ref in marks.installed_for(catalog, config) if ref not in common]


def _plan(catalog: Catalog, config: Key) -> Plan | None:
    tenant = tenants(catalog).by_namespace.get(config.namespace)
    if tenant is None:
        if _is_claimed(catalog, config):
            return Plan()
        left = remains(catalog, config)
        return Plan(unwanted=_releasable(catalog, left)) if left else None
    if is_dismantled(catalog, tenant):
        return Plan(unwanted=_releasable(catalog, remains(catalog, config)))
    if not is_installable(catalog, tenant) or find_token_blocker(catalog, tenant):
        return _on_hold(catalog, tenant)
    objects = list(objects_of(catalog, tenant))
    adapted = (takeover.adapted(catalog, tenant, workload, raw) for workload, raw in objects)
    own, owners = marks.tenant_labels(tenant), marks.config_owner(catalog)
    wanted = [marks.marked(raw, own, owners) for raw in adapted if raw]
    return Plan(
        marks.within_reach(catalog, [*_filter(catalog, tenant), *wanted]),
        unwanted=_surplus(catalog, tenant, {Ref.of(raw) for _, raw in objects}),
        adopts=marks.has_no_other_controller,
    )


def _on_hold(catalog: Catalog, tenant: Tenancy) -> Plan:
    # Built-in enforcement refuses every call until its sidecar runs; without it, all would pass.
    guards = (
        catalog.get(kinds.GATEWAY, tenant.gateway)
        and not is_unmanaged(catalog, tenant)
        and enforcement_now(catalog, tenant) == "builtin"
    )
    route = Ref(kinds.HTTP_ROUTE, key_route.route_key(catalog.settings, tenant))
    return Plan(
        _filter(catalog, tenant) if guards else (),
        unwanted=[route] if leaving(catalog, tenant) else (),
    )


def _is_claimed(catalog: Catalog, config: Key) -> bool:
    """An AITenant that is invalid, or in the wrong namespace, must not lose its platform."""
    if catalog.get(kinds.TENANT, config) or catalog.get(kinds.TENANT_CONFIG, config):
        return True
    return any(config in _declared_config(one) for one in catalog.all(kinds.AI_TENANT))


def _filter(catalog: Catalog, tenant: Tenancy) -> list[Object]:
    in_place = installed_enforcement(catalog, tenant) or may_release(catalog, filter_key(tenant))
    return [envoy_filter(catalog, tenant)] if in_place else []


def _releasable(catalog: Catalog, refs: list[Ref]) -> list[Ref]:
    return [
        ref for ref in refs if ref.kind is not kinds.ENVOY_FILTER or may_release(catalog, ref.key)
    ]


def _surplus(catalog: Catalog, tenant: Tenancy, kept: set[Ref]) -> list[Ref]:
    workloads = workloads_of(catalog, tenant)
    kept.add(Ref(kinds.ENVOY_FILTER, filter_key(tenant)))
    kept.add(Ref(kinds.SECRET, get_token_key(tenant)))
    kept.update(Ref(kinds.SECRET, workload.secret) for workload in workloads)
    if workloads[-1].base == handover.BUILTIN_STAGE:
        kept.add(Ref(kinds.SECRET, _valkey_copy(tenant)))
    surplus = [ref for ref in remains(catalog, tenant.config) if ref not in kept]
    if not surplus:
        return []
    replaced = (
        installed_enforcement(catalog, tenant) == catalog.settings.sidecar_mode
        and all(is_rolled_out(catalog, workload) for workload in workloads)
        and has_settled(catalog, tenant)
    )
    return _releasable(catalog, [ref for ref in surplus if replaced or ref.kind in _PRUNED_AT_ONCE])


def _key_service(catalog: Catalog, tenant: Tenancy, workload: Workload) -> Iterator[Object]:
    settings = catalog.settings
    yield from _service(catalog, tenant, workload)
    yield from render(
        "key-service",
        settings=settings,
        tenant=tenant,
        workload=workload,
        size=key_service_size(catalog, tenant),
        key_days=max_key_days(catalog, tenant),
        bundle=trust.BUNDLE,
    )
    if handover.kuadrant_wanted(catalog, tenant.gateway):
        yield key_route.policy(settings, tenant)
    # The route goes before the keys are revoked, so that none is minted afterwards.
    if not leaving(catalog, tenant):
        yield from render(
            "key-route",
            key=key_route.route_key(settings, tenant),
            gateway=tenant.gateway,
            workload=workload,
            paths=KEY_SERVICE_PATHS,
            mark=GATEWAY_MARK,
        )


def _service(catalog: Catalog, tenant: Tenancy, workload: Workload) -> tuple[Object, ...]:
    is_sidecar = workload.base != KEY_SERVICE
    return render(
        "service",
        settings=catalog.settings,
        tenant=tenant,
        workload=workload,
        is_sidecar=is_sidecar,
        rule=workload.key.name if is_sidecar else tenant.own("maas-api-backend-tls"),
        bundle=trust.BUNDLE,
        secret_labels=tuple((marks.PLATFORM | marks.tenant_labels(tenant)).items()),
    )


def _sidecar_support(catalog: Catalog, tenant: Tenancy, stages: list[Workload]) -> Iterator[Object]:
    yield from render(
        "sidecar-support", settings=catalog.settings, tenant=tenant, stages=tuple(stages)
    )
    yield kinds.CONFIG_MAP.new(_plugins_key(tenant), data=_plugin_configs())
    enforces = any(stage.base == handover.BUILTIN_STAGE for stage in stages)
    if enforces and (url := _valkey_url(catalog)):
        yield kinds.SECRET.new(_valkey_copy(tenant), data={VALKEY_URL_FIELD: trust.encoded(url)})


def _sidecar(catalog: Catalog, tenant: Tenancy, stage: Workload) -> Iterator[Object]:
    enforces, file = stage.base == handover.BUILTIN_STAGE, _CONFIG_FILES[stage.base]
    plugins = catalog.live(kinds.CONFIG_MAP, _plugins_key(tenant))
    by_hand = plugins and marks.is_hands_off(plugins)
    configs = plugins.get("data", {}) if plugins and by_hand else _plugin_configs()
    # A sidecar reads these only when it starts. The UID salts the digest of the password.
    valkey = catalog.live(kinds.SECRET, _valkey_source(catalog)) if enforces else None
    inputs = [configs.get(file), valkey and [valkey["metadata"].get("uid"), valkey.get("data")]]
    inputs.append(read_token(catalog, tenant))
    yield from _service(catalog, tenant, stage)
    yield from render(
        "sidecar",
        settings=catalog.settings,
        tenant=tenant,
        workload=stage,
        size=sidecar_size(catalog, tenant),
        plugins=_plugins_key(tenant).name,
        config_file=file,
        digest=hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16],
        valkey=_valkey_copy(tenant).name if enforces else "",
        bundle=trust.BUNDLE,
        is_behind_kuadrant=stage.base == POST_STAGE,
        limitador_url=find_limitador_url(catalog) if stage.base == POST_STAGE else "",
        token_secret=get_token_key(tenant).name,
        token_field=TOKEN_FIELD,
    )


def _telemetry(catalog: Catalog, tenant: Tenancy) -> tuple[Object, ...]:
    telemetry = tenant_settings(catalog, tenant).telemetry
    if not (telemetry and telemetry.enabled and catalog.settings.enforcement == "kuadrant"):
        return ()
    return render("telemetry", tenant=tenant, metrics=telemetry.metrics or TelemetryMetrics())


@cache
def _plugin_configs() -> dict[str, str]:
    from maas_operator.dataplane.pipeline.config import shipped

    texts = shipped("pre"), shipped("post"), shipped("builtin")
    return dict(zip(_CONFIG_FILES.values(), texts, strict=True))


def _plugins_key(tenant: Tenancy) -> Key:
    return Key(tenant.gateway.namespace, f"payload-processing-plugins{tenant.suffix}")


def _valkey_source(catalog: Catalog) -> Key:
    return Key(catalog.settings.api_namespace, VALKEY_SECRET)


def _valkey_url(catalog: Catalog) -> str:
    return secret_text(catalog, _valkey_source(catalog), VALKEY_URL_FIELD)


def _valkey_copy(tenant: Tenancy) -> Key:
    return Key(tenant.gateway.namespace, f"payload-enforcement-valkey{tenant.suffix}")


def _declared_config(ai_tenant: AITenant) -> list[Key]:
    return [Key(declared_namespace(ai_tenant), TENANT_CONFIG_NAME)]


PLATFORMS = Generator(
    "platforms",
    _plan,
    {
        kinds.TENANT: itself,
        kinds.TENANT_CONFIG: itself,
        kinds.AI_TENANT: _declared_config,
        **dict.fromkeys(marks.TENANT_KINDS, marks.tenant_of),
    },
)
