"""The statuses of external providers and models."""

from collections.abc import Iterable

from maas_operator.controller.reports import Report, Reporter, invalid, not_ready, ready
from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.external.objects import (
    check_connection,
    gateway_of,
    list_gateway_namespaces,
)
from maas_operator.dataplane.external.upstreams import (
    Upstream,
    address_of,
    auth_of,
    choices,
    credentials,
    provider_address,
    upstreams,
)
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.models import missing_crd
from maas_operator.dataplane.tenants import NO_GATEWAY
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import (
    EXTERNAL_MODEL,
    EXTERNAL_PROVIDER,
    HTTP_ROUTE,
    MAAS,
    MAAS_EXTERNAL_MODEL,
)

_FAILED, _PENDING = "ReconcileFailed", "Reconciling"


def _unwritten(catalog: Catalog, refs: Iterable[Ref]) -> Problem | None:
    for ref in refs:
        if not catalog.serves(ref.kind):
            return Problem(_FAILED, missing_crd(ref.kind).message)
        if failure := catalog.write_failure(*ref):
            return Problem(_FAILED, failure)
        if catalog.get(*ref) is None:
            return Problem(_PENDING, f"{ref} is not written yet. See the operator's log.")
    return None


def _unreachable(catalog: Catalog, key: Key) -> Problem | None:
    provider = catalog.get(EXTERNAL_PROVIDER, key)
    if provider is None:
        return Problem(_FAILED, f"ExternalProvider {key} is missing or invalid. Create it.")
    address = provider_address(provider)
    if isinstance(address, Problem):
        return address
    namespaces = list_gateway_namespaces(catalog, key)
    problems = (check_connection(catalog, key, address, namespace) for namespace in namespaces)
    return next(filter(None, problems), None)


def _unusable_secret(catalog: Catalog, auth_type: str, secret: Key) -> Problem | None:
    found = credentials(catalog, auth_type, secret)
    return found if isinstance(found, Problem) else None


def model_problem(catalog: Catalog, key: Key) -> Problem | None:
    """Why no call to an external model can succeed."""
    routable = choices(catalog, key)
    if routable is None:
        return _unwritten(catalog, [Ref(EXTERNAL_MODEL, key)])
    if not routable.upstreams:
        return Problem(_FAILED, " ".join(routable.skipped))
    if gateway_of(catalog, key) == NO_GATEWAY:
        message = "Its tenant has no Gateway. Check the MaaSModelRef's tenantRef, and that tenant."
        return Problem(_FAILED, message)
    if not any(upstream.weight for upstream in routable.upstreams):
        return Problem(_FAILED, "Every provider has weight 0. Give one a weight.")
    problems = _upstream_problems(catalog, key)
    return problems[0] if all(problems) else None


def _upstream_problems(catalog: Catalog, key: Key) -> list[Problem | None]:
    routable, gateway = choices(catalog, key), gateway_of(catalog, key)
    if routable is None or gateway == NO_GATEWAY:
        return []
    return [
        check_connection(catalog, upstream.provider, upstream.address, gateway.namespace)
        or _check_route(catalog, key, upstream)
        or _unusable_secret(catalog, upstream.auth_type, upstream.secret)
        for upstream in routable.upstreams
        if upstream.weight
    ]


def _check_route(catalog: Catalog, key: Key, upstream: Upstream) -> Problem | None:
    problem = _unwritten(catalog, [Ref(HTTP_ROUTE, key)])
    if problem or upstream in upstreams(catalog, key):
        return problem
    if (route := catalog.live(HTTP_ROUTE, key)) and labels.opted_out(route):
        return Problem(
            _FAILED,
            f"HTTPRoute {key} is unmanaged and does not forward to Hostname {upstream.mesh_host}. "
            f"Remove its annotation {labels.MANAGED}, or update its backendRefs.",
        )
    return Problem(_PENDING, f"HTTPRoute {key} is out of date. See the operator's log.")


def _outcome(problem: Problem | None, all_well: str, **fields: object) -> Report:
    if problem is None:
        return Report({"phase": "Ready", "conditions": [ready(all_well)], **fields})
    phase = "Pending" if problem.reason == _PENDING else "Failed"
    return Report({"phase": phase, "conditions": [not_ready(problem)], **fields}, settling=True)


def _provider(catalog: Catalog, key: Key, _previous: Object) -> Report:
    provider = catalog.get(EXTERNAL_PROVIDER, key)
    if provider is None:
        return invalid(catalog.flaw(EXTERNAL_PROVIDER, key), "Failed")
    secret = auth_of(provider.spec.auth, key.namespace)
    problem = _unreachable(catalog, key) or _unusable_secret(catalog, *secret)
    return _outcome(problem, "The gateway can call this provider.")


def _model(catalog: Catalog, key: Key, _previous: Object) -> Report:
    routable = choices(catalog, key)
    if routable is None:
        return invalid(catalog.flaw(EXTERNAL_MODEL, key), "Failed")
    troubles = [problem.message for problem in _upstream_problems(catalog, key) if problem]
    left_out = " ".join(dict.fromkeys([*routable.skipped, *troubles]))
    routed = f"Some providers are left out. {left_out}" if left_out else "The model is routed."
    has_route = catalog.get(HTTP_ROUTE, key) and not catalog.write_failure(HTTP_ROUTE, key)
    return _outcome(model_problem(catalog, key), routed, httpRouteName=has_route and key.name)


def _maas_model(catalog: Catalog, key: Key, _previous: Object) -> Report:
    source = catalog.get(MAAS_EXTERNAL_MODEL, key)
    if source is None:
        return invalid(catalog.flaw(MAAS_EXTERNAL_MODEL, key), "Failed")
    address = address_of(source.spec.endpoint, source, MAAS)
    problem = (
        (address if isinstance(address, Problem) else None)
        or _unwritten(catalog, [Ref(EXTERNAL_PROVIDER, key), Ref(EXTERNAL_MODEL, key)])
        or model_problem(catalog, key)
    )
    return _outcome(problem, "The model is routed.")


EXTERNAL_REPORTERS = (
    Reporter(EXTERNAL_PROVIDER, _provider),
    Reporter(EXTERNAL_MODEL, _model),
    Reporter(MAAS_EXTERNAL_MODEL, _maas_model),
)
