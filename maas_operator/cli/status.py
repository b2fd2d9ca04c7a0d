"""`maas-operator status`."""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from maas_operator.cli import habits
from maas_operator.cli.installation import with_settings

if TYPE_CHECKING:
    from maas_operator.dataplane.settings import Settings

_SHORTEST_PAUSE = 2
_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_SEPARATORS = {"text": "\n", "json": "", "yaml": "---\n"}


@with_settings
def command(
    settings: "Settings",
    ctx: typer.Context,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Print again whenever something changes.")
    ] = False,
    namespace: Annotated[
        str | None, habits.namespace_option("Only what concerns this namespace.")
    ] = None,
    output: habits.Output = "text",
    kubeconfig: habits.Kubeconfig = None,
    context: habits.KubeContext = None,
) -> None:
    """Show what is unhealthy, why, and how to mend it.

    Exits 0 if all is healthy, 1 if something is not, 2 if there is no answer.
    """
    from maas_operator.cli.cluster import Target, read_cluster
    from maas_operator.cli.output import FAILED, failing_with, note, show, written
    from maas_operator.insight import health, views

    def look(first: bool = False) -> tuple[bool, str]:
        snapshot = read_cluster(Target.of(ctx), settings, health.KINDS)
        note(snapshot.notes if first else ())
        found = health.examine(snapshot, namespace or "")
        return found.healthy, written(found, views.health(found), output)

    with failing_with(FAILED):
        healthy, text = look(first=True)
    if watch:
        redraws = output == "text" and sys.stdout.isatty()
        _follow(look, healthy, text, _CLEAR_SCREEN * redraws, _SEPARATORS[output])
    show(text)
    raise typer.Exit(0 if healthy else 1)


def _follow(
    look: Callable[[], tuple[bool, str]], healthy: bool, shown: str, clear: str, separator: str
) -> NoReturn:
    """Through outages, until Ctrl-C ends the process with the last verdict."""
    from maas_operator.cli.output import note, show
    from maas_operator.insight.answer import QuestionError

    # A KeyboardInterrupt would be lost whenever it hit a finalizer.
    signal.signal(signal.SIGINT, lambda *_: os._exit(0 if healthy else 1))
    show(clear + shown)
    pause: float = _SHORTEST_PAUSE
    while True:
        gc.collect()  # A Batch command collects nothing by itself.
        time.sleep(pause)
        start = time.monotonic()
        try:
            healthy, text = look()
            show("" if text == shown else (clear or separator) + text)
        except QuestionError as error:
            healthy, text = False, str(error)
            note([] if text == shown else [f"{text} Still trying."])
        # A large cluster is asked less often.
        shown, pause = text, max(_SHORTEST_PAUSE, 4 * (time.monotonic() - start))
