"""The small HTTP servers beside a service: probes, webhooks, and metrics behind RBAC."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ssl import SSLContext

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from maas_operator.kube.reviews import Permission, ReviewError, Reviews

Address = tuple[str | None, int]


@asynccontextmanager
async def serving(
    app: web.Application, address: Address, tls: SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def metrics_application(reviews: Reviews | None) -> web.Application:
    """With `reviews`, each of its paths is only for callers that RBAC lets get that path."""
    app = web.Application(middlewares=[_authorized(reviews)] if reviews else [])
    app.router.add_get("/metrics", _metrics)
    return app


async def _metrics(request: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _authorized(reviews: Reviews) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        try:
            user = await reviews.user(token) if scheme.lower() == "bearer" else None
            if user is None:
                raise web.HTTPUnauthorized(text="Send a Kubernetes token as a bearer token.\n")
            if not await reviews.allows(user, Permission("get", path=request.path)):
                raise web.HTTPForbidden(text=f"{user.name} may not get {request.path}.\n")
        except ReviewError:
            raise web.HTTPServiceUnavailable(text="The token cannot be checked now.\n") from None
        return await handler(request)

    return check
