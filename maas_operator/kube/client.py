"""A small client for JSON objects. The `kubernetes` package finds the cluster and signs in."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any
from urllib.request import getproxies

import aiohttp
import msgspec
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies

from maas_operator.client_tls import build_client_context
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind, kind_of
from maas_operator.resources.labels import CONTROLLER

JSON = "application/json"
_TIMEOUT = aiohttp.ClientTimeout(total=30)
_PAGE = 500


class ApiError(Exception):
    """The API server refused a request or, with status 0, did not answer it."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        """Whether the trouble is the server's rather than this request's."""
        return self.status in (0, HTTPStatus.TOO_MANY_REQUESTS, 502, 503, 504)


class NoClusterError(Exception):
    pass


class Client:
    def __init__(self, configuration: Configuration, user_agent: str) -> None:
        self.server: str = configuration.host.rstrip("/")
        self._configuration = configuration
        self._user_agent = user_agent
        self._connector = aiohttp.TCPConnector(ssl=_tls_context(configuration), limit=0)
        self._session = self.open_session()

    def open_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """A signed-in session on this client's connections. The caller closes it."""
        return aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            headers={"User-Agent": self._user_agent, "Accept-Encoding": "identity"},
            middlewares=(self._sign, *middlewares),
            proxy=proxy_of(self._configuration),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )

    async def close(self) -> None:
        await self._session.close()
        await self._connector.close()

    def authorization(self) -> str | None:
        """Our own `Authorization` header, renewed when the token has been rotated."""
        bearer = self._configuration.auth_settings().get("BearerToken")
        return bearer["value"] if bearer else None

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
    ) -> Object:
        try:
            async with self._session.request(
                method,
                self.server + path,
                params=params,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": content_type, "Accept": JSON},
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "no answer in time"
            raise ApiError(0, f"cannot reach the API server: {cause}") from error
        if not response.ok:
            is_status = response.content_type == JSON
            message = msgspec.json.decode(content).get("message") if is_status else None
            retry_after = float(response.headers.get("Retry-After", 0))
            raise ApiError(response.status, message or str(response.reason), retry_after)
        return msgspec.json.decode(content, type=Object)

    async def find(self, path: str) -> Object | None:
        try:
            return await self.request("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def get(self, kind: AnyKind, key: Key) -> Object | None:
        return await self.find(kind.path(key))

    async def served_version(self, kind: AnyKind) -> str | None:
        """The version in which to read a kind; None if the cluster lacks its CRD."""
        for version in filter(None, (kind.version, kind.older_version)):
            served = await self.find(kind.root(version)) or {}
            if any(entry["name"] == kind.plural for entry in served.get("resources", [])):
                return version
        return None

    async def list(
        self, kind: AnyKind, namespace: str = "", selector: str = "", version: str = ""
    ) -> list[Object]:
        found: list[Object] = []
        params = {"limit": str(_PAGE), "labelSelector": selector}
        while True:
            page = await self.request("GET", kind.collection(namespace, version), params=params)
            typed = {"apiVersion": page["apiVersion"], "kind": kind.name}
            found += [typed | item for item in page["items"]]
            params["continue"] = page["metadata"].get("continue")
            if not params["continue"]:
                return found

    async def create(self, raw: Object) -> Object:
        path = kind_of(raw).collection(Key.of(raw).namespace)
        return await self.request("POST", path, raw, {"fieldManager": CONTROLLER})

    async def replace(self, raw: Object) -> Object:
        """Fails with a conflict unless `raw` has the current resourceVersion."""
        path = kind_of(raw).path(Key.of(raw))
        return await self.request("PUT", path, raw, {"fieldManager": CONTROLLER})

    async def apply(self, raw: Object, manager: str = CONTROLLER) -> Object:
        """Server-side apply, forced."""
        path = kind_of(raw).path(Key.of(raw))
        params = {"fieldManager": manager, "force": "true"}
        return await self.request("PATCH", path, raw, params, "application/apply-patch+yaml")

    async def patch(self, kind: AnyKind, key: Key, patch: Any, subresource: str = "") -> Object:
        """A merge patch if `patch` is a dict, a JSON patch if it is a list."""
        style = "merge" if isinstance(patch, dict) else "json"
        path = kind.path(key) + (f"/{subresource}" if subresource else "")
        params = {"fieldManager": CONTROLLER}
        return await self.request("PATCH", path, patch, params, f"application/{style}-patch+json")

    async def delete(self, kind: AnyKind, key: Key, uid: str = "") -> None:
        """With `uid`, never a newer object of the same name. One that is gone is no error."""
        options = {"preconditions": {"uid": uid}} if uid else {}
        try:
            await self.request("DELETE", kind.path(key), options)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if authorization := self.authorization():
            request.headers["Authorization"] = authorization
        request.server_hostname = self._configuration.tls_server_name
        return await send(request)


@asynccontextmanager
async def connect(
    user_agent: str, kubeconfig: str | None = None, context: str | None = None
) -> AsyncIterator[Client]:
    """Uses `kubeconfig`, else $KUBECONFIG, else the pod's ServiceAccount, else ~/.kube/config."""
    configuration = Configuration()
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not kubeconfig and not context:
            config.load_incluster_config(configuration)
            configuration.proxy = None  # HTTPS_PROXY is for traffic that leaves the cluster.
        else:
            config.load_kube_config(kubeconfig, context, configuration, persist_config=False)
    except config.ConfigException as error:
        raise NoClusterError(f"{error} Set KUBECONFIG to a cluster's kubeconfig.") from error
    client = Client(configuration, user_agent)
    try:
        yield client
    finally:
        await client.close()


def proxy_of(configuration: Configuration) -> str | None:
    """As with kubectl, HTTPS_PROXY applies neither to loopback nor to what NO_PROXY lists."""
    if configuration.proxy != getproxies().get("https"):
        return configuration.proxy  # The kubeconfig's own.
    exempt = f"localhost,127.0.0.0/8,::1,{configuration.no_proxy or ''}"
    return None if should_bypass_proxies(configuration.host, exempt) else configuration.proxy


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    context = build_client_context(configuration.ssl_ca_cert)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context
