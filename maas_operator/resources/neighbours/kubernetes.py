"""Kubernetes' own objects."""

from pydantic import Field

from maas_operator.resources.base import Part, Resource


class LabelSelector(Part):
    match_labels: dict[str, str] = {}


class ConfigMap(Resource):
    data: dict[str, str] = {}


class Secret(Resource):
    data: dict[str, str] = Field({}, repr=False)
    """In base64."""


class DeploymentSpec(Part):
    replicas: int = 1


class DeploymentStatus(Part):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0


class Deployment(Resource):
    spec: DeploymentSpec = DeploymentSpec.model_construct()
    status: DeploymentStatus = DeploymentStatus.model_construct()

    @property
    def serves(self) -> bool:
        return self.status.available_replicas > 0

    @property
    def rolled_out(self) -> bool:
        """Whether enough pods serve, and none is of an older template."""
        status, desired = self.status, self.spec.replicas
        return (
            status.observed_generation >= self.metadata.generation
            and status.updated_replicas >= max(desired, status.replicas)
            and status.available_replicas >= desired
        )
