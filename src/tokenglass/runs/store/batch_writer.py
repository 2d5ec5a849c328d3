"""Writing many runs. Each write to the store waits for the disk, which takes longer than a short answer does."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tokenglass.base.errors import TokenglassError
from tokenglass.runs.record import Run
from tokenglass.runs.store import database, rows
from tokenglass.runs.store.store import Store

MOST_HELD, SECONDS = 64, 1.0
T = TypeVar("T")


@contextmanager
def in_batches(write: Callable[[list[T]], object]) -> Iterator[Callable[[T], None]]:
    """Gives `add(item)`. Items that come slowly are written at once, and the rest however the block ends."""
    held: list[T] = []
    written = time.monotonic()

    def flush() -> None:
        nonlocal held, written
        items, held, written = held, [], time.monotonic()
        if items:
            write(items)

    def add(item: T) -> None:
        held.append(item)
        if len(held) >= MOST_HELD or time.monotonic() - written >= SECONDS:
            flush()

    try:
        yield add
    finally:
        flush()


def keep_together(store: Store, runs: Sequence[Run]) -> None:
    """Write runs in one transaction. The last goes through `keep`, which applies the cap and reports faults."""
    try:
        with database.connected(store.path, create=True) as db, database.transaction(db, write=True):
            for run in runs[:-1]:
                rows.insert(db, run)
        left = runs[-1:]
    except TokenglassError:
        left = runs
    for run in left:
        store.keep(run)
