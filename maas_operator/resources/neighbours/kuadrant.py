"""Kuadrant's policies, Authorino and Limitador."""

from pydantic import Field

from maas_operator.resources.base import Key, Part, Resource
from maas_operator.resources.neighbours.conditions import SeenCondition, find_condition
from maas_operator.resources.neighbours.gateway_api import TargetRef


class PolicySpec(Part):
    target_ref: TargetRef


class PolicyStatus(Part):
    observed_generation: int = 0
    conditions: list[SeenCondition] = []


class KuadrantPolicy(Resource):
    spec: PolicySpec
    status: PolicyStatus = PolicyStatus.model_construct()

    @property
    def target(self) -> tuple[str, Key]:
        ref = self.spec.target_ref
        return ref.kind, Key(self.metadata.namespace, ref.name)

    def reports(self, name: str) -> bool:
        """Whether a condition holds for its newest generation."""
        found = find_condition(self.status.conditions, name)
        current = self.status.observed_generation >= self.metadata.generation
        return bool(found and found.holds and current and not self.terminating)


class ListenerTls(Part):
    enabled: bool = False
    cert_secret_ref: dict[str, str] = {}


class AuthorinoListener(Part):
    tls: ListenerTls = ListenerTls.model_construct()


class AuthorinoVolume(Part):
    mount_path: str = ""
    config_maps: list[str] = []


class AuthorinoVolumes(Part):
    items: list[AuthorinoVolume] = []


class AuthorinoSpec(Part):
    listener: AuthorinoListener = AuthorinoListener.model_construct()
    volumes: AuthorinoVolumes = AuthorinoVolumes.model_construct()


class Authorino(Resource):
    spec: AuthorinoSpec = AuthorinoSpec.model_construct()


class LimitadorLimit(Part):
    conditions: list[str] = []
    max_value: int = Field(0, alias="max_value")
    seconds: int = 0


class LimitadorSpec(Part):
    limits: list[LimitadorLimit] = []


class LimitadorPorts(Part):
    http: int = 8080


class LimitadorService(Part):
    host: str = ""
    ports: LimitadorPorts = LimitadorPorts.model_construct()


class LimitadorStatus(Part):
    service: LimitadorService = LimitadorService.model_construct()


class Limitador(Resource):
    spec: LimitadorSpec = LimitadorSpec.model_construct()
    status: LimitadorStatus = LimitadorStatus.model_construct()
