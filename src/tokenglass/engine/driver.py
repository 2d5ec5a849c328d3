"""A thread that runs an engine's passes, for callers that watch their tasks and cannot wait on them."""

import threading
from typing import Self

from tokenglass.base.notices import log
from tokenglass.engine.loop import Engine


class Driver:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._closing = engine, False
        self._thread = threading.Thread(target=self._drive, name="tokenglass-engine", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._engine.has_work.set()
        self._thread.join()

    def _drive(self) -> None:
        while not self._closing:
            self._engine.has_work.wait()
            self._engine.has_work.clear()
            while self._engine.tasks and not self._closing:
                try:
                    self._engine.turn()
                except Exception:  # the tasks of that pass have been failed, and the rest must go on
                    log.exception("A pass failed.")
