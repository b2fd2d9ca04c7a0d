"""What stops a call whoever makes it: a missing route, or a provider that cannot be used."""

from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.external.upstreams import choices, upstreams
from maas_operator.dataplane.models import Model, is_model_route, placement, route_of, route_problem
from maas_operator.insight.answer import condition, reported
from maas_operator.insight.lookup import similar_model, tenant_of
from maas_operator.resources import labels
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import EXTERNAL_MODEL, HTTP_ROUTE, MODEL_REF


class Obstacle(NamedTuple):
    status: int
    reason: str
    cause: str
    """With the fix."""
    before_access: bool = True
    """Whether a caller meets it even if access would be refused."""


def unpublished(catalog: Catalog, key: Key) -> Obstacle:
    """For a key that is no published model."""
    if isinstance(problem := placement(catalog, key), Problem):
        cause = problem.message
    elif flaw := catalog.flaw(MODEL_REF, key):
        cause = f"MaaSModelRef {key} is invalid: {flaw}."
    elif catalog.get(MODEL_REF, key):
        cause = f"MaaSModelRef {key} is being deleted. Create it again once it is gone."
    else:
        similar = similar_model(catalog, key)
        fix = f"Did you mean {similar}?" if similar else "Create one for its backend."
        cause = f"No MaaSModelRef publishes {key}. {fix}"
    if _sidecar_decides(catalog) or _is_routed(catalog, key):
        return Obstacle(403, "unauthorized", cause)
    return Obstacle(404, "no_route", cause)


def obstacle(catalog: Catalog, model: Model) -> Obstacle | None:
    if model.external and (found := _provider_obstacle(catalog, model.backend)):
        return found
    reads_status = not catalog.settings.assume_reconciled
    if reads_status and (problem := route_problem(catalog, model, silence_is_trouble=False)):
        return Obstacle(404, "no_route", problem.message, not _sidecar_decides(catalog))
    return None


def _sidecar_decides(catalog: Catalog) -> bool:
    """The sidecar also sees the calls that match no route; Kuadrant does not."""
    return catalog.settings.sidecar_mode == "builtin"


def _provider_obstacle(catalog: Catalog, backend: Key) -> Obstacle | None:
    routed, listed = upstreams(catalog, backend), choices(catalog, backend)
    if not routed:
        cause = " ".join(listed.skipped if listed else ()) or "See the ExternalModel's status."
        return Obstacle(503, "no_provider", f"No provider of {backend} is ready. {cause}")
    if not any(upstream.weight for upstream in routed):
        cause = f"Every provider of {backend} has weight 0. Give one a weight."
        return Obstacle(400, "no_provider", cause)
    # The operator's word for it, since these commands read no Secret.
    ready = condition(reported(catalog, EXTERNAL_MODEL, backend), "Ready")
    if ready.get("reason") in ("SecretNotFound", "SecretInvalid"):
        return Obstacle(500, "provider_credentials", ready["message"], before_access=False)
    return None


def _is_routed(catalog: Catalog, key: Key) -> bool:
    """Whether the tenant's Gateway has a route for it, which its default denial then guards."""
    if ref := catalog.get(MODEL_REF, key):
        routes = list(filter(None, [route_of(catalog, ref)]))
    else:
        routes = [
            route
            for route in catalog.all(HTTP_ROUTE)
            if is_model_route(route)
            and key in (route.key, (route.key.namespace, route.metadata.labels.get(labels.NAME)))
        ]
    return any(tenant_of(catalog, key).gateway in route.gateways for route in routes)
