"""What the routes share: the model, store and queue, and threads for slow work."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from tokenglass.api.background import driving
from tokenglass.api.model import Model
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.server.errors import ApiError
from tokenglass.server.log import announcing
from tokenglass.server.metrics import Metrics
from tokenglass.server.options import Options

LARGE_BODY = 256 << 10
Result = TypeVar("Result")


def shutting_down() -> ApiError:
    return ApiError(503, "The server is shutting down. Send the request again once it is back.", "shutting_down")


class Service:
    """The server's state. Only the event loop's thread changes its counts."""

    def __init__(self, model: Model | None, store: Store, options: Options) -> None:
        self.model, self.store, self.options = model, store, options
        self.name = options.name or (model.identity.name if model else "")
        self.metrics = Metrics(self.name, model)
        self.queued = 0
        self.draining = False
        self.interruptions: set[Callable[[], object]] = set()  # each ends one request early
        self._recorder = ThreadPoolExecutor(1, "tokenglass-store")  # SQLite takes one writer at a time
        self._large = ThreadPoolExecutor(1, "tokenglass-large")  # tokenizing takes a hundred times a text's size

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Drive the engine during the block, then wait until every run is stored."""
        with driving(self.model) if self.model else nullcontext():
            try:
                yield
            finally:
                await asyncio.wrap_future(self._recorder.submit(lambda: None))

    @contextmanager
    def admitted(self, places: int = 1, holding: int = 0) -> Iterator[None]:
        """Take places in the queue, besides those the caller is `holding`. Alone, a request may take any number."""
        if self.draining and not holding:
            raise shutting_down()
        if self.queued > holding and self.queued + places > self.options.max_queue:
            message = (
                f"The queue holds {self.options.max_queue:,} answers and is full. Try again, or raise --max-queue."
            )
            raise ApiError(429, message, "queue_full", headers={"Retry-After": "1"})
        self.queued += places
        try:
            yield
        finally:
            self.queued -= places

    async def prepared(self, work: Callable[[bytes], Result], body: bytes) -> Result:
        """Run `work(body)` in a thread. Large bodies take turns, and keep no small one waiting."""
        work = announcing(False)(work)
        if len(body) > LARGE_BODY:
            return await asyncio.wrap_future(self._large.submit(work, body))
        return await run_in_threadpool(work, body)

    async def keep(self, run: Run) -> bool:
        """Record a run, and return whether it was stored."""
        if not self.options.record:
            return False
        if not (kept := await asyncio.shield(asyncio.wrap_future(self._recorder.submit(self.store.keep, run)))):
            self.metrics.unrecorded.inc()
        return kept

    def interrupt(self) -> None:
        for interruption in list(self.interruptions):
            interruption()


def from_app_state(name: str) -> Any:
    """Make a dependency that gives a route `app.state.<name>`."""

    async def read(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(read)


ServiceOf = Annotated[Service, from_app_state("service")]
