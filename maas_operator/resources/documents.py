"""The YAML or JSON documents of a file, within limits on what they may cost."""

import json
import re
import string
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.constructor import ConstructorError

MAX_FILE_BYTES = 32 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_NODES = 1_000_000
"""How many values a file's aliases may stand for. A long text counts as several."""

_CHARACTERS_A_NODE = 32
_FLOAT = "tag:yaml.org,2002:float"
_SPACE = re.compile(r"\s*")
_STRAY_FIXES = {"\t": "indent with spaces"}
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep; flatten it"


def parse_documents(content: bytes) -> list[Any]:
    """Raises a ValueError that says where the file is wrong."""
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES // 2**20} MiB; split it")
    try:
        # Files that were joined with `cat` each bring their byte-order mark.
        text = content.decode(json.detect_encoding(content)).replace("\n\ufeff", "\n")
        return _parse(text)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: {error.reason}; save the file as UTF-8") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"byte {error.position}: {error.reason}; remove it") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        stray = text[mark.index :][:1] if mark and "any token" in str(error.problem) else ""
        cause = f"{stray!r} cannot stand here; {_STRAY_FIXES.get(stray, 'remove or quote it')}"
        raise ValueError(place + (cause if stray else str(error.problem))) from None
    except LookupError as error:
        raise ValueError(f"{error} does not fit its !!tag; remove the tag") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _parse(text: str) -> list[Any]:
    try:
        # YAML's reader refuses JSON's escapes for emoji, and objects that follow each other.
        return list(_json_documents(text))
    except json.JSONDecodeError:
        _check_shape(text)
        return list(yaml.load_all(text, _Loader))


def _json_documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(object_pairs_hook=_json_object, parse_float=_number), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        yield document


def _number(written: str | float) -> float:
    """kubectl sends 10.0 and 1e6 as integers."""
    value = float(written)
    return int(value) if value.is_integer() else value


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen = set()
    for name, _ in pairs:
        if name in seen:
            raise ValueError(f"{name!r} appears twice in one object; remove one")
        seen.add(name)
    return {name: value for name, value in pairs if value is not None}


class _Loader(yaml.CSafeLoader):
    """To Kubernetes a date is text and a null is an absent field."""

    def construct_number(self, node: yaml.ScalarNode) -> float:
        return _number(self.construct_yaml_float(node))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    problem = f"{key.value!r} appears twice; remove one, or add the missing '---'"
                    raise ConstructorError(None, None, problem, key.start_mark)
                seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        return {str(key): value for key, value in mapping.items() if value is not None}


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
_Loader.add_implicit_resolver(
    _FLOAT, re.compile(r"\d+(\.\d*)?[eE]\+?\d{1,2}$"), list(string.digits)
)
_Loader.add_constructor(_FLOAT, _Loader.construct_number)


def _check_shape(text: str) -> None:
    """Refuses deep nesting and alias bombs from the events, before anything is built."""
    nodes = aliased = 0
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = size = 1 + len(event.value) // _CHARACTERS_A_NODE
            nodes += size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, nodes))
            nodes += 1
            sizes[event.anchor] = MAX_ALIASED_NODES + 1  # An alias from within is endless.
            if len(open_nodes) > MAX_DEPTH:
                raise ValueError(_TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = nodes - start
        elif isinstance(event, yaml.AliasEvent):
            nodes += sizes.get(event.anchor, 1)
            aliased += sizes.get(event.anchor, 1)
            if aliased > MAX_ALIASED_NODES:
                raise ValueError(
                    f"its aliases stand for over {MAX_ALIASED_NODES:,} values; use fewer"
                )
