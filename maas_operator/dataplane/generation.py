"""The shape of everything that generates objects: a pure function from the catalog to a plan."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.kinds import AnyKind, kind_of


class Ref(NamedTuple):
    kind: AnyKind
    key: Key

    @classmethod
    def of(cls, raw: Object) -> "Ref":
        return cls(kind_of(raw), Key.of(raw))

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


@dataclass(frozen=True)
class Plan:
    wanted: Sequence[Object] = ()
    """Created, and kept as given."""
    initial: Sequence[Object] = ()
    """Created when missing, then left to their users."""
    unwanted: Sequence[Ref] = ()
    """Deleted, after all that is wanted has been written."""
    adopts: Callable[[Object], bool] = lambda _: True
    """Whether an object that already has a wanted name is ours to overwrite."""


@dataclass(frozen=True, eq=False)
class Generator:
    """`plan` runs for each subject, and again whenever something that it read changes."""

    name: str
    plan: Callable[[Catalog, Key], Plan | None]
    """None once the subject is gone and nothing of it is left."""
    subjects: Mapping[AnyKind, Callable[[Any], Iterable[Key]]]
    """The subjects that an object brings up. Name generated kinds too, to find orphans."""
    always: Sequence[Key] = ()


def itself(resource: Resource) -> list[Key]:
    return [resource.key]


def contains(live: Any, wanted: Any) -> bool:
    """Whether `live` has all that `wanted` sets; the API server adds defaults to what we write."""
    if live == wanted:
        return True
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(
            contains(live[name], value) if name in live else not value
            for name, value in wanted.items()
        )
    return (
        isinstance(wanted, list)
        and isinstance(live, list)
        and len(live) == len(wanted)
        and all(map(contains, live, wanted))
    )
