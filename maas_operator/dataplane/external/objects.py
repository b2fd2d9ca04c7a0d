"""The DestinationRules, ServiceEntry and HTTPRoute that reach a provider, written in that order."""

from collections.abc import Iterator, Sequence
from functools import partial

from maas_operator.dataplane.catalog import Catalog, Index, Problem, derived
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.external.destination_rules import (
    FALLBACK_RULE_NAME,
    build_rules,
    check_rules,
    is_provider_rule,
)
from maas_operator.dataplane.external.ownership import (
    MODEL_MANAGER,
    PROVIDER_MANAGER,
    adopts,
    child_metadata,
    leftovers,
)
from maas_operator.dataplane.external.superseded import (
    list_service_backends,
    list_superseded_objects,
)
from maas_operator.dataplane.external.upstreams import (
    PROVIDER_HEADER,
    PROVIDER_LABEL,
    Address,
    Upstream,
    choices,
    get_mesh_host,
    get_mesh_object_name,
    provider_address,
)
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.models import EXTERNAL_ROUTE_LABEL, missing_crd, publisher
from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.dataplane.policies.handover import PROPAGATION_SECONDS
from maas_operator.dataplane.tenants import NO_GATEWAY, home_tenant, tenants
from maas_operator.resources.base import Key, Object
from maas_operator.resources.external import ExternalModel
from maas_operator.resources.kinds import (
    DESTINATION_RULE,
    EXTERNAL_MODEL,
    EXTERNAL_PROVIDER,
    GATEWAY,
    HTTP_ROUTE,
    SERVICE_ENTRY,
)
from maas_operator.resources.neighbours.istio import DestinationRule

_ALL_RULES = Key("", "")
_CLUSTER_WARMING_SECONDS = 1
"""For Envoy to resolve a new cluster's host. Shorter than a sidecar's start-up."""

_BY_NAME = Index(EXTERNAL_MODEL, lambda model: [model.metadata.name])
_MODELS_BY_PROVIDER = Index(
    EXTERNAL_MODEL,
    lambda model: [
        Key(model.metadata.namespace, entry.ref.name) for entry in model.spec.external_provider_refs
    ],
)


def _list_rule_subjects(rule: DestinationRule) -> list[Key]:
    return [_ALL_RULES] if is_provider_rule(rule) else []


_GENERATED_RULES = Index(DESTINATION_RULE, _list_rule_subjects)


def gateway_of(catalog: Catalog, key: Key) -> Key:
    """That of the tenant its MaaSModelRef names, else of its namespace, else the default one."""
    known, ref = tenants(catalog), publisher(catalog, key)
    if ref and ref.spec.tenant_ref:
        tenant = known.by_name.get(ref.spec.tenant_ref)
        return tenant.gateway if tenant else NO_GATEWAY
    return (known.by_namespace.get(key.namespace) or home_tenant(catalog)).gateway


@derived
def list_gateway_namespaces(catalog: Catalog, provider: Key) -> list[str]:
    """Return the namespaces of the Gateways whose models refer to `provider`."""
    models = catalog.find(_MODELS_BY_PROVIDER, provider)
    gateways = {gateway_of(catalog, model.key) for model in models} - {NO_GATEWAY}
    return sorted({gateway.namespace for gateway in gateways})


def check_connection(
    catalog: Catalog, provider: Key, address: Address, namespace: str
) -> Problem | None:
    """Return why a Gateway in `namespace` cannot call `provider`; `Reconciling` if transient."""
    for kind in (DESTINATION_RULE, SERVICE_ENTRY):
        if not catalog.serves(kind):
            return Problem("ReconcileFailed", missing_crd(kind).message)
    if problem := check_rules(catalog, provider, address, namespace):
        return problem
    ref = _get_entry_ref(provider)
    if failure := catalog.write_failure(*ref):
        return Problem("ReconcileFailed", failure)
    spec = (catalog.live(*ref) or {}).get("spec", {})
    host = get_mesh_host(provider, address)
    if host in spec.get("hosts", []) and namespace in spec.get("exportTo", []):
        return None
    message = f"{ref} does not export {host} to {namespace} yet. See the operator's log."
    return Problem("Reconciling", message)


