"""Finding Kuadrant policies by what they are attached to."""

from maas_operator.dataplane.catalog import Catalog, Index
from maas_operator.dataplane.generation import Ref
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import KUADRANT_AUTH, KUADRANT_LIMIT, Kind
from maas_operator.resources.neighbours.kuadrant import KuadrantPolicy

PolicyKind = Kind[KuadrantPolicy]
POLICY_KINDS = (KUADRANT_AUTH, KUADRANT_LIMIT)

_PREFIXES = {KUADRANT_AUTH: "maas-auth-", KUADRANT_LIMIT: "maas-trlp-"}
_BY_TARGET = {kind: Index(kind, lambda policy: [policy.target]) for kind in POLICY_KINDS}
_FOREIGN_BY_TARGET = Index(KUADRANT_AUTH, lambda policy: [] if is_ours(policy) else [policy.target])


def policy_key(kind: PolicyKind, model: Key) -> Key:
    return Key(model.namespace, _PREFIXES[kind] + model.name)


def target_ref(target: Ref) -> Object:
    return {"group": target.kind.group, "kind": target.kind.name, "name": target.key.name}


def is_ours(policy: KuadrantPolicy) -> bool:
    return policy.metadata.labels.get(labels.MANAGED_BY) == labels.CONTROLLER


def attached(catalog: Catalog, kind: PolicyKind, target: Ref) -> list[KuadrantPolicy]:
    return catalog.find(_BY_TARGET[kind], (target.kind.name, target.key))


def foreign_auth_policies(catalog: Catalog, target: Ref) -> list[KuadrantPolicy]:
    return catalog.find(_FOREIGN_BY_TARGET, (target.kind.name, target.key))
