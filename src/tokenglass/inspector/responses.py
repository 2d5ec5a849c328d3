"""What the inspector's routes share: the desk, and two ways to answer."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict

from tokenglass.base.errors import TokenglassError
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspector.state import InspectorState
from tokenglass.server.errors import ApiError, api_error_for
from tokenglass.server.log import announcing, log_failure
from tokenglass.server.service import Service, ServiceOf

PREFIX = "/inspector"  # on each router, since the log knows a route by its own path alone
PRIVATE = {"Cache-Control": "no-store"}  # prompts stay out of the browser's cache on disk


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


async def _state(request: Request, service: ServiceOf) -> InspectorState:
    if not hasattr(state := request.app.state, "inspector"):
        state.inspector = InspectorState(service.model, service.store, record=service.options.record)
    inspector: InspectorState = state.inspector
    return inspector


StateOf = Annotated[InspectorState, Depends(_state)]


def answer(data: Any) -> Response:
    """Encoded here, in the route's own thread: FastAPI would do it on the event loop, and far more slowly."""
    return Response(msgspec.json.encode(data), media_type="application/json", headers=PRIVATE)


class _Abandoned(Exception):
    """Nobody is listening any more."""


def reported(service: Service, work: Callable[[Progress], Any]) -> Response:
    """Slow work, as lines of JSON: any number of `progress`, then `result` or `error`.

    Once the page has gone, the work's next report of progress raises, and so ends it.
    """

    async def lines() -> AsyncIterator[bytes]:
        loop, queue, gone = asyncio.get_running_loop(), asyncio.Queue[bytes | None](), threading.Event()

        def send(line: dict[str, Any] | None) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(queue.put_nowait, msgspec.json.encode(line) + b"\n" if line else None)

        def progress(done: int, total: int, what: str) -> None:
            if gone.is_set():
                raise _Abandoned
            send({"progress": {"done": done, "total": total, "what": what}})

        def run() -> None:
            try:
                with announcing(False):
                    send({"result": work(progress)})
            except _Abandoned:
                pass
            except Exception as error:
                if not isinstance(error, TokenglassError):
                    log_failure(error)
                send(api_error_for(error).to_data())
            finally:
                send(None)

        service.interruptions.add(gone.set)
        try:
            with service.admitted():
                threading.Thread(target=run, name="tokenglass-inspector", daemon=True).start()
                while line := await queue.get():
                    yield line
        except ApiError as api_error:
            yield msgspec.json.encode(api_error.to_data()) + b"\n"
        finally:
            service.interruptions.discard(gone.set)
            gone.set()

    return StreamingResponse(lines(), media_type="application/x-ndjson", headers=PRIVATE)
