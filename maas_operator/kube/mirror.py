"""Keeps a catalog from going back in time.

Watch events, listings and the replies to our own writes arrive in any order. A kind can have
several watches, and a watch reports an object that stops matching its selector as deleted.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, version_of
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind, kind_of

_REMEMBERED_DELETIONS = 10_000
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

Selector = Callable[[Object], bool]
"""Identifies a watch, and returns whether the watch selects an object."""


class _WatchReport(NamedTuple):
    """Whether a watch selected an object at resourceVersion `version`."""

    version: int
    is_present: bool


class Mirror:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.listeners: list[Callable[[AnyKind, Key], None]] = []
        """Told of each object that appears or changes."""
        self._deleted_at: dict[tuple[AnyKind, Key], int] = {}
        self._reports: dict[AnyKind, dict[Selector, dict[Key, _WatchReport]]] = {}

    def record_presence(self, selector: Selector, raw: Object) -> None:
        """Cache `raw`, which the watch `selector` listed or reported as added or modified."""
        self._store_report(selector, kind_of(raw), Key.of(raw), _WatchReport(version_of(raw), True))
        self.observe(raw)

    def record_absence(self, selector: Selector, kind: AnyKind, key: Key, version: int) -> None:
        """Record that the watch `selector` does not select the object at `version`.

        The object stays cached while another watch selects it.
        """
        self._store_report(selector, kind, key, _WatchReport(version, False))
        cached = self.catalog.live(kind, key)
        if cached is None or self._is_absent(cached):
            # Not `version`: another watch may yet deliver the object at or below that version.
            self.forget(kind, key, version_of(cached))

    def get_selected_keys(self, selector: Selector, kind: AnyKind) -> set[Key]:
        """Return the keys that the watch `selector` last reported as present."""
        reports = self._reports.get(kind, {}).get(selector, {})
        return {key for key, report in reports.items() if report.is_present}

    def observe(self, raw: Object) -> None:
        kind, key = kind_of(raw), Key.of(raw)
        known = self.catalog.version(kind, key) or self._deleted_at.get((kind, key), 0)
        if version_of(raw) <= known or self._is_absent(raw):
            return
        # Each is as large as the rest of the object, and nothing reads them.
        raw["metadata"].pop("managedFields", None)
        raw["metadata"].get("annotations", {}).pop(_LAST_APPLIED, None)
        self._deleted_at.pop((kind, key), None)
        self.catalog.put(raw)
        for listener in self.listeners:
            listener(kind, key)

    def forget(self, kind: AnyKind, key: Key, version: int) -> None:
        """The object did not outlive `version`."""
        if self.catalog.version(kind, key) > version:
            return
        self._deleted_at[kind, key] = max(version, self._deleted_at.pop((kind, key), 0))
        if len(self._deleted_at) > _REMEMBERED_DELETIONS:
            oldest_kind, oldest_key = next(iter(self._deleted_at))
            del self._deleted_at[oldest_kind, oldest_key]
            for reports in self._reports.get(oldest_kind, {}).values():
                reports.pop(oldest_key, None)
        self.catalog.remove(kind, key)

    def rewind(
        self, kind: AnyKind, keys: Collection[Key], selector: Selector | None = None
    ) -> None:
        """After etcd was restored from a backup, the versions that we hold mean nothing."""
        self._deleted_at = dict.fromkeys(self._deleted_at, 0)
        if selector:
            self._reports.get(kind, {}).pop(selector, None)
        for key in keys:
            if raw := self.catalog.live(kind, key):
                self.catalog.put(raw | {"metadata": raw["metadata"] | {"resourceVersion": "0"}})

    def _store_report(
        self, selector: Selector, kind: AnyKind, key: Key, report: _WatchReport
    ) -> None:
        reports = self._reports.setdefault(kind, {}).setdefault(selector, {})
        if key not in reports or report.version >= reports[key].version:
            reports[key] = report

    def _is_absent(self, raw: Object) -> bool:
        """Return whether no watch selects the object, and one that selected `raw` dropped it."""
        key = Key.of(raw)
        reports = {
            selector: reports_by_key[key]
            for selector, reports_by_key in self._reports.get(kind_of(raw), {}).items()
            if key in reports_by_key
        }
        return not any(report.is_present for report in reports.values()) and any(
            report.version >= version_of(raw) and selector(raw)
            for selector, report in reports.items()
        )
