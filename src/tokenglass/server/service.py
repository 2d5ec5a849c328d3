"""What the routes share: the models, store and queue, and threads for slow work."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Request

from tokenglass.base.errors import InputError
from tokenglass.runs import record
from tokenglass.runs.lookup import RESPONSE_ID
from tokenglass.runs.record import Run
from tokenglass.runs.spans import SpanExporter
from tokenglass.runs.store import Store
from tokenglass.runs.store.batch_writer import keep_together
from tokenglass.server.catalog import Catalog
from tokenglass.server.errors import ApiError
from tokenglass.server.metrics import Metrics
from tokenglass.server.options import Options
from tokenglass.server.run_writer import KeepRuns, RunWriter

DefaultsFor = Callable[[record.Request], Mapping[str, Any]]  # gives the settings for a request that lacks them
LARGE_BODY = 256 << 10
MOST_SMALL_BODIES = 40  # being prepared at a time


def shutting_down() -> ApiError:
    return ApiError(503, "The server is shutting down. Send the request again once it is back.", "shutting_down")


class Service:
    """The server's state. Only the event loop's thread changes its counts."""

    def __init__(
        self,
        catalog: Catalog,
        store: Store,
        options: Options,
        keep: KeepRuns | None = None,
        defaults_for: DefaultsFor | None = None,
    ) -> None:
        self.catalog, self.store, self.options, self.since = catalog, store, options, int(time.time())
        self.defaults_for: DefaultsFor = defaults_for or (lambda request: options.defaults)
        self.metrics = Metrics()
        self.queued = 0
        self.draining = False
        self.interruptions: set[Callable[[], object]] = set()  # each ends one request early
        keep = keep or partial(keep_together, store)
        spans = SpanExporter(options.otel_content) if options.otel or options.otel_content else None
        self.writer = RunWriter(keep if options.record else None, self.metrics.unrecorded.inc, spans)
        self.threads = ThreadPoolExecutor(options.max_queue, "tokenglass-request")  # no request waits for one
        # Tokenizing takes a hundred times a text's size.
        self._large, self._small = threading.Semaphore(1), threading.Semaphore(MOST_SMALL_BODIES)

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

    def stored_run(self, name: str) -> Run:
        """Find a run by the whole id that a response gave it. A request cannot ask for `last`, or guess by a prefix."""
        if found := RESPONSE_ID.fullmatch(name):
            with suppress(InputError):
                return self.store.get(found[1])
        cause = "It may have been deleted" if self.options.record else "This server was started with --no-record"
        raise InputError(f"No response is stored under {name!r:.80}. {cause}. Send the earlier messages instead.")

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
