"""Turns a template into objects. Whatever it inserts is quoted as JSON, so text stays text."""

import json
import re
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import yaml

from maas_operator.resources.base import Object

if TYPE_CHECKING:
    from jinja2 import Environment

# YAML folds some of these and refuses others, and does not join JSON's surrogate pairs.
_BEYOND_ASCII = re.compile(r"[^ -~]")


def quote(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _BEYOND_ASCII.sub(lambda found: f"\\U{ord(found[0]):08x}", text)


@cache
def _environment() -> "Environment":
    # Most commands render no platform.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(__package__),
        finalize=quote,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


@lru_cache(maxsize=4096)
def render(template: str, **context: Hashable) -> tuple[Object, ...]:
    """The objects are shared between calls: do not change them."""
    text = _environment().get_template(f"{template}.yaml.j2").render(context)
    return tuple(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
