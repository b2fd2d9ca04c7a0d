"""`maas-operator explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from maas_operator.cli import habits
from maas_operator.cli.installation import with_settings

if TYPE_CHECKING:
    from maas_operator.dataplane.catalog import Catalog
    from maas_operator.dataplane.settings import Settings


@with_settings
def command(
    settings: "Settings",
    ctx: typer.Context,
    user: Annotated[
        str | None, Option("--user", "-u", metavar="NAME", help="The caller's user name.")
    ] = None,
    groups: Annotated[
        list[str] | None,
        Option("--group", "-g", metavar="NAME", help="One of the caller's groups. Repeat it."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            metavar="NAME",
            help="NAMESPACE/NAME, any name that clients use, or a URL.",
            autocompletion=habits.models,
        ),
    ] = None,
    subscription: Annotated[
        str | None,
        Option(
            "--subscription", "-s", metavar="NAME", help="The one that the API key is bound to."
        ),
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option("--filename", "-f", metavar="PATH", help="Judge manifests instead of a cluster."),
    ] = None,
    namespace: Annotated[
        str | None, habits.namespace_option("Only the models of this namespace or its tenant.")
    ] = None,
    output: habits.Output = "text",
    kubeconfig: habits.Kubeconfig = None,
    context: habits.KubeContext = None,
) -> None:
    """Say why a call is allowed or refused, and what would allow it.

    \b
    explain --user ann --group team-a --model llm/granite   one call
    explain --user ann --group team-a                       all that ann can call
    explain --model llm/granite                             who can call it

    Exits 0 if allowed, 1 if refused, 2 if there is no answer.
    """
    if user is None and (groups or subscription or model is None):
        raise typer.BadParameter("name a caller with --user, a model with --model, or both.")
    if "" in (user, model, subscription):
        raise typer.BadParameter("--user, --model and --subscription cannot be empty.")

    from maas_operator.cli.output import FAILED, failing_with, show, written
    from maas_operator.insight import explanation, listings, lookup, views
    from maas_operator.insight.audience import caller_named

    scope = namespace or ""
    with failing_with(FAILED):
        catalog = _files(settings, files, scope) if files else _cluster(settings, ctx, model, scope)
        caller = caller_named(user or "", groups or (), subscription or "")
        if model is None:
            offers = listings.offers(catalog, caller, scope)
            allowed, text = offers.allowed, written(offers, views.offers(offers), output)
        elif user is None:
            who = listings.entrants(catalog, lookup.find_model(catalog, model, scope))
            allowed, text = who.allowed, written(who, views.entrants(who), output)
        else:
            call = explanation.explain(catalog, caller, lookup.find_model(catalog, model, scope))
            allowed, text = call.allowed, written(call, views.explanation(call), output)
    show(text)
    raise typer.Exit(0 if allowed else 1)


def _files(settings: "Settings", paths: list[Path], namespace: str) -> "Catalog":
    from maas_operator.cli.files import read_paths
    from maas_operator.cli.output import note
    from maas_operator.offline import ROUTE_GENERATORS, simulate

    outcome = simulate(read_paths(paths, namespace or "default"), settings, ROUTE_GENERATORS)
    note(outcome.assumed)
    return outcome.catalog


def _cluster(
    settings: "Settings", ctx: typer.Context, model: str | None, namespace: str
) -> "Catalog":
    from maas_operator.cli.cluster import Target, read_cluster
    from maas_operator.cli.output import note
    from maas_operator.dataplane.tenants import tenants
    from maas_operator.insight import lookup
    from maas_operator.insight.snapshot import MODEL_KINDS, TENANT_KINDS
    from maas_operator.resources.kinds import KUADRANT_AUTH, KUADRANT_LIMIT

    wanted = *MODEL_KINDS, *TENANT_KINDS, KUADRANT_AUTH, KUADRANT_LIMIT
    snapshot = read_cluster(Target.of(ctx), settings, wanted)
    note(snapshot.notes)
    catalog = snapshot.catalog
    if model:
        key = lookup.find_model(catalog, model, namespace)
        snapshot.require(key.namespace, [lookup.tenant_of(catalog, key).namespace])
    else:
        homes = tenants(catalog).by_namespace
        snapshot.require("" if namespace in homes else namespace, homes)
    return catalog
