"""Which route a model has, and so which tenant it belongs to."""

from dataclasses import dataclass

from maas_operator.dataplane.catalog import Catalog, Index, Problem, derived
from maas_operator.dataplane.tenants import Tenancy, tenants
from maas_operator.resources import labels
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import (
    AI_TENANT,
    EXTERNAL_MODEL,
    HTTP_ROUTE,
    LLM_SERVICE,
    MAAS_EXTERNAL_MODEL,
    MODEL_REF,
    TENANT,
    AnyKind,
)
from maas_operator.resources.model_ref import MaaSModelRef
from maas_operator.resources.neighbours.gateway_api import HTTPRoute

ROUTING_KINDS: tuple[AnyKind, ...] = (
    MODEL_REF,
    HTTP_ROUTE,
    LLM_SERVICE,
    EXTERNAL_MODEL,
    TENANT,
    AI_TENANT,
)
"""What a catalog must hold to place and name models."""

KSERVE_ROUTE_LABELS = {
    labels.COMPONENT: "llminferenceservice-router",
    labels.PART_OF: "llminferenceservice",
}
EXTERNAL_ROUTE_LABEL = "inference.opendatahub.io/external-model"
MAAS_EXTERNAL_LABEL = "maas.opendatahub.io/external-model"

NO_ROUTE = "RouteNotFound"
"""The one reason for a model to have no place that mends itself."""


@dataclass(frozen=True)
class Model:
    """A MaaSModelRef whose route is on one tenant's Gateway."""

    key: Key
    tenant: Tenancy
    backend: Key
    route: Key
    external: bool

    @property
    def prefix(self) -> str:
        return f"/{self.backend}"


def _served_backend(route: HTTPRoute) -> list[Key]:
    route_labels = route.metadata.labels
    if route.terminating or not KSERVE_ROUTE_LABELS.items() <= route_labels.items():
        return []
    return [Key(route.metadata.namespace, route_labels.get(labels.NAME, ""))]


def _is_external_route(route: HTTPRoute) -> bool:
    return not route.metadata.labels.keys().isdisjoint([EXTERNAL_ROUTE_LABEL, MAAS_EXTERNAL_LABEL])


_KSERVE_ROUTES = Index(HTTP_ROUTE, _served_backend)
_PUBLISHERS = Index(MODEL_REF, lambda ref: [] if ref.terminating else [ref.backend])


@derived
def placement(catalog: Catalog, key: Key) -> Model | Problem | None:
    """The model, or why it has no place. None if no such MaaSModelRef is in force."""
    ref = catalog.get(MODEL_REF, key)
    if ref is None or ref.terminating:
        return None
    if (first := publisher(catalog, ref.backend)) and first.key != key:
        return Problem(
            "BackendConflict",
            f"MaaSModelRef {first.key} already publishes the path /{ref.backend}, and a route "
            "carries one model's policies. Delete one of the two.",
        )
    if problem := find_reserved_namespace(key.namespace) or missing_tenant(catalog, ref):
        return problem
    route = route_of(catalog, ref)
    if route is None:
        return _missing_route(catalog, ref)
    tenant = _tenant_of(catalog, ref, route)
    if isinstance(tenant, Problem):
        return tenant
    return Model(key, tenant, ref.backend, route.key, ref.external)


def published(catalog: Catalog, key: Key) -> Model | None:
    model = placement(catalog, key)
    return model if isinstance(model, Model) else None


def publisher(catalog: Catalog, backend: Key) -> MaaSModelRef | None:
    """The MaaSModelRef that holds a backend: the oldest that names it.

    One whose `spec.tenantRef` names no tenant yields to every other.
    """
    return min(
        catalog.find(_PUBLISHERS, backend),
        key=lambda ref: (missing_tenant(catalog, ref) is not None, ref.seniority),
        default=None,
    )


def route_of(catalog: Catalog, ref: MaaSModelRef) -> HTTPRoute | None:
    if not ref.external:
        routes = catalog.find(_KSERVE_ROUTES, ref.backend)
        return min(routes, key=lambda route: route.seniority, default=None)
    route = catalog.get(HTTP_ROUTE, ref.backend)
    return route if route and _is_external_route(route) else None


def is_model_route(route: HTTPRoute) -> bool:
    return _is_external_route(route) or bool(_served_backend(route))


