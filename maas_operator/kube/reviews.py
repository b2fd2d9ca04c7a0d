"""Asks the API server whose a token is and what a user may do, and remembers for a while."""

import asyncio
import hashlib
from collections.abc import Hashable
from typing import NamedTuple

from maas_operator.expiring import ExpiringCache
from maas_operator.kube.client import ApiError, Client
from maas_operator.resources.base import Object

CACHE_SIZE = 8192
TOKEN_SECONDS = 10
ALLOWED_SECONDS = 30
REFUSED_SECONDS = 2
MAX_OPEN_REVIEWS = 256

TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


class ReviewError(Exception):
    """The API server gave no verdict."""


class User(NamedTuple):
    name: str
    groups: tuple[str, ...] = ()
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """What else an authorizer weighs, such as the scopes of an OpenShift token."""


class Permission(NamedTuple):
    """A verb on a URL `path`, or on a resource. Without a namespace it means all of them."""

    verb: str
    group: str = ""
    resource: str = ""
    namespace: str = ""
    path: str = ""


def fingerprint(token: str) -> bytes:
    """Stands for a token in a cache: small, and of no use to whoever reads the memory."""
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()


class Reviews:
    def __init__(self, client: Client, cache_size: int = CACHE_SIZE) -> None:
        self._client = client
        self._users: ExpiringCache[User] = ExpiringCache(cache_size)
        self._verdicts: ExpiringCache[bool] = ExpiringCache(cache_size)
        # Apart from the users, so that bad tokens push out no good one.
        self._bad_tokens: ExpiringCache[bool] = ExpiringCache(cache_size)
        self._open: dict[Hashable, asyncio.Task[Object]] = {}
        self.verdict_hits = self.verdict_misses = 0

    def known_user(self, token: str, audience: str = "") -> User | None:
        return self._users.get((fingerprint(token), audience))

    async def user(self, token: str, audience: str = "") -> User | None:
        """Whose token it is. Without `audience` it must be meant for the API server."""
        question = fingerprint(token), audience
        if user := self._users.get(question):
            return user
        if not token or not token.isascii() or self._bad_tokens.get(question):
            return None
        spec = {"token": token, "audiences": [audience] if audience else []}
        status = await self._ask(question, TOKEN_REVIEWS, spec)
        if not status.get("authenticated"):
            self._bad_tokens.put(question, True, REFUSED_SECONDS)
            return None
        found = status["user"]
        extra = tuple((name, tuple(values)) for name, values in found.get("extra", {}).items())
        user = User(found["username"], tuple(found.get("groups", ())), extra)
        self._users.put(question, user, TOKEN_SECONDS)
        return user

    async def allows(self, user: User, permission: Permission) -> bool:
        question = user, permission
        if (allowed := self._verdicts.get(question)) is not None:
            self.verdict_hits += 1
            return allowed
        self.verdict_misses += 1
        attributes = {name: value for name, value in permission._asdict().items() if value}
        spec = {
            "user": user.name,
            "groups": user.groups,
            "extra": dict(user.extra),
            "nonResourceAttributes" if permission.path else "resourceAttributes": attributes,
        }
        allowed = bool((await self._ask(question, _ACCESS_REVIEWS, spec))["allowed"])
        self._verdicts.put(question, allowed, ALLOWED_SECONDS if allowed else REFUSED_SECONDS)
        return allowed

    async def _ask(self, question: Hashable, path: str, spec: Object) -> Object:
        """Callers with one question share one review."""
        if question not in self._open:
            if len(self._open) >= MAX_OPEN_REVIEWS:
                raise ReviewError("too many reviews are waiting for the API server")
            task = asyncio.create_task(self._client.request("POST", path, {"spec": spec}))
            task.add_done_callback(lambda _: self._open.pop(question))
            self._open[question] = task
        try:
            status: Object = (await asyncio.shield(self._open[question]))["status"]
        except ApiError as error:
            raise ReviewError(str(error)) from error
        return status
