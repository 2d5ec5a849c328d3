"""A sequence whose keys and values are kept, so that any position is computed again by a pass of one row."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tokenglass.base.errors import InputError
from tokenglass.engine.cache import BlockTable
from tokenglass.engine.loop import Engine
from tokenglass.engine.scheduler import ROWS_BESIDE_WRITERS
from tokenglass.engine.sequence import Tape
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.machine import available_memory
from tokenglass.models.network import Logits

ROWS_BESIDE_TASKS = 16  # its passes take turns with the engine's, so each delays every stream by its own length


class Probe:
    """Threads may share it. `ids` may grow."""

    def __init__(self, engine: Engine, ids: Sequence[int]) -> None:
        self.ids, self._engine, self._tape, self._lock = list(ids), engine, Tape(engine), threading.Lock()

    def reach(self, position: int, progress: Callable[[int, int], object] = lambda done, total: None) -> None:
        """Compute what comes before a position. If `progress` raises, the work done so far is kept."""
        tape, shape = self._tape, self._engine.network.page_shape
        if (size := (position - len(tape.ids)) // shape.slots * shape.bytes) > available_memory() // 2:
            raise InputError(
                f"Looking at position {position:,} takes {size / 1e9:.1f} GB more for the cache. Free some memory."
            )
        with self._lock:
            if not tape.ids:
                self._copy_cached(position)
        while len(tape.ids) < position:
            progress(len(tape.ids), position)
            with self._lock:
                rows = ROWS_BESIDE_TASKS if self._engine.tasks else ROWS_BESIDE_WRITERS
                tape.skim(self.ids[len(tape.ids) : min(position, len(tape.ids) + rows)])

    def _copy_cached(self, position: int) -> None:
        """Copies, since holding the engine's own pages would count against its clients' memory."""
        engine, blocks = self._engine, BlockTable()
        with engine.exclusive():
            engine.cache.reuse(blocks, self.ids, position)
        try:
            self._tape.feed(self.ids[: len(blocks.pages) * engine.cache.shape.slots], 0)
            for own, cached in zip(self._tape.pages, blocks.pages, strict=True):
                own.copy_from(cached)
        finally:
            with engine.exclusive():
                engine.cache.release(blocks)

    @contextmanager
    def passing(self, start: int, stop: int) -> Iterator[Feed]:
        """The network is the caller's meanwhile, to compute this feed. Rows computed again write the same bits."""
        self.reach(start)
        with self._lock, self._engine.exclusive():
            self._tape.feed(self.ids[len(self._tape.ids) : stop], 0)
            yield Feed(self.ids, start, stop, stop - start, self._tape.pages)

    def logits(self, position: int) -> Logits:
        """Those that follow ids[position]."""
        with self.passing(position, position + 1) as feed:
            row: Logits = self._engine.network.forward([feed])[0].copy()
        return row
