"""The server half of the fake wasm-shim: selects a request's action set and runs its actions."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
from aiohttp import web
from google.protobuf.struct_pb2 import Struct

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.dialects.sse import EventDecoder, data_of
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import ENVOY_FILTER, WASM_PLUGIN
from maas_operator.sandbox.gateway.attachment import matches_hostname
from maas_operator.sandbox.kuadrant.action_sets import AUTH_SERVICE, CHECK_SERVICE, HITS_ADDEND
from maas_operator.sandbox.kuadrant.authorino import AuthConfig, CheckResult
from maas_operator.sandbox.kuadrant.authorino_client import AuthorinoClient
from maas_operator.sandbox.kuadrant.expressions import (
    FAILED,
    build_request_attributes,
    evaluate,
    evaluate_predicates,
)
from maas_operator.sandbox.kuadrant.limitador import Limitador
from maas_operator.sandbox.kuadrant.operator import KuadrantOperator
from maas_operator.sandbox.kuadrant.shim_filters import AUTH_STATE_KEY, encode_state_headers
from maas_operator.sandbox.process import LOOPBACK

_MAX_BODY_BYTES = 256 << 20
_RATE_LIMITED = CheckResult(429, {}, "Too Many Requests\n")


class _Instruction(NamedTuple):
    """One operation of shim.lua."""

    operation: str
    name: str = ""
    value: bytes = b""


class _PendingReports(msgspec.Struct):
    reports: list[tuple[str, dict[str, str]]]
    """The Limitador namespace and the descriptor entries of each matching limit."""
    has_queued_actions: bool
    """Whether any action, matching or not, follows the first report."""


class WasmShim:
    def __init__(
        self,
        catalog: Catalog,
        operator: KuadrantOperator,
        limitador: Limitador,
        client: AuthorinoClient,
    ) -> None:
        self._catalog = catalog
        self._operator = operator
        self._limitador = limitador
        self._client = client
        self._auth_configs: dict[str, AuthConfig] = {}

    @asynccontextmanager
    async def serve(self, port: int) -> AsyncIterator[None]:
        application = web.Application(client_max_size=_MAX_BODY_BYTES)
        application.router.add_post("/request/{kind}/{namespace}/{name}", self._handle_request)
        application.router.add_post("/response", self._handle_response)
        runner = web.AppRunner(
            application, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, port).start()
            yield
        finally:
            await runner.cleanup()

    async def _handle_request(self, request: web.Request) -> web.Response:
        is_wasm_plugin = request.match_info["kind"] == WASM_PLUGIN.name
        key = Key(request.match_info["namespace"], request.match_info["name"])
        variables = {"request": build_request_attributes(_parse_headers(await request.read()))}
        action_sets = _index_action_sets(self._catalog, key, is_wasm_plugin)
        actions = _select_actions(action_sets, variables)
        lines = [
            f"{operation} {name.encode().hex()} {value.hex()}\n"
            for operation, name, value in await self._run_actions(
                actions, variables, is_wasm_plugin
            )
        ]
        return web.Response(text="".join(lines))

    async def _run_actions(
        self, actions: list[Object], variables: Object, is_wasm_plugin: bool
    ) -> list[_Instruction]:
        """Run `actions` in order, up to the first one that needs the response's body."""
        instructions: list[_Instruction] = []
        for index, action in enumerate(actions):
            if action["service"] == AUTH_SERVICE:
                if _is_match(action.get("predicates", []), variables):
                    result = await self._check_auth(action["scope"], variables["request"])
                    if result.status != 200:
                        return _build_denial(result)
                    variables["auth"] = result.dynamic_metadata
                    instructions += _build_auth_instructions(result, is_wasm_plugin)
            elif not (entries := _build_descriptor(action, variables)):
                continue
            elif action["service"] != CHECK_SERVICE:
                return [*instructions, _defer_reports(actions[index:], variables)]
            elif self._limitador.is_running and self._limitador.is_rate_limited(
                action["scope"], entries, 1
            ):
                return _build_denial(_RATE_LIMITED)
        return instructions

    async def _check_auth(self, scope: str, request: Object) -> CheckResult:
        rules = self._operator.auth_configs.get(scope)
        if rules is None:
            return CheckResult(404, {"x-ext-auth-reason": "Service not found"})
        config = self._auth_configs.get(scope)
        if config is None or config.rules != rules:
            config = AuthConfig(rules, self._client.verify_token, self._client.fetch_metadata)
            self._auth_configs[scope] = config
        return await asyncio.to_thread(config.check_request, request)

    async def _handle_response(self, request: web.Request) -> web.Response:
        encoded, _, body = (await request.read()).partition(b"\n")
        pending = msgspec.json.decode(encoded, type=_PendingReports)
        tokens = _read_total_tokens(body, request.headers.get("x-content-type", ""))
        if tokens is None and pending.has_queued_actions:
            # The failed report never completes, so the shim never releases the last chunk.
            await asyncio.Future()
        if tokens is not None and self._limitador.is_running:
            for namespace, entries in pending.reports:
                self._limitador.update_counters(namespace, entries, tokens or 1)
        return web.Response()


