"""The routes that every model call waits for. They bypass FastAPI, which costs more than they."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

import msgspec
from pydantic import Field, ValidationError

from maas_operator.api import selection
from maas_operator.api.failures import explain
from maas_operator.api.key_bodies import Request
from maas_operator.api.service import Service
from maas_operator.api.storage.database import DatabaseDownError
from maas_operator.dataplane import keys
from maas_operator.dataplane.access import Refusal
from maas_operator.identity.verdicts import UnavailableError

Answer = tuple[int, object]
"""A status, and a body to send as JSON."""

_decode_sync = msgspec.json.Decoder(keys.SyncRequest).decode


class _Validate(Request):
    key: Annotated[str, Field(min_length=1)]


def routes(service: Service) -> dict[str, Callable[[bytes], Awaitable[Answer]]]:
    """By path; all take a POST."""
    return {
        keys.VALIDATE_PATH: partial(_validate, service),
        keys.SELECT_PATH: partial(_select, service),
        keys.SYNC_PATH: partial(_sync, service),
    }


async def _validate(service: Service, body: bytes) -> Answer:
    try:
        digest = keys.digest(_Validate.model_validate_json(body).key)
        key = await service.lookup.find(digest) if digest else None
    except ValidationError:
        return 400, {"error": "key is required"}
    except UnavailableError:
        service.metrics.validations["error"].inc()
        return 503, {"error": "validation failed"}
    if key is None or key.flaw:
        service.metrics.validations["invalid"].inc()
        reason = key.flaw if key else "key not found" if digest else "invalid key format"
        return 200, {"valid": False, "tenant": "", "reason": reason}
    service.metrics.validations["valid"].inc()
    return 200, {
        "valid": True,
        "userId": key.id,
        "username": key.owner.username,
        "keyId": key.id,
        "keyName": key.name,
        "groups": key.owner.groups,
        "subscription": key.owner.subscription,
        "tenant": service.catalog.settings.tenant_name,
    }


async def _select(service: Service, body: bytes) -> Answer:
    """Always 200: Authorino ignores the status, and shows `message` to the caller."""
    try:
        question = selection.Question.model_validate_json(body)
    except ValidationError as error:
        message = f"invalid request body: {explain(error.errors())}"
        return 200, selection.refused(Refusal("bad_request", message))
    return 200, selection.select(service.catalog, question)


async def _sync(service: Service, body: bytes) -> Answer:
    try:
        return 200, await service.lookup.sync(_decode_sync(body))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return 400, {"error": str(error)}
    except DatabaseDownError:
        return 503, {"error": "the database is unavailable"}
