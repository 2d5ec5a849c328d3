"""An answer while it is being written."""

import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

from tokenglass.api.protocol import AnswerStream, Interrupted, RunFailed, SchemaFailed
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.engine.generation import Generation
from tokenglass.engine.loop import Engine
from tokenglass.runs.record import Run


class Stream(AnswerStream):
    """An answer being written: iterate for its text, or read `run`. Open streams share forward passes."""

    def __init__(self, run_id: str, engine: Engine, generation: Generation, record: Callable[[], Run]) -> None:
        self.id = run_id
        self._engine, self._generation, self._record = engine, generation, record
        self._given = 0
        self._run: Run | None = None
        self._recording = threading.Lock()
        engine.submit(generation)
        weakref.finalize(self, setattr, generation, "abandoned", True)

    def __next__(self) -> str:
        pieces = self._generation.pieces
        with self._cancelled_by_interrupt():
            self._engine.advance(self._generation, lambda: len(pieces) > self._given)
        if len(pieces) == self._given:
            self._succeeded()
            raise StopIteration
        self._given += 1
        return pieces[self._given - 1]

    @property
    def run(self) -> Run:
        with self._cancelled_by_interrupt():
            self._engine.advance(self._generation)
        return self._succeeded()

    def cancel(self) -> Run:
        """Stop now, and return the record so far. An answer that has already ended stays as it is."""
        self._engine.cancel(self._generation)
        return self._finished()

    def watch(self, wake: Callable[[], object]) -> Generation:
        """Return the generation, for a caller that must not wait while a `Driver` runs the passes.

        `wake` is called from the thread that ran a pass, whenever the generation has moved on or stopped, and must
        return at once. The generation's `steps` and `pieces` grow by appending and are whole once `stop_reason` is
        set. Set its `abandoned` to stop it, and call `cancel` for the record.
        """
        self._generation.wake = wake
        return self._generation

    def _finished(self) -> Run:
        with interrupts_deferred(once=True), self._recording:  # `on_run` may wait for a store
            if self._run is None:
                self._run = self._record()
            return self._run

    def _succeeded(self) -> Run:
        if (run := self._finished()).stop_reason == "error":
            raise SchemaFailed(run) if run.schema_failed else RunFailed(run)
        return run

    @contextmanager
    def _cancelled_by_interrupt(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise Interrupted(self.cancel()) from None


class RemoteStream(AnswerStream):
    """Like `Stream`. The request goes out when the stream is first read, from the thread that reads it."""

    def __init__(self, run_id: str, pieces: Generator[str, None, None], record: Callable[[], Run]) -> None:
        self.id = run_id
        self._pieces, self._record = pieces, record
        self._run: Run | None = None
        self._refusal: Exception | None = None
        self._reading = threading.RLock()

    def __next__(self) -> str:
        with self._reading:
            try:
                piece = next(self._pieces, None)
            except KeyboardInterrupt:
                raise Interrupted(self.cancel()) from None
            except Exception as error:
                self._refusal = error
                raise
        if piece is not None:
            return piece
        if (run := self.cancel()).stop_reason == "error":
            raise RunFailed(run)
        raise StopIteration

    def cancel(self) -> Run:
        """Hang up, and return the record so far. A request that the endpoint refused has none, and raises again."""
        with self._reading:
            if self._refusal:
                raise self._refusal
            self._pieces.close()
            self._run = self._run or self._record()
            return self._run

    def __exit__(self, *_: object) -> None:
        if not self._refusal:
            self.cancel()
