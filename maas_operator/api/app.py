"""The FastAPI application: its routes, its probes and its OpenAPI document."""

from importlib.metadata import version

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from opentelemetry.trace import TracerProvider
from starlette.exceptions import HTTPException

from maas_operator.api.failures import Family, RequestFailedError, explain
from maas_operator.api.routes import catalog, keys, tenants, upkeep
from maas_operator.api.routes.callers import Parts
from maas_operator.api.service import Service
from maas_operator.api.storage.database import DatabaseDownError
from maas_operator.kube.reviews import ReviewError

log = structlog.get_logger()

NOT_FOUND = PlainTextResponse("404 page not found", 404)
PROBES = ("/health", "/ready")


def application(service: Service, tracer_provider: TracerProvider | None) -> FastAPI:
    app = FastAPI(
        title="MaaS key service",
        version=version("maas-operator"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        servers=[{"url": ".", "description": "Beside this document, behind a gateway or not"}],
        responses={"default": {"description": "A refusal; its `error` says why"}},
        telemetry={
            "tracer_provider": tracer_provider,
            "tracing": tracer_provider is not None,
            "operation_spans": False,
            "metrics": False,
            "logs": False,  # They would quote rejected bodies.
        },
        exception_handlers={
            RequestFailedError: _refuse,
            RequestValidationError: _refuse_body,
            DatabaseDownError: _unavailable,
            ReviewError: _unavailable,
            HTTPException: _no_route,
        },
    )
    app.state.service = service
    app.get("/health", tags=["Probes"])(health)
    app.get("/ready", tags=["Probes"])(ready)
    for routes in (keys, catalog, tenants, upkeep):
        app.include_router(routes.router)
    app.openapi()["components"]["schemas"] |= catalog.SCHEMAS
    return app


async def health() -> dict[str, str]:
    """The process runs. A restart would not mend a database, so this asks none."""
    return {"status": "healthy"}


async def ready(service: Parts, response: Response) -> dict[str, str]:
    """200 while the database answers and the cluster has been read; otherwise 503."""
    if not service.synced.is_set():
        status = "reading the cluster"
    elif not await service.database.healthy():
        status = "the database is unavailable"
    else:
        return {"status": "ready"}
    response.status_code = 503
    return {"status": status}


async def _refuse(request: Request, failure: RequestFailedError) -> Response:
    family = Family(request.scope["route"].tags[0])
    headers = {"www-authenticate": "Bearer"} if failure.status == 401 else None
    return JSONResponse(failure.body(family), failure.status, headers)


async def _refuse_body(request: Request, error: RequestValidationError) -> Response:
    return await _refuse(request, RequestFailedError(400, explain(error.errors())))


async def _unavailable(request: Request, error: Exception) -> Response:
    log.warning("cannot answer", route=request.scope["route"].path, cause=str(error))
    what = "database" if isinstance(error, DatabaseDownError) else "Kubernetes API"
    return await _refuse(request, RequestFailedError(503, f"the {what} is unavailable; try again"))


async def _no_route(request: Request, error: HTTPException) -> Response:
    if error.status_code == 400:  # FastAPI could not even decode the body.
        return await _refuse(request, RequestFailedError(400, "the body must be a JSON object"))
    return NOT_FOUND
