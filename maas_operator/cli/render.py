"""`maas-operator render`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from maas_operator.cli.installation import with_settings

if TYPE_CHECKING:
    from maas_operator.dataplane.settings import Settings


@with_settings
def command(
    settings: "Settings",
    paths: Annotated[
        list[Path], typer.Argument(help="Files, folders, or - for standard input.", metavar="PATH")
    ],
    output: Annotated[
        Literal["yaml", "json"], typer.Option("--output", "-o", help="json gives one List.")
    ] = "yaml",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="For manifests that name none.")
    ] = "default",
) -> None:
    """Print the objects that manifests generate, without a cluster."""
    from maas_operator.cli.files import read_paths
    from maas_operator.cli.output import failing_with, note, show
    from maas_operator.controller.admission.review import list_rejections
    from maas_operator.offline import simulate
    from maas_operator.resources.manifests import ManifestError, to_yaml

    with failing_with(1):
        outcome = simulate(read_paths(paths, namespace), settings)
        if rejections := list_rejections(outcome.catalog):
            raise ManifestError(rejections)
    note([*outcome.assumed, *outcome.without_effect])
    if output == "json":
        listing = {"apiVersion": "v1", "kind": "List", "items": outcome.generated}
        show(json.dumps(listing, indent=2) + "\n")
    else:
        show(to_yaml(outcome.generated))
