"""The database's URL, from the Secret that holds it."""

import base64
import math
import time

from maas_operator.api.storage.database import DatabaseDownError
from maas_operator.dataplane.keys import DATABASE_SECRET, DATABASE_URL_FIELD
from maas_operator.kube.client import ApiError, Client
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import SECRET

READ_SECONDS = 3


class DatabaseUrl:
    """Polls, because `get` on this one Secret is all that the service may do."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._secret = Key(namespace, DATABASE_SECRET)
        self._url = ""
        self._read_at = -math.inf

    async def current(self) -> str:
        if time.monotonic() - self._read_at > READ_SECONDS:
            self._url = await self._read()
            self._read_at = time.monotonic()
        return self._url

    async def _read(self) -> str:
        try:
            secret = await self._client.request("GET", SECRET.path(self._secret))
        except ApiError as error:
            raise DatabaseDownError(f"cannot read Secret {self._secret}: {error}") from error
        encoded = secret.get("data", {}).get(DATABASE_URL_FIELD, "")
        url = base64.b64decode(encoded).decode(errors="replace").strip()
        if not url.startswith(("postgres://", "postgresql://")):
            raise DatabaseDownError(
                f"Secret {self._secret} needs a key {DATABASE_URL_FIELD} with a postgresql:// URL"
            )
        return url
