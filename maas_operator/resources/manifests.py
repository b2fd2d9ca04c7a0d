"""Manifests as people save them, read as kubectl would and checked as the API server would."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from maas_operator.resources.base import Key, Object
from maas_operator.resources.documents import parse_documents
from maas_operator.resources.kinds import (
    GATEWAY,
    HTTP_ROUTE,
    INFERENCE,
    LLM_SERVICE,
    MAAS,
    AnyKind,
    find_kind,
    our_kinds,
)
from maas_operator.resources.validation import InvalidObjectError, find_problems, read_stored

_SHOWN_PROBLEMS = 50
OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_ROUTING_KINDS = (GATEWAY, HTTP_ROUTE, LLM_SERVICE)
_METADATA_FIELDS = {
    *("name", "generateName", "namespace", "labels", "annotations", "ownerReferences"),
    *("finalizers", "uid", "resourceVersion", "generation", "managedFields", "selfLink"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
}

_Found = dict[tuple[AnyKind, Key], tuple[str, Object]]


class ManifestError(ValueError):
    def __init__(self, problems: list[str]) -> None:
        if (more := len(problems) - _SHOWN_PROBLEMS) > 0:
            problems = [*problems[:_SHOWN_PROBLEMS], f"and {more} more."]
        super().__init__("\n".join(problems))
        self.problems = problems


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def to_yaml(objects: Iterable[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def read_manifests(files: Iterable[tuple[str, bytes]], namespace: str = "default") -> list[Object]:
    """The objects of the kinds that we know. One error names every problem of every file."""
    found: _Found = {}
    problems: list[str] = []
    for name, content in files:
        try:
            documents = parse_documents(content)
        except ValueError as error:
            problems.append(f"{name}: {error}")
            continue
        for number, document in enumerate(documents, 1):
            for place, raw in _objects(f"{name}, document {number}", document):
                problems += _admit(place, raw, namespace, found)
    if problems:
        raise ManifestError(problems)
    return [raw for _, raw in found.values()]


def _objects(place: str, document: Any) -> Iterator[tuple[str, Any]]:
    is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
    if is_list and isinstance(document.get("items", []), list):
        for number, item in enumerate(document.get("items", []), 1):
            yield from _objects(f"{place}, item {number}", item)
    elif document is not None:
        yield place, document


def _admit(place: str, raw: Any, namespace: str, found: _Found) -> list[str]:
    """Adds an object of a known kind to `found`, or says what is wrong with it."""
    if not isinstance(raw, dict) or not all(
        isinstance(raw.get(field), str) for field in ("apiVersion", "kind")
    ):
        return [f"{place}: not a Kubernetes object; it needs apiVersion and kind"]
    kind = find_kind(raw)
    if kind is None or (kind.ours and raw["apiVersion"] != kind.api_version):
        return [f"{place}: {problem}" for problem in _misspelled_type(raw)]
    problems = _admit_known(place, kind, raw, namespace, found)
    # A flaw in someone's ConfigMap or Service changes no answer of ours.
    return problems if kind.ours or kind in _ROUTING_KINDS else []


def _admit_known(
    place: str, kind: AnyKind, raw: Object, namespace: str, found: _Found
) -> list[str]:
    metadata = raw.get("metadata")
    if not isinstance(metadata, dict) or not isinstance(metadata.get("name"), str):
        return [f"{place} ({kind}): metadata.name: required, as text; add it"]
    scope = {"namespace": metadata.get("namespace") or namespace} if kind.namespaced else {}
    raw = raw | {"metadata": metadata | scope}
    if problems := _field_problems(kind, raw):
        return [f"{place} ({kind} {Key.of(raw)}): {problem}" for problem in problems]
    first_place, first = found.setdefault((kind, Key.of(raw)), (place, raw))
    if first != raw:
        return [f"{place}: {kind} {Key.of(raw)} differs from that in {first_place}; keep one"]
    return []


def _misspelled_type(raw: Object) -> Iterator[str]:
    """Other projects' kinds are passed over, but a slip in one of ours must not go unseen."""
    group = raw["apiVersion"].rpartition("/")[0]
    meant = [kind for kind in our_kinds() if kind.name == raw["kind"] and kind.group == group]
    meant = meant or [k for k in our_kinds() if k.name == raw["kind"] and "Maa" in k.name]
    if meant:
        yield f"apiVersion: {meant[0]} is served as {meant[0].api_version}; use that"
    elif group in (MAAS, INFERENCE):
        names = ", ".join(kind.name for kind in our_kinds() if kind.group == group)
        yield f"kind: {group} has no {raw['kind']}; use one of {names}"


def _field_problems(kind: AnyKind, raw: Object) -> list[str]:
    if kind.ours:
        bad_names = [
            f"metadata.{field}: use lower-case letters, digits, '-' and '.' (got {value!r})"
            for field in ("name", "namespace")
            if not OBJECT_NAME.fullmatch(str(value := raw["metadata"].get(field, "default")))
        ]
        strays = [
            f"metadata.{field}: unknown field; check its spelling and indentation"
            for field in raw["metadata"]
            if field not in _METADATA_FIELDS
        ]
        if problems := bad_names + strays + find_problems(kind, raw):
            return problems
    try:
        read_stored(kind, raw)
    except InvalidObjectError as error:
        return error.problems
    return []
