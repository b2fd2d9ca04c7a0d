"""A sandbox in the foreground, until it is told to stop."""

import signal
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from rich.console import Console

from maas_operator.sandbox import demo
from maas_operator.sandbox.sandbox import Options, Sandbox

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CHECK_SECONDS = 1


def run(directory: Path, options: Options, tour: bool) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with console.status(""):
            announce = partial(console.print, style="dim")
            sandbox = stack.enter_context(Sandbox(directory, options, announce))
        if tour:
            demo.show(sandbox, console)
        console.print(f"The sandbox is ready at {sandbox.url}. Ctrl-C stops it.", style="bold")
        console.print(f"kubectl and MAAS_URL: source {sandbox.workspace.env_file}")
        _keep_running(sandbox, console)


def _interrupt(*_: object) -> NoReturn:
    # make passes Ctrl-C on a second time, which must not cut the clean-up short.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _keep_running(sandbox: Sandbox, console: Console) -> NoReturn:
    while True:
        time.sleep(_CHECK_SECONDS)
        for server in sandbox.servers:
            if not server.running:
                console.print(f"{server.name} ended and is started again. See {server.log}")
                server.start()
        sandbox.surroundings.check()
