"""The objects that all tenants' platforms share."""

from collections.abc import Iterator
from functools import lru_cache

from maas_operator.dataplane.catalog import Catalog, Index
from maas_operator.dataplane.generation import Generator, Plan, Ref
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import NO_GATEWAY, Tenancy, tenants
from maas_operator.platform import marks, permissions, trust
from maas_operator.platform.filters import workloads_of
from maas_operator.platform.lifecycle import is_dismantled
from maas_operator.platform.prerequisites import is_installable
from maas_operator.platform.rendering import render
from maas_operator.platform.workloads import KEY_SERVICE, POST_STAGE, is_rolled_out
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.config import CONFIG_KEY, ConfigSpec

_KUADRANT_NAMESPACES = {"kuadrant-system", "openshift-operators", "rh-connectivity-link"}
_MARK = {labels.COMPONENT: "shared"}


def _is_shared(resource: Resource) -> list[bool]:
    return [True] if (marks.OURS | _MARK).items() <= resource.metadata.labels.items() else []


_PRUNED = [
    Index(kind, _is_shared)
    for kind in (
        kinds.SECRET,
        kinds.CONFIG_MAP,
        kinds.SERVICE_MONITOR,
        kinds.PERSES_DASHBOARD,
        kinds.PERSES_DATASOURCE,
    )
]


def objects(catalog: Catalog) -> Iterator[Object]:
    settings, served = catalog.settings, _served(catalog)
    gateway_namespaces = tuple(sorted({tenant.gateway.namespace for tenant in served}))
    keys = [permissions.account(Key(settings.api_namespace, KEY_SERVICE))]
    sidecars = [
        permissions.account(Key(tenant.gateway.namespace, tenant.own(POST_STAGE)))
        for tenant in served
    ]
    for key, rules, subjects in (
        (Key("", permissions.KEY_SERVICE_ROLE), permissions.KEY_SERVICE_RULES, keys),
        (
            Key(settings.api_namespace, permissions.KEY_SERVICE_ROLE),
            permissions.DATABASE_RULES,
            keys,
        ),
        (Key("", permissions.SIDECAR_ROLE), permissions.SIDECAR_RULES, sidecars),
    ):
        yield from permissions.granted(key, rules, subjects)
    yield from trust.bundles(catalog, gateway_namespaces)
    yield from render(
        "shared",
        settings=settings,
        gateway_namespaces=gateway_namespaces,
        authorino_namespaces=tuple(
            sorted(_KUADRANT_NAMESPACES | trust.authorino_namespaces(catalog))
        ),
    )
    yield from _observability(catalog)


@lru_cache(maxsize=8)
def fixed_refs(settings: Settings) -> frozenset[Ref]:
    """Under the Go controller, these carry the labels of whichever tenant wrote them last."""
    rendered = render("shared", settings=settings, gateway_namespaces=(), authorino_namespaces=())
    return frozenset(map(Ref.of, rendered))


def _served(catalog: Catalog) -> list[Tenancy]:
    return [
        tenant
        for _, tenant in sorted(tenants(catalog).by_name.items())
        if tenant.gateway != NO_GATEWAY
        and not is_dismantled(catalog, tenant)
        and (
            is_installable(catalog, tenant)
            or catalog.get(kinds.SERVICE_ACCOUNT, Key(tenant.gateway[0], tenant.own(POST_STAGE)))
        )
    ]


def _observability(catalog: Catalog) -> Iterator[Object]:
    settings, config = catalog.settings, catalog.get(kinds.CONFIG, CONFIG_KEY)
    namespace = settings.monitoring_namespace
    if not (catalog.get(kinds.NAMESPACE, Key("", namespace)) or settings.assume_reconciled):
        return
    if namespace and settings.enforcement == "kuadrant":
        interval = (config.spec if config else ConfigSpec()).limitador_scrape_interval
        yield from render("limitador-monitor", namespace=namespace, interval=interval)
    if namespace and catalog.serves(kinds.PERSES_DASHBOARD):
        yield from render("perses", settings=settings)


def _plan(catalog: Catalog, _: Key) -> Plan:
    known = tenants(catalog).by_name.values()
    if not any(is_installable(catalog, tenant) for tenant in known):
        return Plan()
    owners = marks.config_owner(catalog)
    wanted = [marks.marked(raw, _MARK, owners) for raw in objects(catalog)]
    kept = set(map(Ref.of, wanted))
    unwanted = [
        ref
        for index in _PRUNED
        for found in catalog.find(index, True)
        if (ref := Ref(index.kind, found.key)) not in kept
        and (found.metadata.name != trust.BUNDLE or trust.authority(catalog))
    ]
    return Plan(
        marks.within_reach(catalog, wanted),
        unwanted=[*unwanted, *_go_roles(catalog)],
        adopts=marks.has_no_other_controller,
    )


def _go_roles(catalog: Catalog) -> list[Ref]:
    """Once no Go pod is left to need them."""
    standing = [
        ref
        for kind in (kinds.CLUSTER_ROLE_BINDING, kinds.CLUSTER_ROLE)
        for name in permissions.GO_ROLES
        if (live := catalog.live(*(ref := Ref(kind, Key("", name)))))
        and marks.has_no_other_controller(live)
    ]
    replaced = standing and all(
        is_rolled_out(catalog, workload)
        for tenant in _served(catalog)
        for workload in workloads_of(catalog, tenant)
    )
    return standing if replaced else []


SHARED = Generator(
    "shared-platform",
    _plan,
    dict.fromkeys([kinds.TENANT, kinds.TENANT_CONFIG, kinds.AI_TENANT], lambda _: [CONFIG_KEY]),
)
