"""The commands for people, also installed as `kubectl maas`."""

import sys

import typer
from typer._completion_classes import BashComplete

from maas_operator.cli import diff, explain, render, status
from maas_operator.cli.help import Batch, Question, application

_NAME = "kubectl maas"
_OFFER_FILES, _OFFER_NO_FILES = ":0", ":4"


def register(app: typer.Typer) -> None:
    app.command("explain", cls=Question)(explain.command)
    app.command("diff", cls=Question)(diff.command)
    app.command("status", cls=Question)(status.command)
    app.command("render", cls=Batch)(render.command)


def _application() -> typer.Typer:
    app = application("Ask Models-as-a-Service who may call what, and why.", add_completion=False)
    register(app)
    return app


def main() -> None:
    _application()(prog_name=_NAME)


def complete() -> None:
    """`kubectl_complete-maas`, which kubectl's own completion calls with the words so far."""
    *words, unfinished = sys.argv[1:] or [""]
    completer = BashComplete(typer.main.get_command(_application()), {}, _NAME, "")
    offers = [item.value for item in completer.get_completions(words, unfinished) if item.value]
    print(*offers, _OFFER_NO_FILES if offers else _OFFER_FILES, sep="\n")
