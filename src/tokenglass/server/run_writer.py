"""Storing a server's runs, and knowing which are on disk, so that a response can name those that are not."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue

from tokenglass.runs.record import Run
from tokenglass.runs.spans import SpanExporter

PATIENCE = 5  # seconds that a response waits for the store
KeepRuns = Callable[[Sequence[Run]], Sequence[bool]]  # stores runs, and says of each whether it did

_OFF = "This server was started with --no-record."
_FAILED = "The store could not be written, and the server's log says why."
_LATE = "The store is busy. The server goes on trying, so the id may open later."


@dataclass(frozen=True)
class RunWrite:
    run_id: str
    fault: Future[str | None]  # None once the run is on disk


def not_recorded(writes: Iterable[RunWrite]) -> dict[str, str]:
    """Return the ids of the runs that are not on disk now, each with a notice that says why."""
    faults = ((write.run_id, write.fault.result() if write.fault.done() else _LATE) for write in writes)
    return {run_id: f"Run {run_id} was not recorded. {fault}" for run_id, fault in faults if fault}


async def written(writes: Iterable[RunWrite], *, however_long: bool = False) -> None:
    """Wait until the store has taken or refused these runs, for PATIENCE at most unless `however_long`."""
    if pending := [asyncio.wrap_future(write.fault) for write in writes if not write.fault.done()]:
        await asyncio.wait(pending, timeout=None if however_long else PATIENCE)


class RunWriter:
    """Stores runs from one thread. Those that arrive during a write share the next, so a slow disk keeps up."""

    def __init__(
        self, keep: KeepRuns | None, on_failure: Callable[[], object], spans: SpanExporter | None = None
    ) -> None:
        self._keep, self._on_failure, self._spans = keep, on_failure, spans
        self._waiting = SimpleQueue[tuple[Run, RunWrite]]()
        self._thread = ThreadPoolExecutor(1, "tokenglass-store")

    def submit(self, run: Run, parent_span: str | None = None) -> RunWrite:
        """Start to store a run, and to export its span, from any thread."""
        if self._spans:
            self._spans.export(run, parent_span)
        write = RunWrite(run.id, Future())
        write.fault.set_running_or_notify_cancel()  # so that nobody who stops waiting can cancel it
        if self._keep:
            self._waiting.put((run, write))
            self._thread.submit(self._write_waiting, self._keep)
        else:
            write.fault.set_result(_OFF)
        return write

    async def close(self) -> None:
        """Wait until all that was submitted is stored and exported."""
        await asyncio.wrap_future(self._thread.submit(self._spans.close if self._spans else lambda: None))

    def _write_waiting(self, keep: KeepRuns) -> None:
        if batch := [self._waiting.get() for _ in range(self._waiting.qsize())]:
            for (_, write), kept in zip(batch, keep([run for run, _ in batch]), strict=True):
                if not kept:
                    self._on_failure()
                write.fault.set_result(None if kept else _FAILED)
