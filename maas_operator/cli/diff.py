"""`maas-operator diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from maas_operator.cli import habits
from maas_operator.cli.installation import with_settings

if TYPE_CHECKING:
    from collections.abc import Sequence

    from maas_operator.dataplane.generation import Generator
    from maas_operator.dataplane.settings import Settings
    from maas_operator.offline import Outcome


@with_settings
def command(
    settings: "Settings",
    ctx: typer.Context,
    paths: Annotated[
        list[Path], Argument(metavar="PATH", help="Files, folders, or - for standard input.")
    ],
    sources: Annotated[
        list[Path] | None,
        Option("--from", metavar="PATH", help="Compare with these instead of the cluster."),
    ] = None,
    prune: Annotated[
        bool,
        Option(
            "--prune",
            help="Count as deleted the cluster's model refs, subscriptions and auth policies "
            "that are in the manifests' namespaces but not in the manifests.",
        ),
    ] = False,
    generated: Annotated[
        bool, Option("--generated", help="Also show the changes to generated objects.")
    ] = False,
    namespace: Annotated[
        str | None, habits.namespace_option("For manifests that name none.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "yaml", "markdown"],
        Option("--output", "-o", help="markdown suits a pull request's comment."),
    ] = "text",
    kubeconfig: habits.Kubeconfig = None,
    context: habits.KubeContext = None,
) -> None:
    """Show who gains or loses which model by a change.

    \b
    diff deploy/                 what applying deploy/ would change
    diff new/ --from old/        between two sets of manifests

    Exits 0 if nothing differs, 1 if something does, 2 if there is no answer.
    """
    from maas_operator.cli.files import read_paths
    from maas_operator.cli.output import FAILED, failing_with, note, show, written
    from maas_operator.controller.admission.review import list_rejections
    from maas_operator.generators import GENERATORS
    from maas_operator.insight import views
    from maas_operator.insight.changes import compare
    from maas_operator.offline import ROUTE_GENERATORS, simulate

    if sources and Path("-") in sources and Path("-") in paths:
        raise typer.BadParameter("only one side can come from standard input.")
    generators = GENERATORS if generated else ROUTE_GENERATORS
    with failing_with(FAILED):
        if sources:
            before, after = (
                simulate(read_paths(side, namespace or "default", True), settings, generators)
                for side in (sources, paths)
            )
        else:
            before, after = _against_cluster(settings, ctx, paths, prune, generators)
    note(text for text in after.assumed if text not in before.assumed)
    changes = compare(before, after, generated)
    rejections = list_rejections(after.catalog, before.catalog)
    changes.warnings.extend(f"admission would refuse {rejection}" for rejection in rejections)
    show(written(changes, views.changes(changes), output))
    raise typer.Exit(1 if changes.different else 0)


def _against_cluster(
    settings: "Settings",
    ctx: typer.Context,
    paths: list[Path],
    prune: bool,
    generators: "Sequence[Generator]",
) -> "tuple[Outcome, Outcome]":
    from maas_operator.cli.cluster import Target, context_namespace, read_cluster
    from maas_operator.cli.files import read_paths
    from maas_operator.cli.output import note
    from maas_operator.dataplane.tenants import tenants
    from maas_operator.insight.snapshot import MODEL_KINDS, TENANT_KINDS
    from maas_operator.offline import simulate
    from maas_operator.resources.kinds import CONFIG, GATEWAY

    target = Target.of(ctx)
    manifests = read_paths(paths, target.namespace or context_namespace(target))
    snapshot = read_cluster(target, settings, (*MODEL_KINDS, *TENANT_KINDS, CONFIG, GATEWAY))
    note(snapshot.notes)
    snapshot.require("", tenants(snapshot.catalog).by_namespace)
    before, after = (
        simulate(objects, snapshot.settings, generators, whole_cluster=True)
        for objects in (snapshot.objects, snapshot.after_applying(manifests, prune))
    )
    return before, after