def _get_entry_ref(provider: Key) -> Ref:
    return Ref(SERVICE_ENTRY, Key(provider.namespace, get_mesh_object_name(provider)))


def _plan_rules(catalog: Catalog, _subject: Key) -> Plan:
    """An owner reference cannot cross namespaces, so this plan also deletes orphaned rules."""
    desired = {
        Key.of(rule): rule
        for provider in catalog.all(EXTERNAL_PROVIDER)
        if isinstance(address := provider_address(provider), Address)
        for namespace in list_gateway_namespaces(catalog, provider.key)
        for rule in build_rules(provider.key, address, namespace)
    }
    obsolete = []
    for rule in catalog.find(_GENERATED_RULES, _ALL_RULES):
        is_desired = rule.key in desired
        # The fallback rule must outlive the clusters whose own rules are being deleted.
        is_settled = rule.metadata.name != FALLBACK_RULE_NAME or clock(catalog).lasted(
            (DESTINATION_RULE, rule.key), is_desired, PROPAGATION_SECONDS
        )
        if is_settled and not is_desired:
            obsolete.append(Ref(DESTINATION_RULE, rule.key))
    return Plan(list(desired.values()), unwanted=obsolete)


def _provider_plan(catalog: Catalog, key: Key) -> Plan | None:
    """The garbage collector removes the ServiceEntry of a deleted provider."""
    provider = catalog.get(EXTERNAL_PROVIDER, key)
    if provider is None:
        return None
    if provider.terminating:
        return Plan()
    address, ref = provider_address(provider), _get_entry_ref(key)
    superseded = list_superseded_objects(catalog, provider)
    # A Gateway that cannot see the entry has no cluster for the provider, so it sends nothing.
    if isinstance(address, Address) and (
        namespaces := [
            namespace
            for namespace in list_gateway_namespaces(catalog, key)
            if not check_rules(catalog, key, address, namespace)
        ]
    ):
        metadata = child_metadata(EXTERNAL_PROVIDER, provider, PROVIDER_MANAGER, PROVIDER_LABEL)
        spec = _build_entry_spec(key, address, namespaces)
        entry = SERVICE_ENTRY.new(ref.key, metadata, spec=spec)
        return Plan([entry], unwanted=superseded, adopts=partial(adopts, provider))
    return Plan(unwanted=[*leftovers(catalog, provider, [ref]), *superseded])


def _build_entry_spec(provider: Key, address: Address, namespaces: list[str]) -> Object:
    protocol = "https" if address.tls else "http"
    return {
        "hosts": [get_mesh_host(provider, address)],
        "exportTo": namespaces,
        "location": "MESH_EXTERNAL",
        "resolution": "STATIC" if address.is_ip else "DNS",
        "ports": [{"number": address.port, "name": protocol, "protocol": protocol.upper()}],
        "endpoints": [{"address": address.host.lower()}],
    }


def _route_plan(catalog: Catalog, key: Key) -> Plan | None:
    """While nothing can be routed, the route stays as it is, and so do its policies."""
    model, routable = catalog.get(EXTERNAL_MODEL, key), choices(catalog, key)
    if model is None or routable is None:
        return None
    gateway = gateway_of(catalog, key)
    if gateway == NO_GATEWAY or model.terminating:
        return Plan()
    connected = []
    for upstream in routable.upstreams:
        problem = check_connection(catalog, upstream.provider, upstream.address, gateway.namespace)
        if problem is None:
            connected.append(upstream)
        elif problem.reason == "Reconciling":
            return Plan()
    if not connected or _is_awaiting_clusters(catalog, key):
        return Plan()
    spec = {
        "parentRefs": [{"group": GATEWAY.group, "kind": GATEWAY.name, **gateway._asdict()}],
        "rules": list(_rules(key, _header_values(catalog, model), connected)),
    }
    metadata = child_metadata(EXTERNAL_MODEL, model, MODEL_MANAGER, EXTERNAL_ROUTE_LABEL)
    return Plan([HTTP_ROUTE.new(key, metadata, spec=spec)], adopts=partial(adopts, model))


