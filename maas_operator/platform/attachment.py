"""Evidence that our EnvoyFilters apply to a Gateway's pods, and to every Gateway of a model."""

from maas_operator.dataplane.catalog import Catalog, Index, Problem
from maas_operator.dataplane.models import Model, missing_crd
from maas_operator.dataplane.policies.handover import builtin_filters
from maas_operator.dataplane.tenants import tenants
from maas_operator.platform.guard import get_guard_key
from maas_operator.resources import labels
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import ENVOY_FILTER, GATEWAY, GATEWAY_CLASS, HTTP_ROUTE, POD
from maas_operator.resources.neighbours.gateway_api import Gateway

NOT_GUARDED = "GatewayNotReady"

_PODS_BY_GATEWAY = Index(
    POD, lambda pod: [Key(pod.metadata.namespace, pod.metadata.labels.get(labels.GATEWAY_NAME, ""))]
)


def find_gateway_problem(catalog: Catalog, key: Key) -> Problem | None:
    """Return why no EnvoyFilter that targets the Gateway `key` can reach its pods."""
    gateway = catalog.get(GATEWAY, key)
    if gateway is None:
        return Problem(NOT_GUARDED, f"Gateway {key} does not exist. Create it, or name another.")
    return _find_class_problem(catalog, gateway) or _find_pod_problem(catalog, gateway)


def find_guard_problem(catalog: Catalog, gateway: Key) -> Problem | None:
    """Return why neither the guard nor built-in enforcement is known to apply to `gateway`."""
    if problem := find_gateway_problem(catalog, gateway):
        return problem
    if not catalog.serves(ENVOY_FILTER):
        return missing_crd(ENVOY_FILTER)
    key = get_guard_key(gateway)
    if envoy_filter := next(
        iter(builtin_filters(catalog, gateway)), catalog.get(ENVOY_FILTER, key)
    ):
        if labels.ISTIO_REVISION not in envoy_filter.metadata.labels:
            return None
        return Problem(
            NOT_GUARDED,
            f"EnvoyFilter {envoy_filter.key} has the label {labels.ISTIO_REVISION}, so other "
            "revisions of Istio ignore it. Remove the label.",
        )
    failure = catalog.write_failure(ENVOY_FILTER, key)
    message = failure or f"EnvoyFilter {key} is not written yet. See the operator's log."
    return Problem(NOT_GUARDED, message)


def find_exposure(catalog: Catalog, model: Model) -> Problem | None:
    """Return where the model's route also serves calls that no tenant's filters check."""
    route = catalog.get(HTTP_ROUTE, model.route)
    exposing_gateways = [
        str(gateway)
        for gateway in (route.gateways if route else ())
        if gateway not in tenants(catalog).by_gateway
        and catalog.get(GATEWAY, gateway)
        and not (route and (accepted := route.verdict(gateway, "Accepted")) and not accepted.holds)
    ]
    if not exposing_gateways:
        return None
    return Problem(
        "Exposed",
        f"The model is exposed on Gateway {', '.join(exposing_gateways)}, which belongs to no "
        f"tenant, so no key, grant or budget is enforced there. Remove that Gateway from the "
        f"parentRefs of HTTPRoute {model.route}, or from the backend's spec.router.gateway.refs.",
    )


def _find_class_problem(catalog: Catalog, gateway: Gateway) -> Problem | None:
    class_name = gateway.spec.gateway_class_name
    gateway_class = catalog.get(GATEWAY_CLASS, Key("", class_name))
    if gateway_class is None:
        cause = "does not exist. Install Istio, or correct spec.gatewayClassName"
    elif (controller := gateway_class.spec.controller_name) in catalog.settings.istio_controllers:
        return None
    else:
        cause = (
            f"belongs to {controller}, which is not Istio. Use a class of Istio's, or, if Istio "
            "runs under that name, add it to the operator's --istio-controller-names"
        )
    return Problem(
        NOT_GUARDED,
        f"Every model on Gateway {gateway.key} is exposed: its GatewayClass {class_name} {cause}.",
    )


def _find_pod_problem(catalog: Catalog, gateway: Gateway) -> Problem | None:
    """Istio labels the pods that it deploys, so only a manual Deployment needs checking."""
    if not gateway.is_manually_deployed or catalog.find(_PODS_BY_GATEWAY, gateway.key):
        return None
    return Problem(
        NOT_GUARDED,
        f"Gateway {gateway.key} is deployed manually, and no pod in its namespace has the label "
        f"{labels.GATEWAY_NAME}={gateway.key.name}, so neither the sidecar's nor Kuadrant's filter "
        "applies. Add that label to the Gateway's pod template.",
    )
