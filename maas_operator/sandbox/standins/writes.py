"""What a stand-in is: a function from the cluster's state to the next write."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Protocol

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind, kind_of

PAUSED = "sandbox.maas.opendatahub.io/paused"
"""With "true", stand-ins leave an object alone, so that its status can be set by hand."""


class Write(NamedTuple):
    verb: Literal["apply", "create", "delete", "patch", "replace", "status"]
    target: Object
    change: Object | None = None


class StandIn(NamedTuple):
    kind: AnyKind
    decide: Callable[[Catalog, Object], Write | None]
    reads: tuple[AnyKind, ...] = ()


class BatchController(Protocol):
    """Plans writes from the whole catalog, once for each burst of changes."""

    @property
    def reads(self) -> tuple[AnyKind, ...]: ...

    def plan_writes(self) -> list[Write]: ...

    def on_writes_attempted(self) -> None: ...


def plan_update(catalog: Catalog, desired: Object) -> Write | None:
    """Return the write that creates `desired` or replaces its spec, unless it is up to date."""
    live = catalog.live(kind_of(desired), Key.of(desired))
    if live is None:
        return Write("create", desired)
    if paused(live) or "spec" not in desired or live.get("spec") == desired["spec"]:
        return None
    return Write("replace", live | {"spec": desired["spec"]})


def paused(raw: Object) -> bool:
    return bool(raw["metadata"].get("annotations", {}).get(PAUSED) == "true")


def condition(name: str, holds: bool, reason: str, message: str, **more: object) -> Object:
    return {"type": name, "status": str(holds), "reason": reason, "message": message, **more}


def set_status(raw: Object, status: Object) -> Write | None:
    """The write that gives `raw` these status fields, unless it has them."""
    current = raw.get("status", {})
    if all(_undated(current.get(field)) == _undated(value) for field, value in status.items()):
        return None
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Write("status", raw, {"status": _dated(status, now)})


def reference(ref: Object, namespace: str) -> Key:
    return Key(ref.get("namespace") or namespace, ref["name"])


def _undated(value: object) -> object:
    if isinstance(value, dict):
        return {k: _undated(v) for k, v in value.items() if k != "lastTransitionTime"}
    return [_undated(item) for item in value] if isinstance(value, list) else value


def _dated(value: object, now: str) -> object:
    if isinstance(value, dict):
        stamp = {"lastTransitionTime": now} if {"type", "status"} <= value.keys() else {}
        return stamp | {field: _dated(part, now) for field, part in value.items()}
    return [_dated(item, now) for item in value] if isinstance(value, list) else value
