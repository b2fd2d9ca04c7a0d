"""The flags that kubectl's users expect, and their completions."""

import contextlib
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option


def _contexts(ctx: Context, incomplete: str) -> list[str]:
    from maas_operator.cli.cluster import Target, contexts
    from maas_operator.insight.answer import QuestionError

    with contextlib.suppress(QuestionError):
        return list(contexts(Target.of(ctx))[0])
    return []


def _namespaces(ctx: Context, incomplete: str) -> list[str]:
    from maas_operator.cli.cluster import Target, names_of
    from maas_operator.resources.kinds import NAMESPACE

    return names_of(Target.of(ctx), NAMESPACE)


def models(ctx: Context, incomplete: str) -> list[str]:
    from maas_operator.cli.cluster import Target, names_of
    from maas_operator.resources.kinds import MODEL_REF

    return names_of(Target.of(ctx), MODEL_REF)


def namespace_option(description: str) -> object:
    return Option("--namespace", "-n", metavar="NAME", help=description, autocompletion=_namespaces)


Kubeconfig = Annotated[
    Path | None,
    Option(metavar="FILE", help="Instead of $KUBECONFIG.", rich_help_panel="Cluster"),
]
KubeContext = Annotated[
    str | None,
    Option(
        "--context",
        metavar="NAME",
        help="Instead of the current context.",
        rich_help_panel="Cluster",
        autocompletion=_contexts,
    ),
]
Output = Annotated[
    Literal["text", "json", "yaml"], Option("--output", "-o", help="The answer's form.")
]
