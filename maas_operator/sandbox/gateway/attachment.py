"""Whether a Gateway takes a route, and whether the route's backends exist."""

from collections.abc import Mapping
from itertools import permutations

from maas_operator.dataplane.catalog import Catalog, Problem, derived
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GATEWAY, GATEWAY_CLASS, NAMESPACE, SERVICE, AnyKind
from maas_operator.sandbox.gateway.registry import has_service_entry
from maas_operator.sandbox.gateway.spec import Backend, parent_gateway, route_spec
from maas_operator.sandbox.kinds import REFERENCE_GRANT

WORKLOAD_SUFFIX = "-kserve-workload-svc"
ISTIO_CONTROLLER_NAME = "istio.io/gateway-controller"


@derived
def get_istio_gateway(catalog: Catalog, key: Key | None) -> Object | None:
    """Return the Gateway if it is valid and its class is Istio's. Do not modify the result."""
    gateway = catalog.live(GATEWAY, key) if key and catalog.get(GATEWAY, key) else None
    class_key = Key("", gateway["spec"].get("gatewayClassName", "") if gateway else "")
    class_spec = (catalog.live(GATEWAY_CLASS, class_key) or {}).get("spec", {})
    return gateway if class_spec.get("controllerName") == ISTIO_CONTROLLER_NAME else None


def matches_hostname(pattern: str, hostname: str) -> bool:
    """Return whether `pattern`, which may start with `*`, covers `hostname`. Case-sensitive."""
    return pattern == hostname or (pattern.startswith("*") and hostname.endswith(pattern[1:]))


def attachment(catalog: Catalog, route: Object, ref: Object) -> Problem | None:
    """Why the parent `ref` refuses the route."""
    hostnames = resolve_hostnames(catalog, route, ref)
    return hostnames if isinstance(hostnames, Problem) else None


def resolve_hostnames(catalog: Catalog, route: Object, ref: Object) -> set[str] | Problem:
    """Return the hostnames that both `route` and a listener of `ref` accept. `*` is any host."""
    key = parent_gateway(route, ref)
    gateway = get_istio_gateway(catalog, key)
    listeners = [
        listener
        for listener in (gateway["spec"].get("listeners", []) if gateway else [])
        if ref.get("sectionName", listener["name"]) == listener["name"]
        and ref.get("port", listener["port"]) == listener["port"]
    ]
    if not (key and listeners):
        return Problem("NoMatchingParent", f"Gateway {key} has no such listener.")
    namespace = route["metadata"]["namespace"]
    listeners = [each for each in listeners if _admits(catalog, each, key.namespace, namespace)]
    if not listeners:
        return Problem(
            "NotAllowedByListeners",
            f"No listener of Gateway {key} admits routes from {namespace}. Set its allowedRoutes.",
        )
    spec = route_spec(catalog, Key.of(route))
    if isinstance(spec, Problem):
        return spec
    hostnames = {
        hostname
        for route_hostname in spec.hostnames or ["*"]
        for listener in listeners
        for pattern, hostname in permutations((route_hostname, listener.get("hostname", "*")))
        if matches_hostname(pattern, hostname)
    }
    message = f"Gateway {key} serves none of the hostnames."
    return hostnames or Problem("NoMatchingListenerHostname", message)


def unresolved_backend(catalog: Catalog, route: Object) -> Problem | None:
    key = Key.of(route)
    spec = route_spec(catalog, key)
    rules = [] if isinstance(spec, Problem) else spec.rules
    problems = (
        backend_problem(catalog, key.namespace, backend)
        for rule in rules
        for backend in rule.backend_refs
    )
    return next(filter(None, problems), None)


def is_simulated_model(backend: Backend) -> bool:
    return backend.kind == "InferencePool" or backend.name.endswith(WORKLOAD_SUFFIX)


def backend_problem(catalog: Catalog, namespace: str, backend: Backend) -> Problem | None:
    key = Key(backend.namespace or namespace, backend.name)
    if is_simulated_model(backend):
        return None
    if (backend.group, backend.kind) == ("networking.istio.io", "Hostname"):
        if has_service_entry(catalog, namespace, backend.name):
            return None
        return Problem("BackendNotFound", f"No ServiceEntry in {namespace} has {backend.name}.")
    if (backend.group, backend.kind) != ("", "Service"):
        return Problem("InvalidKind", f"A backend cannot be a {backend.kind}. Name a Service.")
    if key.namespace != namespace and not _granted(catalog, namespace, key):
        return Problem("RefNotPermitted", f"No ReferenceGrant lets {namespace} use Service {key}.")
    if catalog.get(SERVICE, key) is None:
        return Problem("BackendNotFound", f"Service {key} does not exist.")
    return None


def live_objects(catalog: Catalog, kind: AnyKind) -> list[Object]:
    return [raw for key in catalog.keys(kind) if (raw := catalog.live(kind, key))]


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    """Kubernetes' label selector."""

    def holds(term: Object) -> bool:
        if term["operator"] in ("In", "NotIn"):
            return bool((labels.get(term["key"]) in term["values"]) == (term["operator"] == "In"))
        return bool((term["key"] in labels) == (term["operator"] == "Exists"))

    wanted: Object = selector.get("matchLabels", {})
    return wanted.items() <= labels.items() and all(
        map(holds, selector.get("matchExpressions", []))
    )


def _admits(catalog: Catalog, listener: Object, own_namespace: str, namespace: str) -> bool:
    allowed = listener.get("allowedRoutes", {}).get("namespaces", {})
    if allowed.get("from") == "Selector":
        found = catalog.get(NAMESPACE, Key("", namespace))
        return bool(found and selects(allowed.get("selector", {}), found.metadata.labels))
    return allowed.get("from") == "All" or namespace == own_namespace


def _granted(catalog: Catalog, namespace: str, service: Key) -> bool:
    return any(
        (source.get("kind"), source.get("namespace")) == ("HTTPRoute", namespace)
        and (target.get("kind"), target.get("name", service.name)) == ("Service", service.name)
        for grant in live_objects(catalog, REFERENCE_GRANT)
        if grant["metadata"]["namespace"] == service.namespace
        for source in grant.get("spec", {}).get("from", [])
        for target in grant["spec"].get("to", [])
    )
