"""Gateway API's objects."""

from pydantic import Field

from maas_operator.resources.base import Key, Part, Resource
from maas_operator.resources.neighbours.conditions import SeenCondition, find_condition
from maas_operator.resources.neighbours.kubernetes import LabelSelector

GATEWAY_API = "gateway.networking.k8s.io"


class RouteNamespaces(Part):
    source: str = Field("Same", alias="from")
    selector: LabelSelector = LabelSelector.model_construct()


class AllowedRoutes(Part):
    namespaces: RouteNamespaces = RouteNamespaces.model_construct()


class Listener(Part):
    name: str
    hostname: str = ""
    port: int
    protocol: str
    allowed_routes: AllowedRoutes = AllowedRoutes.model_construct()


class GatewayAddress(Part):
    type: str = "IPAddress"
    value: str = ""


class GatewaySpec(Part):
    gateway_class_name: str = ""
    listeners: list[Listener] = []
    addresses: list[GatewayAddress] = []


class GatewayStatus(Part):
    addresses: list[GatewayAddress] = []


class Gateway(Resource):
    spec: GatewaySpec
    status: GatewayStatus = GatewayStatus.model_construct()

    @property
    def is_manually_deployed(self) -> bool:
        """Whether Istio leaves its pods to the user: it deploys only for one IP address or none."""
        return [address.type for address in self.spec.addresses] not in ([], ["IPAddress"])

    @property
    def manual_services(self) -> list[Key]:
        """The Services that `spec.addresses` names. Istio finds them only in this namespace."""
        hosts = (address.value for address in self.spec.addresses if address.type == "Hostname")
        return [Key(self.metadata.namespace, host.partition(".")[0]) for host in hosts]

    @property
    def route_namespace_labels(self) -> dict[str, str]:
        """What its listeners ask of a namespace before they admit its routes."""
        rules = (listener.allowed_routes.namespaces for listener in self.spec.listeners)
        selectors = (rule.selector for rule in rules if rule.source == "Selector")
        return {name: value for one in selectors for name, value in one.match_labels.items()}


class GatewayClassSpec(Part):
    controller_name: str = ""


class GatewayClass(Resource):
    spec: GatewayClassSpec = GatewayClassSpec.model_construct()


class ParentRef(Part):
    group: str = GATEWAY_API
    kind: str = "Gateway"
    namespace: str = ""
    name: str
    section_name: str = ""
    port: int | None = None

    def gateway(self, route_namespace: str) -> Key | None:
        if (self.group, self.kind) != (GATEWAY_API, "Gateway"):
            return None
        return Key(self.namespace or route_namespace, self.name)


class RouteSpec(Part):
    parent_refs: list[ParentRef] = []
    hostnames: list[str] = []


class RouteParent(Part):
    parent_ref: ParentRef
    conditions: list[SeenCondition] = []


class RouteStatus(Part):
    parents: list[RouteParent] = []


class HTTPRoute(Resource):
    spec: RouteSpec
    status: RouteStatus = RouteStatus.model_construct()

    @property
    def gateways(self) -> list[Key]:
        named = (ref.gateway(self.metadata.namespace) for ref in self.spec.parent_refs)
        return list(dict.fromkeys(filter(None, named)))

    def verdict(self, gateway: Key, name: str) -> SeenCondition | None:
        """A condition that the Gateway set; of several listeners, one that agrees is enough."""
        found = [
            condition
            for parent in self.status.parents
            if parent.parent_ref.gateway(self.metadata.namespace) == gateway
            and (condition := find_condition(parent.conditions, name))
        ]
        return max(found, key=lambda condition: condition.holds, default=None)


class TargetRef(Part):
    kind: str
    name: str
