"""What the inspector's routes share: the state, and two ways to respond."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from inspect import Signature, signature
from typing import Annotated, Any

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict

from tokenglass.base.errors import TokenglassError
from tokenglass.base.notices import announcing
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspector.models import holding
from tokenglass.inspector.state import InspectorState
from tokenglass.server.errors import ApiError, ClientLeft, api_error_for
from tokenglass.server.log import log_failure
from tokenglass.server.service import Service, ServiceOf, from_app_state

PREFIX = "/inspector"  # on each router, since the log knows a route by its own path alone
PRIVATE = {"Cache-Control": "no-store"}  # prompts stay out of the browser's cache on disk


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


StateOf = Annotated[InspectorState, from_app_state("inspector")]


def answer(data: Any) -> Response:
    """Encode JSON in the route's thread. FastAPI would do it on the event loop, and far more slowly."""
    return Response(msgspec.json.encode(data), media_type="application/json", headers=PRIVATE)


async def _lines(service: Service, work: Callable[[Progress], Any]) -> AsyncIterator[bytes]:
    loop, queue, gone = asyncio.get_running_loop(), asyncio.Queue[bytes | None](), threading.Event()

    def send(line: dict[str, Any] | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, msgspec.json.encode(line) + b"\n" if line else None)

    def progress(done: int, total: int, what: str) -> None:
        if gone.is_set():
            raise ClientLeft
        send({"progress": {"done": done, "total": total, "what": what}})

    def run() -> None:
        try:
            with announcing(False):
                send({"result": work(progress)})
        except ClientLeft:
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


def with_progress(route: Callable[..., Any]) -> Callable[..., Any]:
    """Run a slow route in a thread, and stream lines of JSON: any number of `progress`, then `result` or `error`.

    The route's first parameter is its `Progress`, which raises once the page has gone, and so ends the work. Its second
    is the `HeldModels` through which it gets any model.
    """

    async def respond(service: ServiceOf, **arguments: Any) -> Response:
        def work(progress: Progress) -> Any:
            with holding(arguments["state"], lambda: progress(0, 0, "Waiting for room in memory")) as models:
                return route(progress, models, **arguments)

        return StreamingResponse(_lines(service, work), media_type="application/x-ndjson", headers=PRIVATE)

    _, _, *parameters = signature(route).parameters.values()  # FastAPI fills these in
    respond.__signature__ = Signature([signature(respond).parameters["service"], *parameters])  # type: ignore[attr-defined]
    return respond
