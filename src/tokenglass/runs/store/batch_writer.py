"""Writing many runs. Each write to the store waits for the disk, which takes longer than a short answer does."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tokenglass.base.notices import announce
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


def keep_together(store: Store, runs: Sequence[Run]) -> list[bool]:
    """Store runs, or announce why not, and return whether each was stored.

    All but the last share a transaction. That one goes through `keep`, which applies the cap.
    """
    if together := runs[:-1]:
        try:
            with database.connected(store.path, create=True) as db, database.transaction(db, write=True):
                for run in together:
                    rows.insert(db, run)
        except database.StoreError as error:  # trying each alone would wait for a busy store again and again
            for _ in runs:
                announce(f"The run was not recorded. {error}")
            return [False] * len(runs)
        except Exception:  # one run's fault is no other's
            together = ()
    return [True] * len(together) + [store.keep(run) for run in runs[len(together) :]]
