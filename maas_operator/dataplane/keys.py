"""API keys: their format, their hash, and what the key service tells others about them."""

import hashlib
import re
import secrets
import string
from typing import Annotated

import msgspec

from maas_operator.resources.kinds import MAAS

PREFIX = "sk-oai-"

GATEWAY_MARK = "x-maas-gateway"
"""The header that the key service's HTTPRoute sets, which shuts its internal routes."""

VALIDATE_PATH = "/internal/v1/api-keys/validate"
SELECT_PATH = "/internal/v1/subscriptions/select"
SYNC_PATH = "/internal/v1/api-keys/sync"
MAX_SYNC_KEYS = 1000

DATABASE_SECRET = "maas-db-config"
DATABASE_URL_FIELD = "DB_CONNECTION_URL"

PURGE_RULE = {"apiGroups": [MAAS], "resources": ["apikeys"], "verbs": ["deletecollection"]}
"""Lets its holder call the internal routes that change data. No such resource exists."""

_DIGITS = string.digits + string.ascii_uppercase + string.ascii_lowercase
_FORMAT = re.compile(rf"{PREFIX}([0-9A-Za-z]+)_([0-9A-Za-z]+)")
_Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}$")]


def generate() -> str:
    return f"{PREFIX}{_random_base62(12)}_{_random_base62(32)}"


def _random_base62(size: int) -> str:
    number, text = secrets.randbits(size * 8), ""
    while number or not text:
        number, digit = divmod(number, len(_DIGITS))
        text = _DIGITS[digit] + text
    return text


def digest(key: str) -> str | None:
    """The hash under which a key is stored, or None if the text is not a key."""
    parts = _FORMAT.fullmatch(key)
    return parts and hashlib.sha256(f"{parts[1]}\0{parts[2]}".encode()).hexdigest()


def display_prefix(key: str) -> str:
    """Enough of the salt to tell keys apart, and none of the secret."""
    return f"{key.partition('_')[0][: len(PREFIX) + 12]}..."


class KeyOwner(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """Whom a valid key stands for, as frozen when it was minted."""

    username: str
    groups: tuple[str, ...]
    subscription: str
    expires_at: float | None
    """In Unix seconds; only very old keys have none."""


class SyncRequest(msgspec.Struct):
    """A cache's question: what changed since I last asked, and whose are these keys?"""

    cursor: Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None
    digests: Annotated[list[_Digest], msgspec.Meta(max_length=MAX_SYNC_KEYS)]


class SyncReply(msgspec.Struct):
    cursor: int
    changed: list[str] | None
    """The digests to forget. None when the service cannot list them: forget everything."""
    owners: dict[str, KeyOwner]
    """The valid keys among those asked for, read after `changed` was."""
