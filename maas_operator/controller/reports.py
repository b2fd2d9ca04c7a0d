"""The shape of everything that reports a status, and the Events that follow from a change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import MAAS, AnyKind
from maas_operator.resources.shapes import MAX_MESSAGE


class Report(NamedTuple):
    status: Object
    """Without generations and times, which `stamp` adds."""
    settling: bool = False
    """What is wrong may mend itself in a moment, so it is not written at once."""


@dataclass(frozen=True, eq=False)
class Reporter:
    """`report` runs for each object of a kind, and again when something that it read changes."""

    kind: AnyKind
    report: Callable[[Catalog, Key, Object], Report | None]
    """Takes the previous status. None leaves the object alone."""
    cleanup: str = ""
    """The finalizer's name, without the group."""
    holds: Callable[[Catalog, Key], bool] = lambda _catalog, _key: False
    """Whether something made from a terminating object is still there."""
    reports_deletion: bool = False
    """Whether `report` also runs for an object that the finalizer holds."""

    @property
    def name(self) -> str:
        return self.kind.crd_name

    @property
    def finalizer(self) -> str:
        return self.cleanup and f"{MAAS}/{self.cleanup}"


class Event(NamedTuple):
    type: str
    reason: str
    message: str


# By condition: the status that is bad news, and the reasons for its start and its end.
_NEWS = {
    "Ready": ("False", None, "Ready"),
    "ConflictingAuthPolicy": ("True", "ConflictingAuthPolicy", "ConflictingAuthPolicyResolved"),
    "ModelIdentityUnique": ("False", "ModelNameConflict", "ModelNameConflictResolved"),
}
_EVENT_REASONS = {"CleanupForced": "AITenantCleanupForced"}


def clip(message: str) -> str:
    return message if len(message) <= MAX_MESSAGE else message[: MAX_MESSAGE - 1] + "…"


def condition(name: str, holds: bool | None, reason: str, message: str) -> Object:
    status = "Unknown" if holds is None else str(holds)
    return {"type": name, "status": status, "reason": reason, "message": clip(message)}


def ready(message: str) -> Object:
    return condition("Ready", True, "Reconciled", message)


def not_ready(problem: Problem) -> Object:
    return condition("Ready", False, *problem)


def invalid(flaw: str, phase: str = "Invalid") -> Report:
    problem = Problem("InvalidSpec", f"{flaw}. It has no effect until you correct this.")
    return Report({"phase": phase, "conditions": [not_ready(problem)]})


def conditions_of(status: Object) -> dict[str, Object]:
    return {entry["type"]: entry for entry in status.get("conditions", [])}


def stamp(status: Object, previous: Object, generation: int, now: str) -> Object:
    """The status to store. It equals `previous` when nothing has changed."""
    before = conditions_of(previous)

    def stamped(entry: Object) -> Object:
        old = before.get(entry["type"], {})
        since = old["lastTransitionTime"] if old.get("status") == entry["status"] else now
        return entry | {"observedGeneration": generation, "lastTransitionTime": since}

    conditions = [stamped(entry) for entry in status["conditions"]]
    fields = {name: value for name, value in status.items() if value}
    return fields | {"observedGeneration": generation, "conditions": conditions}


def events_between(previous: Object, status: Object) -> Iterator[Event]:
    before, after = conditions_of(previous), conditions_of(status)
    for name, (bad, start, end) in _NEWS.items():
        old, new = before.get(name, {}), after.get(name, {})
        was_bad = old.get("status") == bad
        if new.get("status") == bad:
            if not was_bad or old["message"] != new["message"]:
                reason = start or _EVENT_REASONS.get(new["reason"]) or new["reason"]
                yield Event("Warning", reason, new["message"])
        elif was_bad and new:
            yield Event("Normal", end, new["message"])
