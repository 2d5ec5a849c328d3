"""The inspector's router: the page at /, its files under /web, and its data under /inspector."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import PurePosixPath

from fastapi import APIRouter, FastAPI, Response

from tokenglass.inspector import heat_maps, playground, rerunning, runs, saved, steps, tokens, why
from tokenglass.inspector.assets import KINDS, POLICY, assets
from tokenglass.inspector.state import InspectorState
from tokenglass.server.errors import ApiError

OWN = "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-ancestors 'none'"
HEADERS = {"Content-Security-Policy": f"{POLICY}; {OWN}", "Cache-Control": "no-cache", "Referrer-Policy": "same-origin"}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await asyncio.to_thread(app.state.inspector.steppers.clear)  # which stores the unfinished answers


router = APIRouter(include_in_schema=False, lifespan=_lifespan)
for group in (runs, steps, heat_maps, why, playground, rerunning, tokens, saved):
    router.include_router(group.router)


@router.get("/")
async def page() -> Response:
    return await asset("index.html")


@router.get("/web/{name:path}")
async def asset(name: str) -> Response:
    if name not in assets():
        raise ApiError(404, "The inspector has no such file. Open the page at /.")
    return Response(assets()[name], media_type=KINDS[PurePosixPath(name).suffix], headers=HEADERS)


def with_inspector(app: FastAPI) -> FastAPI:
    service = app.state.service
    app.state.inspector = InspectorState(service.catalog, service.store, record=service.options.record)
    app.include_router(router)
    return app
