"""KServe's LLMInferenceService."""

from maas_operator.resources.base import Part, Resource
from maas_operator.resources.neighbours.conditions import SeenCondition
from maas_operator.resources.neighbours.gateway_api import ParentRef


class ServedModel(Part):
    name: str = ""


class Lora(Part):
    adapters: list[ServedModel] = []


class BaseModelSpec(ServedModel):
    lora: Lora = Lora.model_construct()


class RouterGateway(Part):
    refs: list[ParentRef] = []


class Router(Part):
    gateway: RouterGateway = RouterGateway.model_construct()


class ServiceSpec(Part):
    model: BaseModelSpec = BaseModelSpec.model_construct()
    router: Router = Router.model_construct()


class ServiceAddress(Part):
    name: str = ""
    url: str = ""
    models: list[ServedModel] = []


class GroupMember(Part):
    name: str
    weight: int = 0
    stopped: bool = False


class GroupStatus(Part):
    members: list[GroupMember] = []


class RouterStatus(Part):
    group: GroupStatus = GroupStatus.model_construct()


class ServiceStatus(Part):
    router: RouterStatus = RouterStatus.model_construct()
    addresses: list[ServiceAddress] = []
    conditions: list[SeenCondition] = []


class LLMInferenceService(Resource):
    spec: ServiceSpec = ServiceSpec.model_construct()
    status: ServiceStatus = ServiceStatus.model_construct()
