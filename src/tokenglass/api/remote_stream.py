"""An endpoint's answer while it is being written."""

import threading
from collections.abc import Callable, Generator
from typing import Self

from tokenglass.api.stream import Interrupted, RunFailed
from tokenglass.runs.record import Run


class RemoteStream:
    """Like `Stream`. The request goes out when the stream is first read, from the thread that reads it."""

    def __init__(self, run_id: str, pieces: Generator[str, None, None], record: Callable[[], Run]) -> None:
        self.id = run_id
        self._pieces, self._record = pieces, record
        self._run: Run | None = None
        self._refusal: Exception | None = None
        self._reading = threading.RLock()

    def __iter__(self) -> Self:
        return self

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

    @property
    def run(self) -> Run:
        """The record. If the answer is unfinished, this finishes it."""
        for _ in self:
            pass
        return self.cancel()

    def cancel(self) -> Run:
        """Hang up, and return the record so far. A request that the endpoint refused has none, and raises again."""
        with self._reading:
            if self._refusal:
                raise self._refusal
            self._pieces.close()
            self._run = self._run or self._record()
            return self._run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._refusal:
            self.cancel()
