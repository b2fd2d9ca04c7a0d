"""Printing an answer, or the reason why there is none."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
import typer

from maas_operator.cli import flags
from maas_operator.insight.answer import Answer, QuestionError
from maas_operator.insight.page import Block, Terminal, markdown, printable
from maas_operator.resources.manifests import ManifestError, to_yaml

FAILED = 2


def written(answer: Answer, blocks: Iterable[Block], form: str) -> str:
    match form:
        case "json":
            return json.dumps(msgspec.to_builtins(answer), indent=2) + "\n"
        case "yaml":
            return to_yaml([msgspec.to_builtins(answer)])
        case "markdown":
            return markdown(blocks)
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    width = shutil.get_terminal_size().columns
    return Terminal(width, colour=sys.stdout.isatty() and not plain).write(blocks)


def show(text: str) -> None:
    """In UTF-8 whatever the locale, as kubectl does."""
    typer.echo(text.encode(errors="backslashreplace"), nl=False)


def note(notes: Iterable[str]) -> None:
    for text in notes:
        typer.echo(f"note: {printable(text)}", err=True)


@contextmanager
def failing_with(code: int) -> Iterator[None]:
    try:
        yield
    except (ManifestError, QuestionError) as error:
        flags.fail("\nerror: ".join(map(printable, error.problems)), code)
