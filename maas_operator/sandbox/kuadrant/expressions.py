"""Evaluates the CEL expressions in Kuadrant's policies and configuration."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import ext_strings  # type: ignore[import-untyped]

from maas_operator.resources.base import Object

FAILED = object()
"""The result of an expression that does not compile or that raises an error."""

_MAX_EXPRESSION_LENGTH = 100_000
_ENVIRONMENT = cel.NewEnv(
    variables=dict.fromkeys(("auth", "request", "descriptors"), cel.Type.DYN),
    extensions=[ext_strings.ExtStrings()],
)


def evaluate(expression: str, variables: Object) -> Any:
    program = _compile_expression(expression)
    result = program.eval(data=variables) if program else None
    return FAILED if result is None or result.type() == cel.Type.ERROR else result.plain_value()


def evaluate_predicates(predicates: Iterable[str], variables: Object) -> object:
    """Return the first result that is not True, or else True."""
    results = (evaluate(predicate, variables) for predicate in predicates)
    return next((result for result in results if result is not True), True)


def build_request_attributes(headers: dict[str, str]) -> Object:
    """Return the variable `request`. `headers` includes the pseudo-headers."""
    url_path, _, query = headers[":path"].partition("?")
    return {
        "host": headers[":authority"],
        "method": headers[":method"],
        "path": headers[":path"],
        "url_path": url_path,
        "query": query,
        "query_map": dict(parse_qsl(query, keep_blank_values=True)),
        "headers": headers,
    }


@lru_cache(maxsize=8192)
def _compile_expression(expression: str) -> Any:
    """Return None for an invalid `expression`."""
    if len(expression) > _MAX_EXPRESSION_LENGTH:
        return None
    try:
        # `queryMap` is a function of the wasm-shim, which standard CEL lacks.
        return _ENVIRONMENT.compile(
            expression.replace("queryMap(request.query)", "request.query_map")
        )
    except RuntimeError:
        return None
