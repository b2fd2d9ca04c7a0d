"""Removal of the ExternalName Service, ServiceEntry and DestinationRule for a provider's own host.

The Go controller and earlier releases wrote them, and they apply to every workload of the mesh.
"""

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.external.ownership import leftovers
from maas_operator.dataplane.external.upstreams import service_of
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.policies.handover import PROPAGATION_SECONDS
from maas_operator.resources.base import Key, Object
from maas_operator.resources.external import ExternalProvider
from maas_operator.resources.kinds import DESTINATION_RULE, HTTP_ROUTE, SERVICE, SERVICE_ENTRY


def list_superseded_objects(catalog: Catalog, provider: ExternalProvider) -> list[Ref]:
    """Return them once no route has used the Service for `PROPAGATION_SECONDS`, the rule last."""
    key, service = provider.key, service_of(provider.key)
    refs = [Ref(SERVICE, service), Ref(SERVICE_ENTRY, key), Ref(DESTINATION_RULE, key)]
    existing = leftovers(catalog, provider, refs)
    if not existing:
        return []
    is_used = any(
        service.name in list_service_backends(catalog, route)
        for route in catalog.keys(HTTP_ROUTE)
        if route.namespace == key.namespace
    )
    is_settled = clock(catalog).lasted((SERVICE, service), is_used, PROPAGATION_SECONDS)
    return existing if is_settled and not is_used else []


def list_service_backends(catalog: Catalog, route: Key) -> list[str]:
    """Return the names of the Services that the live HTTPRoute `route` forwards to."""
    spec: Object = (catalog.live(HTTP_ROUTE, route) or {}).get("spec", {})
    return [
        backend["name"]
        for rule in spec.get("rules", [])
        for backend in rule.get("backendRefs", [])
        if backend.get("kind", SERVICE.name) == SERVICE.name
    ]