@derived
def _index_action_sets(catalog: Catalog, key: Key, is_wasm_plugin: bool) -> dict[str, list[Object]]:
    """Return the action sets in the stored object `key`, by hostname."""
    raw = catalog.live(WASM_PLUGIN if is_wasm_plugin else ENVOY_FILTER, key)
    if raw is None:
        return {}
    if is_wasm_plugin:
        configuration = raw["spec"]["pluginConfig"]
    else:
        plugin = raw["spec"]["configPatches"][0]["patch"]["value"]["typed_config"]["value"]
        configuration = msgspec.json.decode(plugin["config"]["configuration"]["value"])
    by_hostname: dict[str, list[Object]] = {}
    for action_set in configuration["actionSets"]:
        for hostname in action_set["routeRuleConditions"]["hostnames"]:
            by_hostname.setdefault(hostname, []).append(action_set)
    return by_hostname


def _select_actions(by_hostname: dict[str, list[Object]], variables: Object) -> list[Object]:
    """Search only the most specific hostname's sets. Without a match, the request passes."""
    host = variables["request"]["host"].partition(":")[0]
    hostname = max(
        (pattern for pattern in by_hostname if matches_hostname(pattern, host)),
        key=lambda pattern: len(pattern.removeprefix("*")),
        default="",
    )
    for action_set in by_hostname.get(hostname, []):
        if _is_match(action_set["routeRuleConditions"].get("predicates", []), variables):
            return list(action_set["actions"])
    return []


def _is_match(predicates: list[str], variables: Object) -> bool:
    result = evaluate_predicates(predicates, variables)
    if result is FAILED:
        raise web.HTTPInternalServerError
    return result is True


def _parse_headers(lines: bytes) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines.decode(errors="replace").split("\n"):
        name, _, value = line.partition(" ")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def _build_descriptor(action: Object, variables: Object) -> dict[str, str]:
    """Return no entries if the limit does not match, or if one of its expressions fails."""
    values = {
        item["expression"]["key"]: evaluate(item["expression"]["value"], variables)
        for conditional in action["conditionalData"]
        if evaluate_predicates(conditional.get("predicates", []), variables) is True
        for item in conditional["data"]
        if item["expression"]["key"] != HITS_ADDEND
    }
    return {} if FAILED in values.values() else {key: str(value) for key, value in values.items()}


def _defer_reports(actions: list[Object], variables: Object) -> _Instruction:
    reports = [
        (action["scope"], entries)
        for action in actions
        if action["service"] not in (AUTH_SERVICE, CHECK_SERVICE)
        and (entries := _build_descriptor(action, variables))
    ]
    pending = _PendingReports(reports, has_queued_actions=len(actions) > 1)
    return _Instruction("await-response", value=msgspec.json.encode(pending))


def _build_denial(result: CheckResult) -> list[_Instruction]:
    headers = result.headers | {":status": str(result.status)}
    return [
        *(_Instruction("set-denial-header", name, headers[name].encode()) for name in headers),
        _Instruction("deny", value=result.body.encode()),
    ]


def _build_auth_instructions(result: CheckResult, is_wasm_plugin: bool) -> list[_Instruction]:
    """Shim 0.14 stores one serialized Struct as filter state, and 0.12 each leaf as JSON."""
    metadata = result.dynamic_metadata or {}
    headers = {name: value.encode() for name, value in result.headers.items()}
    states: dict[str, bytes] = {}
    if is_wasm_plugin:
        states.update(_iterate_leaves(AUTH_STATE_KEY, metadata))
    elif metadata:
        message = Struct()
        message.update(metadata)
        headers |= encode_state_headers(message.SerializeToString(deterministic=True))
    else:
        states[AUTH_STATE_KEY] = b""
    return [
        *(_Instruction("set-header", *item) for item in headers.items()),
        *(_Instruction("set-filter-state", *item) for item in states.items()),
    ]


def _iterate_leaves(path: str, value: object) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _iterate_leaves(f"{path}.{name}", child)
    else:
        yield path, msgspec.json.encode(value)


def _read_total_tokens(body: bytes, content_type: str) -> int | None:
    """Read `/usage/total_tokens` from a JSON body or from the second-to-last SSE event."""
    with suppress(LookupError, TypeError, ValueError, msgspec.DecodeError):
        if "text/event-stream" in content_type:
            body = [data for event in EventDecoder().feed(body) if (data := data_of(event))][-2]
        return int(msgspec.json.decode(body)["usage"]["total_tokens"])
    return None
