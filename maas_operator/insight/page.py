"""A few kinds of block, written for a terminal or as Markdown. Users' text stays text in both."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rich.cells import cell_len

Tone = Literal["", "good", "bad", "warn", "faint", "strong"]
_ANSI = {"good": "32", "bad": "31", "warn": "33", "faint": "2", "strong": "1"}
_DIFF_TONES: dict[str, Tone] = {"+": "good", "-": "bad", "@": "faint"}
_NARROWEST_COLUMN = 30
MARKDOWN_BLOCK = 8000
"""Characters. The blocks of one page then fit the 65,536 of a GitHub comment."""


class Label(NamedTuple):
    """Our own words, which need no quoting."""

    text: str
    tone: Tone = ""


Cell = str | Label


@dataclass(frozen=True)
class Headline:
    verdict: Label
    text: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """The last cell wraps, and its own line breaks come from a `Lines`."""


class Lines(str):
    """Several paragraphs in one cell."""

    paragraphs: Sequence[str]

    def __new__(cls, *paragraphs: str) -> "Lines":
        lines = super().__new__(cls, " ".join(paragraphs))
        lines.paragraphs = [paragraph for paragraph in paragraphs if paragraph]
        return lines


@dataclass(frozen=True)
class Patch:
    title: str
    diffs: Sequence[str]


Block = Headline | Table | Patch


def printable(text: str) -> str:
    """Spells out what could move the cursor, break a line or reverse the text."""
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


@dataclass(frozen=True)
class Terminal:
    width: int
    colour: bool

    def write(self, blocks: Iterable[Block]) -> str:
        parts = ("\n".join(self._lines(block)) for block in blocks)
        return "\n\n".join(filter(None, parts)) + "\n"

    def _paint(self, text: str, tone: Tone) -> str:
        return f"\x1b[{_ANSI[tone]}m{text}\x1b[0m" if tone and self.colour and text else text

    def _lines(self, block: Block) -> Iterator[str]:
        match block:
            case Headline(verdict, text):
                yield from self._table(Table("", [], [[verdict, text]]), "", " ")
            case Table(title, _, rows) if rows:
                yield from [self._paint(title, "strong")] if title else []
                yield from self._table(block, "  ", "  ")
            case Patch(title, diffs) if diffs:
                yield self._paint(title, "strong")
                for line in "\n".join(diffs).split("\n"):
                    yield self._paint(printable(line), _DIFF_TONES.get(line[:1], ""))

    def _table(self, table: Table, indent: str, gap: str) -> Iterator[str]:
        header = [[Label(name.upper(), "faint") for name in table.header]] if table.header else []
        given = [*header, *table.rows]
        rows = [[_label(cell) for cell in row] for row in given]
        widths = [max(cell_len(cell.text) for cell in column) for column in zip(*rows, strict=True)]
        start = len(indent) + sum(width + len(gap) for width in widths[:-1])
        room = max(self.width - start, _NARROWEST_COLUMN)
        for row, (*_, last) in zip(rows, given, strict=True):
            cells = [
                self._paint(*cell) + " " * (width - cell_len(cell.text))
                for cell, width in zip(row[:-1], widths, strict=False)
            ]
            first, *rest = [self._paint(line, row[-1].tone) for line in _wrap(last, room)] or [""]
            yield (indent + gap.join([*cells, first])).rstrip()
            yield from (" " * start + line for line in rest)


def _label(cell: Cell) -> Label:
    text, tone = cell if isinstance(cell, Label) else Label(cell)
    return Label(printable(text), tone)


def _wrap(cell: Cell, room: int) -> Iterator[str]:
    for paragraph in cell.paragraphs if isinstance(cell, Lines) else [cell]:
        text = _label(paragraph).text
        if len(text) <= room:
            yield text
        else:
            yield from textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)


def markdown(blocks: Iterable[Block]) -> str:
    parts = ("\n".join(_markdown_lines(block)) for block in blocks)
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_lines(block: Block) -> Iterator[str]:
    match block:
        case Headline(verdict, text):
            yield f"**{verdict.text}** {_code(text)}".rstrip()
        case Table(title, header, rows) if rows:
            yield from (f"### {title}", "")
            yield from (_row(header or [""] * len(rows[0])), _row(["---"] * len(rows[0])))
            lines = [
                _row(c.text if isinstance(c, Label) else _cell(c) for c in row) for row in rows
            ]
            shown, more = _fitting(lines, "rows")
            yield from (*shown, *more)
        case Patch(title, diffs) if diffs:
            lines = [printable(line) for diff in diffs for line in diff.split("\n")]
            shown, more = _fitting(lines, "lines")
            fence = "``" + _ticks("".join(shown))
            yield from (f"<details><summary>{title}</summary>", "", f"{fence}diff", *shown, fence)
            yield from (*more, "", "</details>")


def _fitting(lines: list[str], noun: str) -> tuple[list[str], list[str]]:
    size = 0
    for count, line in enumerate(lines):
        if (size := size + len(line) + 1) > MARKDOWN_BLOCK:
            return lines[:count], ["", f"{len(lines) - count:,} more {noun}: see `-o text`."]
    return lines, []


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(text: str) -> str:
    return _code(text).replace("|", "\\|")


def _code(text: str) -> str:
    """Only inside code do links, HTML and @mentions stay inert."""
    if not text:
        return ""
    ticks = _ticks(text)
    pad = " " if len(ticks) > 1 or text != text.strip() else ""
    return f"{ticks}{pad}{printable(text)}{pad}{ticks}"


def _ticks(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
