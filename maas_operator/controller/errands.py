"""Steps of a plan that are not objects of ours: marks on others' objects, and calls."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from maas_operator.controller.writer import Writer
from maas_operator.dataplane.generation import Plan, Ref
from maas_operator.resources.base import Object


class Errand(NamedTuple):
    ref: Ref
    """What a failure is recorded for."""
    run: Callable[[Writer], Awaitable[None]]


@dataclass(frozen=True)
class Errands(Plan):
    """A plan names an errand only while it is due."""

    errands: Sequence[Errand] = ()


def amend(live: Object, change: Object) -> Errand:
    return Errand(Ref.of(live), lambda writer: writer.amend(live, change))


def mark(live: Object | None, metadata: Object) -> list[Errand]:
    """Sets labels and annotations, and removes those that are None, unless that is done."""
    if live is None:
        return []
    done = all(
        live["metadata"].get(field, {}).get(name) == value
        for field, entries in metadata.items()
        for name, value in entries.items()
    )
    return [] if done else [amend(live, {"metadata": metadata})]
