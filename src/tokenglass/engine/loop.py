"""The loop: choose rows, compute them, hand out their logits. Every request goes through it, alone or among many."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tokenglass.engine.cache import PageCache
from tokenglass.engine.interrupts import interrupts_deferred
from tokenglass.engine.scheduler import schedule
from tokenglass.engine.task import Task
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.network import Network

MOST_ACTIVE = 32  # further tasks wait, and hold no pages
LOGIT_ROWS = 48


class Engine:
    """It has no thread of its own: whoever waits for a task drives all of them."""

    def __init__(self, network: Network, idle_bytes: int) -> None:
        self.network, self.cache = network, PageCache(network.page_shape, idle_bytes)
        self.tasks: list[Task] = []
        self._lock = threading.Lock()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """The network and the cache belong to this thread meanwhile."""
        with self._lock, interrupts_deferred(), ieee_arithmetic():
            yield

    def submit(self, task: Task) -> None:
        with self.exclusive():
            self.tasks.append(task)
            self._sweep()

    def cancel(self, task: Task) -> None:
        task.abandoned = True
        with self.exclusive():
            self._sweep()

    def advance(self, task: Task, enough: Callable[[], bool] = lambda: False) -> None:
        """Run passes until the task has stopped, or `enough()`."""
        while not (task.stop_reason or enough()):
            with self.exclusive():
                self._sweep()
                if not (task.stop_reason or enough()):  # another thread may have done the work meanwhile
                    self._step()
                    self._sweep()

    def _step(self) -> None:
        active = self.tasks[:MOST_ACTIVE]
        for task in active:
            self._reuse_prefix(task)
        stops = schedule([task.progress for task in active], self.network.capacity, LOGIT_ROWS)
        chosen = [(task, feed) for task, stop in zip(active, stops, strict=True) if (feed := self._feed(task, stop))]
        if not chosen:
            return
        try:
            logits = iter(self.network.forward([feed for _, feed in chosen]))
            for task, feed in chosen:
                rows = [(position, next(logits)) for position in range(feed.stop - feed.wanted, feed.stop)]
                task.progress.computed = feed.stop
                for position, row in rows:
                    if not task.accept(position, row) or task.stop_reason:
                        task.progress.computed = position + 1  # the later rows followed a wrong guess
                        break
                self.cache.share(task.lease, task.progress.ids, task.progress.computed)
        except BaseException as error:
            for task, _ in chosen:
                if not task.stop_reason:
                    task.stop("error", f"The pass failed: {error!r}")
            self._sweep()
            raise

    def _reuse_prefix(self, task: Task) -> None:
        progress = task.progress
        if progress.computed == len(task.lease.pages) * self.cache.shape.slots:
            reached = self.cache.reuse(task.lease, progress.ids, progress.wanted_from)
            task.cached += reached - progress.computed
            progress.computed = reached

    def _feed(self, task: Task, stop: int) -> Feed | None:
        progress = task.progress
        if stop == progress.computed:
            return None
        try:
            self.cache.grow(task.lease, stop)
        except MemoryError:
            task.stop("error", f"Memory ran out at position {stop:,}. Use a shorter text, or free some memory.")
            return None
        return Feed(progress.ids, progress.computed, stop, progress.wanted(stop), task.lease.pages)

    def _sweep(self) -> None:
        for task in self.tasks:
            if task.abandoned and not task.stop_reason:
                task.stop("cancelled")
            if task.stop_reason:
                self.cache.release(task.lease, spoiled=task.stop_reason == "error")
        self.tasks = [task for task in self.tasks if not task.stop_reason]
