"""The part of an HTTPRoute that the sandbox can serve. Envoy refuses a whole table of routes for
one bad entry, so whatever it would refuse is refused here, for that route alone."""

# Pydantic copies mutable defaults.
# ruff: noqa: RUF012

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from maas_operator.dataplane.catalog import Catalog, Problem, derived
from maas_operator.resources.base import Key, Object, Part
from maas_operator.resources.kinds import HTTP_ROUTE
from maas_operator.resources.neighbours.gateway_api import ParentRef

_NOT_IN_RE2 = re.compile(r"\(\?(<?[=!]|[>#(]|P=)|\\[1-9Z]|[*+?}]\+")

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+\-.^_`|~]+$")]
Text = Annotated[str, Field(pattern=r"^[^\x00\r\n]*$")]
Duration = Annotated[str, Field(pattern=r"^([0-9]{1,5}(h|m|s|ms)){1,4}$")]


class _Matcher(Part):
    type: str
    value: Text

    @model_validator(mode="after")
    def _check_expression(self) -> Self:
        if self.type == "RegularExpression":
            try:
                re.compile(self.value)
            except re.error as error:
                raise ValueError(f"not a regular expression: {error}") from error
            if not self.value or _NOT_IN_RE2.search(self.value):
                raise ValueError("not in RE2's syntax")
        return self


class PathMatch(_Matcher):
    type: Literal["Exact", "PathPrefix", "RegularExpression"] = "PathPrefix"
    value: Text = "/"

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if self.type != "RegularExpression" and not re.fullmatch(r"/[^?#]*", self.value):
            raise ValueError("a path starts with / and holds neither ? nor #")
        return self


class ValueMatch(_Matcher):
    type: Literal["Exact", "RegularExpression"] = "Exact"
    name: HeaderName


class Match(Part):
    path: PathMatch = PathMatch.model_construct()
    method: Text = ""
    headers: list[ValueMatch] = []
    query_params: list[ValueMatch] = []


class Header(Part):
    name: HeaderName
    value: Text


def _not_host(name: str) -> str:
    if name.lower() == "host":
        raise ValueError("Host cannot be removed")
    return name


class HeaderModifier(Part):
    set: list[Header] = []
    add: list[Header] = []
    remove: list[Annotated[HeaderName, AfterValidator(_not_host)]] = []


class PathModifier(Part):
    replace_full_path: Text | None = None
    replace_prefix_match: Text | None = None


class Rewrite(Part):
    hostname: Text = ""
    path: PathModifier = PathModifier.model_construct()


class Filter(Part):
    type: Literal["RequestHeaderModifier", "ResponseHeaderModifier", "URLRewrite"]
    request_header_modifier: HeaderModifier | None = None
    response_header_modifier: HeaderModifier | None = None
    url_rewrite: Rewrite | None = None


class Backend(Part):
    group: str = ""
    kind: str = "Service"
    namespace: str = ""
    name: str
    port: int = Field(0, ge=0, le=65535)
    weight: int = Field(1, ge=0, le=1_000_000)
    filters: list[Object] = Field([], max_length=0)


class Timeouts(Part):
    request: Duration = "0s"


class Rule(Part):
    name: str = ""
    matches: list[Match] = []
    filters: list[Filter] = []
    backend_refs: list[Backend] = []
    timeouts: Timeouts = Timeouts.model_construct()


class RouteSpec(Part):
    hostnames: list[Annotated[str, Field(pattern=r"^(\*\.)?[a-z0-9.-]+$")]] = []
    rules: list[Rule] = []


@derived
def route_spec(catalog: Catalog, key: Key) -> RouteSpec | Problem:
    try:
        return RouteSpec.model_validate(spec_of(catalog, key))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        return Problem("UnsupportedValue", f"The sandbox cannot serve spec.{field}: {first['msg']}")


def spec_of(catalog: Catalog, key: Key) -> Object:
    return (catalog.live(HTTP_ROUTE, key) or {}).get("spec") or {}


def parent_gateway(route: Object, ref: Object) -> Key | None:
    return ParentRef.model_validate(ref).gateway(route["metadata"]["namespace"])
