"""Time, as something that plans and statuses read and are woken by."""

from collections.abc import Hashable

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.tracking import Tracker


class Clock:
    """It stands still unless someone advances it, as the operator does."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._now = 0.0
        self._alarms: set[float] = set()
        self._states: dict[Hashable, tuple[Hashable, float]] = {}

    def advance(self, now: float) -> None:
        self._now = now
        for moment in [moment for moment in self._alarms if moment <= now]:
            self._alarms.remove(moment)
            self._tracker.changed((Clock, moment))

    def reached(self, moment: float) -> bool:
        """In Unix seconds."""
        if moment > self._now:
            self._alarms.add(moment)
            self._tracker.read((Clock, moment))
        return moment <= self._now

    def lasted(self, subject: Hashable, state: Hashable, seconds: float) -> bool:
        """Whether this process has seen `subject` in no other state for that long."""
        if subject not in self._states or self._states[subject][0] != state:
            self._states[subject] = state, self._now
        return self.reached(self._states[subject][1] + seconds)


@derived
def clock(catalog: Catalog) -> Clock:
    """A catalog's only one: this reads nothing, so the result is kept for good."""
    return Clock(catalog.tracker)
