"""Liveness and readiness, which follow the watches."""

from aiohttp import web

from maas_operator.kube.feed import Feed

_NOT_READY_AFTER_SECONDS = 30
# Longer, since a restart lists everything anew, which a struggling API server needs least.
_DEAD_AFTER_SECONDS = 90


def application(feed: Feed) -> web.Application:
    def silent(seconds: int) -> str:
        kinds = feed.silent_for(seconds)
        return f"no word from the API server for {seconds} s on {kinds}" if kinds else ""

    async def alive(_: web.Request) -> web.Response:
        return _answer(silent(_DEAD_AFTER_SECONDS))

    async def ready(_: web.Request) -> web.Response:
        kinds = feed.unsynced()
        return _answer(f"still listing {kinds}" if kinds else silent(_NOT_READY_AFTER_SECONDS))

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    return app


def _answer(trouble: str) -> web.Response:
    return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")
