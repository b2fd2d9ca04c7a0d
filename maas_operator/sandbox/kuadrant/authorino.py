"""A fake Authorino: runs the rules of one AuthPolicy on a request.

It supports CEL patterns, HTTP metadata, and `anonymous`, `plain`, `jwt` and
`kubernetesTokenReview` identities. Any other rule denies the request or raises `KeyError`.
"""

import json
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from maas_operator.resources.base import Object
from maas_operator.sandbox.kuadrant.expressions import FAILED, evaluate

_DEFAULT_CACHE_TTL_SECONDS = 60


class CheckResult(NamedTuple):
    status: int
    headers: dict[str, str]
    """For the backend if `status` is 200, and otherwise for the client."""
    body: str = ""
    dynamic_metadata: Object | None = None


class AuthConfig:
    def __init__(
        self,
        rules: Object,
        verify_token: Callable[[Object, dict[str, str]], Object | None],
        fetch_metadata: Callable[[str, Any], Any],
    ) -> None:
        """`verify_token(rule, headers)` returns an identity, `fetch_metadata(url, body)` JSON."""
        self.rules = rules
        self._verify_token = verify_token
        self._fetch_metadata = fetch_metadata
        self._cache: dict[tuple[str, str], tuple[float, Any]] = {}

    def check_request(self, request: Object) -> CheckResult:
        auth: Object = {}
        variables = {"request": request, "auth": auth}
        response = self.rules.get("response", {})
        auth["identity"] = self._authenticate_request(variables)
        if auth["identity"] is None:
            return _build_denial(401, response.get("unauthenticated", {}), variables)
        for batch in _group_by_priority(self.rules.get("metadata", {})):
            results = {name: self._get_metadata(name, rule, variables) for name, rule in batch}
            if results := _drop_failures(results):
                auth["metadata"] = auth.get("metadata", {}) | results
        for rule in self.rules.get("authorization", {}).values():
            if _is_applicable(rule, variables) and not _matches_patterns(
                rule["patternMatching"]["patterns"], variables
            ):
                return _build_denial(403, response.get("unauthorized", {}), variables)
        success = response.get("success", {})
        headers = _build_success_items(success.get("headers", {}), variables)
        metadata = _build_success_items(success.get("filters", {}), variables)
        return CheckResult(200, {name: str(headers[name]) for name in headers}, "", metadata)

    def _authenticate_request(self, variables: Object) -> Any:
        rules = self.rules.get("authentication") or {"anonymous": {"anonymous": {}}}
        for batch in _group_by_priority(rules):
            for _, rule in batch:
                if not _is_applicable(rule, variables):
                    continue
                if "anonymous" in rule:
                    return {"anonymous": True}
                if "plain" in rule:
                    return evaluate(rule["plain"]["selector"], variables)
                if identity := self._verify_token(rule, variables["request"]["headers"]):
                    return identity | _resolve_values(rule.get("overrides", {}), variables)
        return None

    def _get_metadata(self, name: str, rule: Object, variables: Object) -> Any:
        if not _is_applicable(rule, variables):
            return FAILED
        key = _resolve_value(rule["cache"]["key"], variables) if "cache" in rule else FAILED
        expires_at, result = self._cache.get((name, str(key)), (0, None))
        if time.monotonic() < expires_at:
            return result
        body = _resolve_value(rule["http"]["body"], variables)
        result = FAILED if body is FAILED else self._fetch_metadata(rule["http"]["url"], body)
        if result is FAILED:
            return FAILED
        result = json.loads(json.dumps(result), parse_int=float)
        if key is not FAILED:
            ttl = rule["cache"].get("ttl") or _DEFAULT_CACHE_TTL_SECONDS
            self._cache[name, str(key)] = time.monotonic() + ttl, result
        return result


def _group_by_priority(rules: Object) -> Iterator[list[tuple[str, Object]]]:
    """Yield batches of named rules. A rule cannot read the results of its own batch."""

    def get_priority(item: tuple[str, Object]) -> int:
        return int(item[1].get("priority", 0))

    for _, batch in groupby(sorted(rules.items(), key=get_priority), get_priority):
        yield list(batch)


def _is_applicable(rule: Object, variables: Object) -> bool:
    return _matches_patterns(rule.get("when", []), variables)


def _matches_patterns(patterns: list[Object], variables: Object) -> bool:
    return all(
        any(_matches_patterns([option], variables) for option in pattern["any"])
        if "any" in pattern
        else evaluate(pattern["predicate"], variables) is True
        for pattern in patterns
    )


def _resolve_value(source: Object, variables: Object) -> Any:
    return evaluate(source["expression"], variables) if "expression" in source else source["value"]


def _resolve_values(sources: Object, variables: Object) -> Object:
    return _drop_failures({name: _resolve_value(sources[name], variables) for name in sources})


def _drop_failures(values: Object) -> Object:
    return {name: value for name, value in values.items() if value is not FAILED}


def _build_success_items(rules: Object, variables: Object) -> Object:
    """An item with a failing expression is omitted, and the request is still allowed."""
    items = {}
    for name, rule in rules.items():
        if not _is_applicable(rule, variables):
            continue
        if "plain" in rule:
            # Authorino garbles a static `value` here, so only `expression` is supported.
            items[name] = evaluate(rule["plain"]["expression"], variables)
        else:
            sources = rule["json"]["properties"]
            properties = _resolve_values(sources, variables)
            items[name] = properties if len(properties) == len(sources) else FAILED
    return _drop_failures(items)


def _build_denial(default_status: int, denial: Object, variables: Object) -> CheckResult:
    fields = _resolve_values(
        {name: denial[name] for name in ("message", "body") if name in denial}, variables
    )
    headers = _resolve_values(denial.get("headers", {}), variables)
    # Authorino adds its own header beside a configured one of the same name.
    reasons = [headers.get("x-ext-auth-reason"), fields.get("message", "Unauthorized")]
    headers["x-ext-auth-reason"] = ",".join(filter(None, reasons))
    return CheckResult(denial.get("code", default_status), headers, fields.get("body", ""))