def model_on(catalog: Catalog, route: HTTPRoute) -> Model | None:
    """The model whose policies belong on a route."""
    ref = publisher(catalog, next(iter(_served_backend(route)), route.key))
    model = ref and published(catalog, ref.key)
    return model if model and model.route == route.key else None


def missing_backend(catalog: Catalog, ref: MaaSModelRef) -> Problem | None:
    kinds = (EXTERNAL_MODEL, MAAS_EXTERNAL_MODEL) if ref.external else (LLM_SERVICE,)
    if not catalog.serves(kinds[0]):
        return missing_crd(kinds[0])
    if any(catalog.get(kind, ref.backend) or catalog.flaw(kind, ref.backend) for kind in kinds):
        return None
    return Problem(
        "BackendNotFound",
        f"{kinds[0]} {ref.backend} does not exist. Create it, or correct spec.modelRef.",
    )


def find_reserved_namespace(namespace: str) -> Problem | None:
    """A model's path starts with its namespace, so these would capture other calls."""
    if namespace not in ("maas-api", "publishers", "v1"):
        return None
    return Problem(
        "ReservedNamespace",
        f"The Gateway's own paths start with /{namespace}, so no model can be served from a "
        "namespace of that name. Move it to another namespace.",
    )


def missing_tenant(catalog: Catalog, ref: MaaSModelRef) -> Problem | None:
    if not ref.spec.tenant_ref or ref.spec.tenant_ref in tenants(catalog).by_name:
        return None
    return Problem(
        "TenantNotFound",
        f"spec.tenantRef names {ref.spec.tenant_ref}, which is no tenant. Create that AITenant "
        f"in namespace {catalog.settings.aitenant_namespace}, or remove the field.",
    )


def route_problem(catalog: Catalog, model: Model, silence_is_trouble: bool) -> Problem | None:
    """What the Gateway holds against a model's route."""
    route, gateway = catalog.get(HTTP_ROUTE, model.route), model.tenant.gateway
    accepted = route.verdict(gateway, "Accepted") if route else None
    if accepted.holds if accepted else not silence_is_trouble:
        return None
    return Problem(
        "RouteNotAccepted",
        f"Gateway {gateway} has not accepted HTTPRoute {model.route} "
        f"({accepted or 'no status yet'}). Check its listeners' allowedRoutes and hostnames.",
    )


def missing_crd(kind: AnyKind) -> Problem:
    return Problem(
        "DependencyMissing",
        f"The cluster has no CRD {kind.crd_name}. Install it; the operator needs no restart.",
    )


def _missing_route(catalog: Catalog, ref: MaaSModelRef) -> Problem:
    if not catalog.serves(HTTP_ROUTE):
        return Problem(NO_ROUTE, missing_crd(HTTP_ROUTE).message)
    if problem := missing_backend(catalog, ref):
        return problem if ref.external else Problem(NO_ROUTE, problem.message)
    if ref.external:
        fix = "Its status says what it waits for."
    else:
        fix = "KServe makes one if the service sets spec.router.route and is not stopped."
    return Problem(NO_ROUTE, f"{ref.spec.model_ref.kind} {ref.backend} has no HTTPRoute. {fix}")


def _tenant_of(catalog: Catalog, ref: MaaSModelRef, route: HTTPRoute) -> Tenancy | Problem:
    known = tenants(catalog)
    wanted = known.by_name.get(ref.spec.tenant_ref or "")
    hosts = [known.by_gateway[key] for key in route.gateways if key in known.by_gateway]
    attached = ", ".join(map(str, route.gateways)) or "no Gateway"
    if len(hosts) > 1:
        return Problem(
            "WrongGateway",
            f"HTTPRoute {route.key} attaches to the Gateways of several tenants ({attached}). "
            "Keep one, and publish a second backend for the other tenant.",
        )
    if hosts and wanted in (None, hosts[0]):
        return hosts[0]
    expected = wanted or known.by_name[catalog.settings.tenant_name]
    if problem := known.problems.get(expected.name):
        return Problem("WrongGateway", f"The tenant has no Gateway. {problem.message}")
    return Problem(
        "WrongGateway",
        f"HTTPRoute {route.key} attaches to {attached}, not to the tenant's Gateway "
        f"{expected.gateway}. Name that Gateway in the backend's spec.router.gateway.refs.",
    )