def _is_awaiting_clusters(catalog: Catalog, route: Key) -> bool:
    """A route that still serves through Services must not move to a cluster that is warming."""
    if catalog.settings.assume_reconciled or not list_service_backends(catalog, route):
        return False
    return not clock(catalog).lasted((HTTP_ROUTE, route), True, _CLUSTER_WARMING_SECONDS)


def _header_values(catalog: Catalog, model: ExternalModel) -> list[str]:
    """Our sidecar routes by `namespace/name`; the Go processor, until replaced, by the name."""
    oldest = min(catalog.find(_BY_NAME, model.metadata.name), key=lambda one: one.seniority)
    return [str(model.key), *([model.metadata.name] if oldest.key == model.key else [])]


def _rules(key: Key, names: Sequence[str], upstreams: Sequence[Upstream]) -> Iterator[Object]:
    by_provider: dict[str, list[Upstream]] = {}
    for upstream in upstreams:
        by_provider.setdefault(upstream.provider.name, []).append(upstream)
    for provider, entries in by_provider.items():
        chosen = {PROVIDER_HEADER: provider}
        # The sidecar swaps in the provider's path after authorization. An exact match outranks
        # every prefix, so that path cannot lead to another model's route.
        paths = dict.fromkeys(path for entry in entries for path in _sent_paths(entry))
        pinned = [_match("Exact", path, {MODEL_HEADER: names[0]} | chosen) for path in paths]
        named = [_match("PathPrefix", "/", {MODEL_HEADER: name} | chosen) for name in names]
        yield _rule(entries[0], [_match("PathPrefix", f"/{key}", chosen), *named, *pinned])
    # By path only, which a call that carries a provider's key no longer has: while the gateway
    # lags behind a new provider, that key must not go to the first one.
    yield _rule(upstreams[0], [_match("PathPrefix", f"/{key}", {})])


def _sent_paths(upstream: Upstream) -> list[str]:
    path = upstream.path.partition("?")[0]
    stem, _, method = path.rpartition(":")
    twins = ("rawPredict", "streamRawPredict")
    return [f"{stem}:{twin}" for twin in twins] if method in twins else [path]


def _match(style: str, path: str, headers: dict[str, str]) -> Object:
    exact = [{"type": "Exact", "name": name, "value": value} for name, value in headers.items()]
    return {"path": {"type": style, "value": path}} | ({"headers": exact} if exact else {})


def _rule(upstream: Upstream, matches: list[Object]) -> Object:
    backend = {"group": SERVICE_ENTRY.group, "kind": "Hostname", "name": upstream.mesh_host}
    host = {"set": [{"name": "Host", "value": upstream.address.host}]}
    return {
        "matches": matches,
        "filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": host}],
        "backendRefs": [backend | {"port": upstream.address.port, "weight": 1}],
        # A request timeout also limits the response, and would cut a stream that makes progress.
        "timeouts": {"request": "0s"},
    }


PROVIDER_RULES = Generator(
    "external-provider-rules",
    _plan_rules,
    {EXTERNAL_PROVIDER: lambda _: [_ALL_RULES], DESTINATION_RULE: _list_rule_subjects},
)
PROVIDERS = Generator("external-providers", _provider_plan, {EXTERNAL_PROVIDER: itself})
EXTERNAL_ROUTES = Generator("external-routes", _route_plan, {EXTERNAL_MODEL: itself})
