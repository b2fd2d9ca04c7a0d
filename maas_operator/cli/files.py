"""Finding and reading the manifests that a command is given."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from maas_operator.cli.output import note
from maas_operator.resources.base import Object
from maas_operator.resources.documents import MAX_FILE_BYTES
from maas_operator.resources.manifests import ManifestError, read_manifests
from maas_operator.wording import some_of

_SUFFIXES = (".yaml", ".yml", ".json")


def read_paths(paths: Sequence[Path], namespace: str, empty_folders: bool = False) -> list[Object]:
    """With `empty_folders`, one without manifests is no mistake: a change may add the first."""
    try:
        manifests = read_manifests(_contents(paths, empty_folders), namespace)
    except OSError as error:
        raise ManifestError([f"{error.filename}: {error.strerror}. Check the path."]) from None
    if not manifests:
        note([f"no object of a kind that concerns MaaS in {some_of(paths)}."])
    for manifest in manifests:
        # Saved from some cluster, it would become an owner of what is generated here.
        manifest["metadata"].pop("uid", None)
    return manifests


def _contents(paths: Iterable[Path], empty_folders: bool) -> Iterator[tuple[str, bytes]]:
    for path in dict.fromkeys(file for given in paths for file in _files(given, empty_folders)):
        if str(path) == "-":
            yield "standard input", sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with path.open("rb") as file:
                yield str(path), file.read(MAX_FILE_BYTES + 1)


def _files(path: Path, may_be_empty: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found and not may_be_empty:
        raise ManifestError([f"{path}: the folder has no {', '.join(_SUFFIXES)} file."])
    return found
