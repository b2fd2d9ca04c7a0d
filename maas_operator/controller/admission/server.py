"""Answers the API server's AdmissionReviews."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

import msgspec
from aiohttp import web

from maas_operator.controller import metrics
from maas_operator.controller.admission.configuration import (
    OWNED_COPY_PATH,
    REVIEWED_KINDS,
    path_of,
)
from maas_operator.controller.admission.owned_copies import get_owner_uid, review_owned_copy
from maas_operator.controller.admission.review import Verdict, review
from maas_operator.kube.client import JSON, ApiError, Client
from maas_operator.kube.feed import Feed
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AI_TENANT, MAAS_EXTERNAL_MODEL, AnyKind

# An object and its previous version, each at the API server's own limit.
_MAX_REVIEW_BYTES = 7 * 2**20


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    object: Object | None = None
    old_object: Object | None = None


class _Review(msgspec.Struct):
    request: _Request


def application(client: Client, feed: Feed) -> web.Application:
    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    for kind in REVIEWED_KINDS:
        review_request = partial(_judge, client, feed, kind)
        app.router.add_post(path_of(kind), partial(_answer, kind, review_request))
    review_copy = partial(_review_copy_request, client, feed)
    app.router.add_post(OWNED_COPY_PATH, partial(_answer, MAAS_EXTERNAL_MODEL, review_copy))
    return app


async def _answer(
    kind: AnyKind, review_request: Callable[[_Request], Awaitable[Verdict]], http: web.Request
) -> web.Response:
    try:
        request = msgspec.json.decode(await http.read(), type=_Review).request
    except msgspec.DecodeError as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from error
    problems, warnings, _ = await review_request(request)
    response: Object = {"uid": request.uid, "allowed": not problems, "warnings": warnings}
    if problems:
        message = problems[0] if len(problems) == 1 else "".join(f"\n* {p}" for p in problems)
        response["status"] = {"code": HTTPStatus.FORBIDDEN, "message": message}
    metrics.ADMISSIONS.labels(kind.name, "denied" if problems else "allowed").inc()
    reply = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=msgspec.json.encode(reply), content_type=JSON)


async def _judge(client: Client, feed: Feed, kind: AnyKind, request: _Request) -> Verdict:
    if request.object is None:
        return Verdict([], [])
    await feed.synced.wait()
    judge = partial(review, feed.catalog, request.object, request.old_object)
    verdict = judge()
    may_be_stale = verdict.problems or verdict.is_tenant_missing or kind is AI_TENANT
    if may_be_stale and feed.catalog.serves(AI_TENANT):
        # The answer may hang on an AITenant that was created a moment ago.
        try:
            for raw in await client.list(AI_TENANT):
                feed.mirror.observe(raw)
        except ApiError as error:
            return Verdict([f"could not look up the tenants ({error}); try again"], [])
        return judge()
    return verdict


async def _review_copy_request(client: Client, feed: Feed, request: _Request) -> Verdict:
    old = request.old_object
    if old is None or not get_owner_uid(old):
        return Verdict([], [])
    try:
        # Not from the catalog: the garbage collector deletes the copy right after its owner.
        owner = await client.get(MAAS_EXTERNAL_MODEL, Key.of(old))
    except ApiError as error:
        return Verdict([], [f"Could not read {MAAS_EXTERNAL_MODEL} {Key.of(old)}: {error}"])
    return review_owned_copy(feed.catalog, old, request.object, owner)
