"""The application: its routes, guard and log."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from fastapi import APIRouter, FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tokenglass import __version__
from tokenglass.api.model import Model
from tokenglass.runs.store import Store
from tokenglass.server.catalog import Catalog, catalog_of
from tokenglass.server.dialects.table import DIALECTS, Wording, no_route
from tokenglass.server.errors import handle_errors
from tokenglass.server.guard import Guard
from tokenglass.server.log import RequestLog
from tokenglass.server.openapi import describe
from tokenglass.server.options import Options
from tokenglass.server.run_writer import KeepRuns
from tokenglass.server.served_model import ServedModels
from tokenglass.server.service import DefaultsFor, Service, ServiceOf, shutting_down

status = APIRouter(tags=["operation"])


@status.get("/health")
async def health(service: ServiceOf) -> dict[str, str]:
    """200 while the server takes requests. It needs no key."""
    if service.draining:
        raise shutting_down()
    return {"status": "ok"}


@status.get("/metrics", response_class=PlainTextResponse)
def metrics(service: ServiceOf) -> Response:
    """Counts and times in Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def create_app(
    model: Model | Catalog | None,
    options: Options | None = None,
    *,
    store: Store | None = None,
    routers: Sequence[APIRouter] = (),
    keep: KeepRuns | None = None,
    defaults_for: DefaultsFor | None = None,
) -> FastAPI:
    """Build the application. Without a model, the APIs are left to `routers`.

    `keep` writes to a distant store, and `defaults_for` takes the place of the options' defaults.
    """
    options = options or Options()
    catalog = catalog_of(model, options.name) if isinstance(model, Model) else model or Catalog()
    served = ServedModels(service := Service(catalog, store or Store(), options, keep, defaults_for))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with served.driven():
            try:
                yield
            finally:
                await service.writer.close()

    app = FastAPIOffline(
        title="tokenglass",
        version=__version__,
        summary="OpenAI's, Anthropic's and Ollama's APIs on local models. Each answer is a run that can be replayed.",
        redoc_url=None,
        static_url="/docs/files",
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
    )
    app.state.service, app.state.served = service, served
    if model:
        routers = (*routers, *(router for dialect in DIALECTS for router in dialect.routers))
    for router in (*routers, status):
        app.include_router(router)
    handle_errors(app, partial(no_route, bool(routers)))
    describe(app, needs_key=options.api_key is not None)
    app.add_middleware(Guard, options)
    if origins := [origin.lower() for origin in options.allowed_origins]:  # outside the guard: a preflight has no key
        anything = ["*"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=anything,
            allow_headers=anything,
            expose_headers=anything,
        )
    app.add_middleware(RequestLog, service.metrics)
    app.add_middleware(Wording)
    return app
