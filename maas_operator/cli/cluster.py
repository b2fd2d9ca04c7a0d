"""Reading a cluster once, with whatever rights the user has."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import typer
import yaml
from kubernetes import config

from maas_operator.cli.flags import ServiceCommand
from maas_operator.cli.installation import with_settings
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import tenants
from maas_operator.insight.answer import QuestionError
from maas_operator.insight.snapshot import TENANT_KINDS, Gap, Snapshot, operator_arguments
from maas_operator.kube.client import ApiError, Client, NoClusterError, connect
from maas_operator.resources import kinds
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind
from maas_operator.resources.labels import CONTROLLER

USER_AGENT = "maas-operator-cli"
_BAD_KUBECONFIG = (NoClusterError, config.ConfigException, yaml.YAMLError, OSError, TypeError)


@dataclass(frozen=True)
class Target:
    """A command's words about which cluster to read, and how it is installed."""

    kubeconfig: str | None
    context: str | None
    namespace: str
    typed: dict[str, Any] = field(default_factory=dict)
    """The flags on the command line, which win over the operator's own."""

    @classmethod
    def of(cls, ctx: typer.Context) -> "Target":
        given = ctx.params
        sources = {name: ctx.get_parameter_source(name) for name in given}
        typed = {n: given[n] for n, at in sources.items() if at and at.name == "COMMANDLINE"}
        kubeconfig = given.get("kubeconfig") or os.environ.get("KUBECONFIG")
        chosen = given.get("context"), given.get("namespace") or ""
        return cls(str(kubeconfig) if kubeconfig else None, *chosen, typed)


def read_cluster(target: Target, settings: Settings, wanted: Sequence[AnyKind]) -> Snapshot:
    """`settings` count only where the operator's Deployment cannot be read."""
    return asyncio.run(_read(target, settings, wanted))


def contexts(target: Target) -> tuple[dict[str, Object], str]:
    """The kubeconfig's contexts by name, and the one in use."""
    try:
        found, current = config.list_kube_config_contexts(target.kubeconfig)
    except _BAD_KUBECONFIG as error:
        raise QuestionError(f"cannot use the kubeconfig: {error}") from None
    return {one["name"]: one["context"] for one in found}, target.context or current["name"]


def context_namespace(target: Target) -> str:
    with contextlib.suppress(QuestionError):
        known, current = contexts(target)
        return str(known.get(current, {}).get("namespace", "default"))
    return "default"


def names_of(target: Target, kind: AnyKind) -> list[str]:
    """For completion, which has nobody to tell of a failure."""

    async def ask() -> list[str]:
        async with _connected(target) as client, asyncio.timeout(3):
            return [str(Key.of(raw)) for raw in await client.list(kind)]

    with contextlib.suppress(QuestionError, TimeoutError):
        return asyncio.run(ask())
    return []


@contextlib.asynccontextmanager
async def _connected(target: Target) -> AsyncIterator[Client]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            session = connect(USER_AGENT, target.kubeconfig, target.context)
            client = await stack.enter_async_context(session)
        except _BAD_KUBECONFIG as error:
            raise QuestionError(f"cannot use the kubeconfig: {error}") from None
        try:
            yield client
        except ApiError as error:
            signed_out = error.status == HTTPStatus.UNAUTHORIZED
            fix = "Sign in again." if signed_out else "Check --kubeconfig and --context."
            raise QuestionError(f"{client.server}: {error}. {fix}") from None


async def _read(target: Target, settings: Settings, wanted: Sequence[AnyKind]) -> Snapshot:
    async with _connected(target) as client:
        snapshot = Snapshot(settings)
        await _adopt_operator(client, target, snapshot)
        # First, since these say in which namespaces to look if the whole cluster is closed to us.
        await _list(client, snapshot, kinds.AI_TENANT, [snapshot.settings.aitenant_namespace])
        tenancies = Catalog(snapshot.settings)
        for raw in snapshot.objects:
            tenancies.put(raw)
        await asyncio.gather(
            *(
                _list(client, snapshot, kind, _likely_namespaces(tenancies, kind, target))
                for kind in wanted
                if kind is not kinds.AI_TENANT
            )
        )
    snapshot.gaps = dict(sorted(snapshot.gaps.items(), key=lambda entry: entry[0].crd_name))
    if kinds.MODEL_REF in snapshot.unserved:
        raise QuestionError(
            f"{client.server} has no CRD {kinds.MODEL_REF.crd_name}. "
            "Install the operator, or choose another cluster with --context."
        )
    return snapshot


def _likely_namespaces(tenancies: Catalog, kind: AnyKind, target: Target) -> Iterable[str]:
    known = tenants(tenancies)
    if kind in TENANT_KINDS:
        return known.by_namespace
    if kind in (kinds.GATEWAY, kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT):
        return {gateway.namespace for gateway in known.by_gateway} | {target.namespace}
    return [target.namespace]


async def _list(client: Client, snapshot: Snapshot, kind: AnyKind, likely: Iterable[str]) -> None:
    version = await client.served_version(kind)
    if version is None:
        snapshot.unserved.add(kind)
        return
    try:
        found = await client.list(kind, version=version)
    except ApiError as error:
        if error.status in (0, HTTPStatus.UNAUTHORIZED):
            raise
        found, read_in = [], set()
        for namespace in filter(None, likely if kind.namespaced else ()):
            with contextlib.suppress(ApiError):
                found += await client.list(kind, namespace, version=version)
                read_in.add(namespace)
        cause = "forbidden" if error.status == HTTPStatus.FORBIDDEN else str(error)
        where = f" outside {', '.join(sorted(read_in))}" if read_in else ""
        snapshot.gaps[kind] = Gap(
            f"cannot list {kind.crd_name}{where}: {cause}", frozenset(read_in)
        )
    snapshot.objects += found


async def _adopt_operator(client: Client, target: Target, snapshot: Snapshot) -> None:
    usual = snapshot.settings.controller_namespace
    found = await _operators(client, usual)
    found.sort(key=lambda raw: Key.of(raw).namespace != usual)
    if found and (
        Key.of(found[0]).namespace == usual or "controller_namespace" not in target.typed
    ):
        snapshot.operator = found[0]
        snapshot.settings = _parsed(operator_arguments(found[0]), target.typed)
    else:
        snapshot.notes.append(
            f"no Deployment {CONTROLLER} could be read; assuming this command's installation flags."
        )


async def _operators(client: Client, usual: str) -> list[Object]:
    for namespace in ("", usual):
        try:
            named = {"fieldSelector": f"metadata.name={CONTROLLER}"}
            listing = await client.request(
                "GET", kinds.DEPLOYMENT.collection(namespace), params=named
            )
            return list(listing["items"])
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
    return []


def _parsed(arguments: list[str], typed: dict[str, Any]) -> Settings:
    """By the operator's own parser. Its other flags, and the Go controller's, are passed over."""
    parsed: list[Settings] = []
    app = typer.Typer(add_completion=False)
    lenient = {"ignore_unknown_options": True, "allow_extra_args": True, "help_option_names": []}
    keep = with_settings(lambda settings: parsed.append(settings))
    app.command(cls=ServiceCommand, context_settings=lenient)(keep)
    parser = typer.main.get_command(app)
    known = [one for one in arguments if not one.lstrip("-").startswith("zap-")]
    with parser.make_context(f"Deployment {CONTROLLER}", known) as ctx:
        ctx.params |= {name: value for name, value in typed.items() if name in ctx.params}
        parser.invoke(ctx)
    return parsed[0]
