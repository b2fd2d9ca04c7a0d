"""Status conditions that other controllers write."""

from collections.abc import Iterable

from maas_operator.resources.base import Part


class SeenCondition(Part):
    type: str
    status: str = "Unknown"
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None

    @property
    def holds(self) -> bool:
        return self.status == "True"

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.reason, self.message.rstrip(".")))) or "no reason given"


def find_condition(conditions: Iterable[SeenCondition], name: str) -> SeenCondition | None:
    return next((condition for condition in conditions if condition.type == name), None)
