"""KServe's routing groups: services that serve one name, and share its calls by weight."""

from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.models import Model, published, publisher
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import LLM_SERVICE


class WeightedMember(NamedTuple):
    model: Model
    weight: int


def get_member_weights(catalog: Catalog, model: Model) -> dict[Key, int]:
    """Return the weight of each service in `model`'s group, as its own status reports them."""
    service = None if model.external else catalog.get(LLM_SERVICE, model.backend)
    return {
        Key(model.backend.namespace, member.name): 0 if member.stopped else member.weight
        for member in (service.status.router.group.members if service else ())
    }


def is_same_group(catalog: Catalog, model: Model, other: Model) -> bool:
    """KServe omits a member without ready pods from its peers' statuses, so either may tell."""
    return other.backend in get_member_weights(catalog, model) or (
        model.backend in get_member_weights(catalog, other)
    )


@derived
def list_weighted_members(catalog: Catalog, key: Key) -> tuple[WeightedMember, ...] | None:
    """Return the published members that may receive calls, or None if `key` is in no group."""
    model = published(catalog, key)
    weights = get_member_weights(catalog, model) if model else {}
    if model is None or not weights:
        return None
    members = [
        member
        for backend in weights
        if (ref := publisher(catalog, backend))
        and (member := published(catalog, ref.key))
        and member.tenant == model.tenant
    ]
    # A service always lists itself, even without ready pods. Its peers' statuses omit it then.
    peer_views = list(filter(None, (get_member_weights(catalog, member) for member in members)))
    return tuple(
        WeightedMember(member, weights[member.backend])
        for member in members
        if weights[member.backend] and all(member.backend in view for view in peer_views)
    )
