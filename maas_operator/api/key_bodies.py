"""What clients send to the key routes, and what they get back."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StrictBool,
    StrictInt,
    StringConstraints,
    model_validator,
)
from pydantic.alias_generators import to_camel

from maas_operator.durations import parse_duration

MAX_PAGE = 100
_LABEL_KEY = re.compile(
    r"([A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain the NUL character")
    return text


def _check_labels(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        if len(key) > 128 or not _LABEL_KEY.fullmatch(key):
            raise ValueError(
                f"key {key[:128]!r} must look like name or example.com/name, in 128 characters"
            )
        if not 1 <= len(value.encode()) <= 1024 or _CONTROL.search(value):
            raise ValueError(f"the value of {key} must be 1-1024 bytes without control characters")
    return labels


def _check_name(name: str) -> str:
    trimmed = name.strip()
    if name and not trimmed:
        raise ValueError("key name cannot be whitespace only")
    if len(trimmed) > 128:
        raise ValueError("key name cannot exceed 128 characters")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", trimmed):
        raise ValueError("key name contains invalid control characters")
    return trimmed


def _seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def _tidy(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


# A length constraint also makes pydantic refuse lone surrogates, which PostgreSQL cannot store.
Text = Annotated[str, StringConstraints(max_length=2**20), AfterValidator(_storable)]
Trimmed = Annotated[Text, AfterValidator(str.strip)]
Labels = Annotated[dict[Text, Text], Field(max_length=50), AfterValidator(_check_labels)]
Seconds = Annotated[
    float,
    Field(strict=True, allow_inf_nan=False),
    BeforeValidator(_seconds, json_schema_input_type=float | str),
]
Moment = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Timestamp = Annotated[datetime, PlainSerializer(timestamp)]
KeyStatus = Literal["active", "revoked", "expired"]


class Request(BaseModel):
    """Read as Go reads JSON: names in any case, null as absent.

    An unknown field is rejected: ignoring a limit or a filter would give more than was asked for.
    """

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        spelling = _spellings(cls)
        return {spelling.get(name.lower(), name): v for name, v in raw.items() if v is not None}


@cache
def _spellings(model: type[BaseModel]) -> dict[str, str]:
    return {alias.lower(): alias for alias in map(to_camel, model.model_fields)}


class CreateKey(Request):
    name: Annotated[Text, AfterValidator(_check_name)] = ""
    description: Text = ""
    labels: Labels = {}
    ephemeral: StrictBool = False
    expires_in: Seconds | None = None
    subscription: Trimmed = ""

    @model_validator(mode="after")
    def _named(self) -> Self:
        if not self.name and not self.ephemeral:
            raise ValueError("name is required for non-ephemeral keys")
        return self


class Filters(Request):
    username: Trimmed = ""
    status: list[Annotated[KeyStatus, BeforeValidator(_tidy)]] = []
    subscription: Trimmed = ""
    include_ephemeral: StrictBool = False
    labels_contain: Labels = {}
    created_after: Moment | None = None
    created_before: Moment | None = None
    expires_after: Moment | None = None
    expires_before: Moment | None = None
    last_used_after: Moment | None = None
    name_contains: Text = ""
    description_contains: Text = ""
    has_expiration: StrictBool | None = None
    has_been_used: StrictBool | None = None


class Sort(Request):
    by: Literal["created_at", "expires_at", "last_used_at", "name", ""] = "created_at"
    order: Annotated[Literal["desc", "asc", ""], BeforeValidator(_tidy)] = "desc"


class Pagination(Request):
    limit: Annotated[StrictInt, Field(ge=1), AfterValidator(lambda limit: min(limit, MAX_PAGE))]
    offset: Annotated[StrictInt, Field(ge=0, le=2**53)] = 0


class SearchKeys(Request):
    filters: Filters = Filters()
    sort: Sort = Sort()
    pagination: Pagination = Pagination(limit=50)


class BulkRevoke(Request):
    username: Trimmed = ""
    subscription: Trimmed = ""
    dry_run: StrictBool = False

    @model_validator(mode="after")
    def _scoped(self) -> Self:
        if not self.username and not self.subscription:
            raise ValueError("at least one of username or subscription is required")
        return self


class Reply(BaseModel):
    """Fields that are None are left out."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class ApiKey(Reply):
    id: str
    name: str
    description: str | None = None
    username: str
    subscription: str | None = None
    tenant: str
    creation_date: Timestamp
    expiration_date: Timestamp | None = None
    status: KeyStatus
    last_used_at: Timestamp | None = None
    ephemeral: bool
    labels: dict[str, str] | None = None


class CreatedKey(Reply):
    key: str = Field(description="Shown once and never stored.")
    key_prefix: str
    id: str
    name: str
    subscription: str
    created_at: Timestamp
    expires_at: Timestamp
    ephemeral: bool
    labels: dict[str, str] | None = None


class KeyPage(BaseModel):
    object: Literal["list"] = "list"
    data: list[ApiKey]
    has_more: bool


class KeyLimits(BaseModel):
    max_expiration_days: int
    ephemeral_max_expiration: str


class Revoked(Reply):
    revoked_count: int
    message: str
    dry_run: bool | None = None


class Deleted(Reply):
    deleted_count: int
    message: str
