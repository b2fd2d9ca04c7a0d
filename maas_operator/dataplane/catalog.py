"""The objects that we know, indexed, with a record of who read which."""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, cast

import msgspec

from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tracking import Tracker
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.kinds import AnyKind, Kind, kind_of
from maas_operator.resources.validation import InvalidObjectError, read_stored

P = ParamSpec("P")
R = TypeVar("R", bound=Resource)
T = TypeVar("T")


class Problem(NamedTuple):
    reason: str
    message: str
    """The cause and the fix."""


@dataclass(frozen=True, eq=False)
class Index(Generic[R]):
    """Files each object of a kind under the terms that `terms` gives for it."""

    kind: Kind[R]
    terms: Callable[[R], Iterable[Hashable]]


class _Entry(NamedTuple):
    encoded: bytes
    """A third of the size of the same as dictionaries, and nobody can change it by mistake."""
    version: int
    resource: Resource | None
    flaw: str = ""


_Postings = dict[Hashable, dict[Key, Any]]
_NOTHING: dict[Any, Any] = {}


def version_of(raw: Object | None) -> int:
    """0 for no object, and for a manifest that no API server has seen."""
    version = str(raw["metadata"].get("resourceVersion")) if raw else ""
    return int(version) if version.isdecimal() else 0


class Catalog:
    """Every read is tracked. `get` and `find` follow edits; `live` also follows status writes."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tracker = Tracker()
        self._entries: dict[AnyKind, dict[Key, _Entry]] = {}
        self._indexes: dict[AnyKind, dict[Index[Any], _Postings]] = {}
        self._unserved: set[AnyKind] = set()
        self._write_failures: dict[tuple[AnyKind, Key], str] = {}

    def put(self, raw: Object) -> None:
        kind, key = kind_of(raw), Key.of(raw)
        # A copy, since msgspec leaves its spare room attached.
        stored = bytes(memoryview(msgspec.json.encode(raw))), version_of(raw)
        try:
            entry = _Entry(*stored, read_stored(kind, raw))
        except InvalidObjectError as error:
            entry = _Entry(*stored, None, str(error))
        self._replace(kind, key, entry)

    def remove(self, kind: AnyKind, key: Key) -> None:
        self._replace(kind, key, None)

    def get(self, kind: Kind[R], key: Key) -> R | None:
        """The object, unless it is missing or invalid."""
        self.tracker.read((kind, key))
        entry = self._entries.get(kind, _NOTHING).get(key)
        return cast(R | None, entry and entry.resource)

    def flaw(self, kind: AnyKind, key: Key) -> str:
        """Why a stored object is invalid, if it is."""
        self.tracker.read((kind, key))
        entry = self._entries.get(kind, _NOTHING).get(key)
        return entry.flaw if entry else ""

    def live(self, kind: AnyKind, key: Key) -> Object | None:
        """A copy of the object as the API server has it."""
        self.tracker.read((kind, key, "live"))
        entry = self._entries.get(kind, _NOTHING).get(key)
        return msgspec.json.decode(entry.encoded, type=Object) if entry else None

    def version(self, kind: AnyKind, key: Key) -> int:
        """The object's resourceVersion; 0 if it is missing."""
        self.tracker.read((kind, key, "live"))
        entry = self._entries.get(kind, _NOTHING).get(key)
        return entry.version if entry else 0

    def keys(self, kind: AnyKind) -> list[Key]:
        """Of all objects of a kind, invalid ones too."""
        self.tracker.read(kind)
        return sorted(self._entries.get(kind, ()))

    def all(self, kind: Kind[R]) -> list[R]:
        return [resource for key in self.keys(kind) if (resource := self.get(kind, key))]

    def find(self, index: Index[R], term: Hashable) -> list[R]:
        self.tracker.read((index, term))
        filed = self._postings(index).get(term, _NOTHING)
        return [filed[key] for key in sorted(filed)]

    def several(self, index: Index[R], term: Hashable) -> bool:
        """Whether two or more objects share a term. Readers hear only when the answer changes."""
        self.tracker.read((index, term, "several"))
        return len(self._postings(index).get(term, ())) > 1

    def serves(self, kind: AnyKind) -> bool:
        """Whether the cluster has this kind's CRD."""
        self.tracker.read((kind, "served"))
        return kind not in self._unserved

    def set_served(self, kind: AnyKind, served: bool) -> None:
        if served == (kind in self._unserved):
            self._unserved ^= {kind}
            self.tracker.changed((kind, "served"))

    def write_failure(self, kind: AnyKind, key: Key) -> str:
        """Why the operator could not write this generated object, for statuses to tell."""
        self.tracker.read((kind, key, "failure"))
        return self._write_failures.get((kind, key), "")

    def set_write_failure(self, kind: AnyKind, key: Key, message: str) -> None:
        before = self._write_failures.pop((kind, key), "")
        if message:
            self._write_failures[kind, key] = message
        if message != before:
            self.tracker.changed((kind, key, "failure"))

    def _postings(self, index: Index[Any]) -> _Postings:
        indexes = self._indexes.setdefault(index.kind, {})
        if index not in indexes:
            postings = indexes[index] = {}
            for key, entry in self._entries.get(index.kind, _NOTHING).items():
                for term in index.terms(entry.resource) if entry.resource else ():
                    postings.setdefault(term, {})[key] = entry.resource
        return indexes[index]

    def _replace(self, kind: AnyKind, key: Key, new: _Entry | None) -> None:
        entries = self._entries.setdefault(kind, {})
        old = entries.pop(key, None)
        topics: list[Hashable] = [(kind, key, "live")]
        if old and new and (old.resource, old.flaw) == (new.resource, new.flaw):
            new = new._replace(resource=old.resource)
        else:
            topics.append((kind, key))
            for index, postings in self._indexes.get(kind, _NOTHING).items():
                topics += _refile(index, postings, key, old and old.resource, new and new.resource)
        if new:
            entries[key] = new
        if (old is None) != (new is None):
            topics.append(kind)
        for topic in topics:
            self.tracker.changed(topic)


def _refile(index: Index[Any], postings: _Postings, key: Key, old: Any, new: Any) -> list[Hashable]:
    """Moves an object within an index, and returns the topics that changed."""
    wanted = set(index.terms(new)) if new else set()
    topics: list[Hashable] = []
    for term in wanted.union(index.terms(old) if old else ()):
        filed = postings.setdefault(term, {})
        several = len(filed) > 1
        if term in wanted:
            filed[key] = new
        else:
            del filed[key]
        if not filed:
            del postings[term]
        topics.append((index, term))
        if several != (len(filed) > 1):
            topics.append((index, term, "several"))
    return topics


def derived(
    compute: Callable[Concatenate[Catalog, P], T],
) -> Callable[Concatenate[Catalog, P], T]:
    """Keeps a function's result until something that it read from the catalog changes.

    Pass arguments by position. Empty results are not kept, so a client may choose an argument
    as long as one that names nothing gives an empty result.
    """

    @functools.wraps(compute)
    def remembered(catalog: Catalog, /, *args: P.args, **_: P.kwargs) -> T:
        return catalog.tracker.remember((compute, args), compute, catalog, *args)

    return remembered
