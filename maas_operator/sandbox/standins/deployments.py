"""The Deployment controller: a Deployment's status says how many of its pods serve."""

from collections.abc import Callable
from functools import partial

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Object
from maas_operator.resources.kinds import DEPLOYMENT
from maas_operator.sandbox.standins.writes import StandIn, Write, condition, set_status


def desired_replicas(deployment: Object) -> int:
    return int(deployment["spec"]["replicas"])


def deployments(serving: Callable[[Object], int] = desired_replicas) -> StandIn:
    """By default every pod counts as serving, though none runs."""
    return StandIn(DEPLOYMENT, partial(_decide, serving))


def _decide(serving: Callable[[Object], int], _: Catalog, deployment: Object) -> Write | None:
    desired = desired_replicas(deployment)
    ready = min(serving(deployment), desired)
    reason = "MinimumReplicasAvailable" if ready == desired else "MinimumReplicasUnavailable"
    # The API server omits a count of zero.
    status = {
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": desired or None,
        "updatedReplicas": desired or None,
        "readyReplicas": ready or None,
        "availableReplicas": ready or None,
        "conditions": [condition("Available", ready == desired, reason, "Set by the sandbox.")],
    }
    return set_status(deployment, status)
