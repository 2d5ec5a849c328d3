"""A run that takes one step at a time, when it is told to."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tokenglass.api.model import Model, Recording
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.stream import Stream
from tokenglass.base.errors import TokenglassError
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.engine.sequence import OnProgress
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.network import Logits
from tokenglass.runs.record import Run


class PausedRun:
    """A run whose generation is fed by hand from a sequence, so the engine neither drafts nor waits."""

    def __init__(self, model: Model, prepared: PreparedRequest) -> None:
        self._model, self._recording = model, Recording(model, prepared)
        self._sequence = model.sequence(prepared.prompt.ids, prepared.edits)
        self.generation = self._recording.generation
        self._logits: Logits | None = None
        self._stream: Stream | None = None
        self._paused_at = time.perf_counter()

    def next_logits(self, progress: OnProgress | None = None) -> Logits | None:
        """Return the logits of the coming step, or None if the run has ended."""
        g, length = self.generation, len(self._sequence.ids)

        def keep(position: int, logits: Logits) -> None:
            self._logits = logits.copy()

        if self._logits is None and not g.stop_reason:
            with self._timed():
                try:
                    task = self._sequence.read(length - 1, length, keep, progress)
                except TokenglassError as error:
                    g.stop("error", f"Step {len(g.steps)} failed. {error}")
                else:
                    if not g.steps:
                        g.cached, g.match_ended = task.cached, task.match_ended
        return None if g.stop_reason else self._logits

    def take(self, forced: int | None = None) -> None:
        """Take the coming step, with the token that is drawn or the one that is `forced`."""
        if (logits := self.next_logits()) is None:
            return
        g, length = self.generation, len(self._sequence.ids)
        if forced is not None:
            g.forced[len(g.steps)] = forced
        with self._timed(), interrupts_deferred(), ieee_arithmetic():
            g.accept(length - 1, logits)
            self._logits = None
            self._sequence.extend(g.progress.ids[length:])

    def resume(self) -> Stream:
        """Hand the rest of the run to the engine."""
        if self._stream is None:
            g = self.generation
            with self._timed():
                g.progress.wanted_from = len(g.progress.ids) - 1
            self._stream = Stream(self._recording.id, self._model.engine, g, self._recording.record)
        return self._stream

    def cancel(self) -> Run:
        """End the run where it stands, and return it."""
        if self._stream is None and not self.generation.stop_reason:
            with self._timed():
                self.generation.stop("cancelled")
        return self.resume().cancel()

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Time the block, leaving the wait before it out of the run's timing."""
        g, waited = self.generation, time.perf_counter() - self._paused_at
        g.began, g.opened, g.ended = g.began + waited, g.opened + waited, g.ended + waited
        try:
            yield
        finally:
            self._paused_at = time.perf_counter()
