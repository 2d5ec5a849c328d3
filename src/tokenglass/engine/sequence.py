"""A list of ids whose keys and values the engine keeps, to be extended, forked, rewound, scored and looked into.

Each operation is an ordinary task, so it shares passes with other requests and keeps to the cache's limit. In between,
a pin keeps its pages in the prefix cache. If the limit takes them, they are recomputed with the same bits.
"""

import weakref
from collections import abc
from copy import copy
from typing import Self

from tokenglass.base.errors import ContextLengthError, InputError, TokenglassError
from tokenglass.engine.block_table import Pin
from tokenglass.engine.loop import Engine
from tokenglass.engine.prefixes import cache_keys
from tokenglass.engine.task import Reader, ReadTask, ScoreTask, Task
from tokenglass.kernels.sites import Activations, SiteEdit
from tokenglass.models.network import Logits
from tokenglass.sampling.sampler import TokenScore
from tokenglass.sampling.stages import Indices

OnProgress = abc.Callable[[int, int], object]  # is given the positions computed and their total; may raise to stop


def check_ids(ids: abc.Iterable[int], width: int, where: str) -> None:
    for token in ids:
        if not 0 <= token < width:
            raise InputError(f"The id {token} in {where} is out of range. This model has ids 0 to {width - 1}.")


class Sequence:
    """Ids that are computed only when a result is asked for. Threads may share one whose ids no longer change."""

    def __init__(
        self, engine: Engine, token_ids: Indices, ids: abc.Iterable[int], edits: abc.Sequence[SiteEdit] = ()
    ) -> None:
        self.ids, self.edits, self._engine, self._token_ids = tuple(ids), tuple(edits), engine, token_ids
        self._pin: Pin | None = None

    @property
    def keys(self) -> abc.Sequence[int]:
        """Its ids, as the cache knows them. Two sequences compute the same as far as these agree."""
        return cache_keys(self.ids, self.edits)

    def extend(self, ids: abc.Iterable[int]) -> Self:
        self.ids += tuple(ids)
        return self

    def rewind(self, length: int) -> Self:
        self.ids = self.ids[:length]
        return self

    def fork(self) -> Self:
        """Return a copy that goes its own way, and shares the pages of what they have in common."""
        return copy(self)

    def run(self, task: Task) -> None:
        """Run a task whose ids begin with these, to its end."""
        _run([(self, task)])

    def read(self, start: int, stop: int, reader: Reader, progress: OnProgress | None = None) -> Task:
        """Hand `reader` the logits that follow each of ids[start:stop]. Returns the finished task."""
        _run([(self, task := ReadTask(self.ids[:stop], start, reader))], progress)
        return task

    def prefill(self, stop: int, progress: OnProgress | None = None) -> None:
        """Compute the first `stop` positions in the background. If `progress` raises, the work so far is kept."""
        task = ReadTask(self.ids[:stop], stop - 1)
        task.progress.background = True
        _run([(self, task)], progress)

    def logits(self, start: int, stop: int) -> list[Logits]:
        """Return the logits that follow each of ids[start:stop]."""
        rows: list[Logits] = []
        self.read(start, stop, lambda _, row: rows.append(row.copy()))
        return rows

    def score(
        self, continuation: abc.Iterable[int], top: int = 0, progress: OnProgress | None = None
    ) -> list[TokenScore]:
        """Score ids as if they followed this sequence, which stays as it is. `top` is the alternatives to list."""
        task = ScoreTask((*self.ids, *continuation), len(self.ids), self._token_ids, top)
        _run([(self, task)], progress)
        return task.scores

    def capture(self, activations: Activations, stop: int) -> None:
        """Fill in a transformer's activations for the positions from `activations.start` to `stop`."""
        task = ReadTask(self.ids[:stop], activations.start)
        task.capture = activations
        self.run(task)


def read_last(sequences: abc.Sequence[Sequence], readers: abc.Iterable[Reader]) -> None:
    """Hand each reader the logits that follow its sequence. They are computed in shared passes."""
    _run([(s, ReadTask(s.ids, len(s.ids) - 1, reader)) for s, reader in zip(sequences, readers, strict=True)])


def read_each(
    sequences: abc.Sequence[Sequence], starts: abc.Iterable[int], readers: abc.Iterable[Reader], progress: OnProgress
) -> None:
    """Hand each reader the logits of its sequence from a start on. They are computed in shared passes."""
    tasks = zip(sequences, starts, readers, strict=True)
    _run([(s, ReadTask(s.ids, start, reader)) for s, start, reader in tasks], progress)


def _run(work: abc.Sequence[tuple[Sequence, Task]], progress: OnProgress | None = None) -> None:
    engine = work[0][0]._engine
    network, older_pins = engine.network, [sequence._pin for sequence, _ in work]
    try:
        for sequence, task in work:
            check_ids(ids := task.progress.ids, network.vocabulary, "the text")
            if len(ids) > network.context:
                raise ContextLengthError(f"The text has {len(ids):,} tokens and the model holds {network.context:,}.")
            if not task.stop_reason and not 0 <= (start := task.progress.wanted_from) < len(ids):
                raise InputError(f"There is no position {start} among {len(ids):,} ids, so no logits follow it.")
            task.edits = sequence.edits
            sequence._pin = task.blocks.pin = Pin(sequence.keys, engine.cache.shape.slots)
            weakref.finalize(sequence._pin, engine.trim).atexit = False
            engine.submit(task)
        for _, task in work:
            while progress and not task.stop_reason:
                progress(task.progress.computed, len(task.progress.ids))
                engine.turn()
            engine.advance(task)
            if task.stop_reason == "error":
                raise TokenglassError(task.stop_detail)
    finally:
        for _, task in work:
            engine.cancel(task)
        older_pins.clear()  # they kept the pages until the new pins took over
