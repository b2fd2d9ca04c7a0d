"""Writing users' text into CEL, as text."""

import json
from collections.abc import Iterable, Iterator

# cel-go refuses an expression of over 100,000 characters.
_LIST_CHARACTERS = 40_000


def string(text: str) -> str:
    """A literal. JSON's escapes are all CEL's too, but for surrogate pairs, which this avoids."""
    return json.dumps(text, ensure_ascii=False)


def lists(texts: Iterable[str]) -> Iterator[str]:
    """List literals that together hold the sorted texts, each short enough to compile."""
    items: list[str] = []
    size = 0
    for literal in map(string, sorted(texts)):
        if items and size + len(literal) > _LIST_CHARACTERS:
            yield f"[{', '.join(items)}]"
            items, size = [], 0
        items.append(literal)
        size += len(literal) + 2
    if items:
        yield f"[{', '.join(items)}]"


def predicates(*expressions: str) -> list[dict[str, str]]:
    return [{"predicate": expression} for expression in expressions]
