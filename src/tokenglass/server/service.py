"""What the routes share: the model, store and queue, and threads for slow work."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Request

from tokenglass.api.background import driving
from tokenglass.api.model import Model
from tokenglass.runs.store import Store
from tokenglass.runs.store.batch_writer import keep_together
from tokenglass.server.errors import ApiError
from tokenglass.server.metrics import Metrics
from tokenglass.server.options import Options
from tokenglass.server.run_writer import KeepRuns, RunWriter

LARGE_BODY = 256 << 10
MOST_SMALL_BODIES = 40  # being prepared at a time


def shutting_down() -> ApiError:
    return ApiError(503, "The server is shutting down. Send the request again once it is back.", "shutting_down")


class Service:
    """The server's state. Only the event loop's thread changes its counts."""

    def __init__(self, model: Model | None, store: Store, options: Options, keep: KeepRuns | None = None) -> None:
        self.model, self.store, self.options = model, store, options
        self.name = options.name or (model.identity.name if model else "")
        self.metrics = Metrics(self.name, model)
        self.queued = 0
        self.draining = False
        self.interruptions: set[Callable[[], object]] = set()  # each ends one request early
        keep = keep or partial(keep_together, store)
        self.writer = RunWriter(keep if options.record else None, self.metrics.unrecorded.inc)
        self.threads = ThreadPoolExecutor(options.max_queue, "tokenglass-request")  # no request waits for one
        # Tokenizing takes a hundred times a text's size.
        self._large, self._small = threading.Semaphore(1), threading.Semaphore(MOST_SMALL_BODIES)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Drive the engine during the block, then wait until every run is stored."""
        with driving(self.model) if self.model else nullcontext():
            try:
                yield
            finally:
                await self.writer.flush()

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

    def turn_for(self, size: int) -> threading.Semaphore:
        """Return what a thread holds while it prepares a body of `size` bytes."""
        return self._large if size > LARGE_BODY else self._small

    def interrupt(self) -> None:
        for interruption in list(self.interruptions):
            interruption()


def from_app_state(name: str) -> Any:
    """Make a dependency that gives a route `app.state.<name>`."""

    async def read(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(read)


ServiceOf = Annotated[Service, from_app_state("service")]
