"""The threads that run programs. They spin while tokens flow and sleep otherwise."""

import ctypes
import os
import sys
import threading
import weakref
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.forking import fork_safe_lock
from tokenglass.kernels import layout
from tokenglass.kernels.library import call
from tokenglass.kernels.memory import allocate


def _yield_function() -> int:
    function = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@dataclass
class _Worker:
    shared: NDArray[np.int64]
    scratch: NDArray[np.uint8]
    wake: threading.Event = field(default_factory=threading.Event)
    dismissed: bool = False

    def serve(self) -> None:
        while self.wake.wait():
            self.wake.clear()
            if self.dismissed:
                return
            call("work", self.shared.ctypes.data, self.scratch.ctypes.data, 0)


def _dismiss(workers: list[_Worker], process: int) -> None:
    for worker in workers if process == os.getpid() else ():
        worker.dismissed = True
        worker.wake.set()


class ThreadPool:
    """The calling thread and `threads - 1` others, each with `scratch` bytes of its own."""

    def __init__(self, threads: int, scratch: int) -> None:
        self.threads, self.scratch, self._lock = threads, allocate(scratch), fork_safe_lock()
        self._start()

    def _start(self) -> None:
        self._shared, self._process = allocate(8 * layout.POOL).view(np.int64), os.getpid()
        self._shared[layout.YIELD] = _yield_function()
        self._workers = [_Worker(self._shared, allocate(len(self.scratch))) for _ in range(self.threads - 1)]
        weakref.finalize(self, _dismiss, self._workers, self._process)
        for worker in self._workers:
            threading.Thread(target=worker.serve, name="tokenglass-kernels", daemon=True).start()

    def run(self, operations: NDArray[np.int64]) -> None:
        if operations.dtype != np.int64 or operations.shape[1:] != (layout.OPERATION,):
            raise ValueError(f"{operations.dtype}{operations.shape} is not a table of operations")
        with self._lock:
            if self._process != os.getpid():  # a forked child has no workers, and its counts may be mid-pass
                self._start()
            operations, shared = np.ascontiguousarray(operations), self._shared
            shared[layout.PROGRAM], shared[layout.LENGTH] = operations.ctypes.data, len(operations)
            shared[layout.NEXT_STAGE], shared[layout.RUNNING] = 0, 1
            try:
                for worker in self._workers:
                    worker.wake.set()
                call("work", shared.ctypes.data, self.scratch.ctypes.data, 1)
            finally:
                shared[layout.RUNNING] = 0  # Ctrl-C just before the call must not leave workers spinning
