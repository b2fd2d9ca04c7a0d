"""`maas-operator sandbox`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from maas_operator.cli import flags


def command(
    directory: Annotated[
        Path, Option("--dir", file_okay=False, help="Where `env`, the logs and the data go.")
    ] = Path(".sandbox"),
    empty: Annotated[bool, Option("--empty", help="Start without the samples.")] = False,
    crds: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, help="Install the neighbours' real CRDs from here."),
    ] = None,
    demo: Annotated[bool, Option("--demo", help="Give a tour once everything runs.")] = False,
    sidecars: Annotated[int, Option(min=1, max=16, help="Replicas of the sidecar.")] = 1,
    two_stages: Annotated[
        bool,
        Option("--two-stages", help="Run a Kuadrant cluster's two sidecars, with a fake Kuadrant."),
    ] = False,
) -> None:
    """Run the whole platform on this machine, with no Docker and no cluster."""
    if demo and (empty or two_stages):
        flags.fail("--demo needs the default sandbox. Leave out --empty and --two-stages.")
    from maas_operator import logs
    from maas_operator.sandbox import terminal
    from maas_operator.sandbox.errors import SandboxError
    from maas_operator.sandbox.sandbox import Options

    logs.configure(logging.WARNING)
    options = Options(samples=not empty, crds=crds, two_stages=two_stages, sidecars=sidecars)
    try:
        terminal.run(directory, options, demo)
    except (SandboxError, OSError) as error:
        flags.fail(str(error))
