"""The loop: choose rows, compute them, hand out their logits. Every request goes through it, alone or among many."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from tokenglass.base.forking import after_fork, fork_safe_lock
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.engine.admission import admit, make_room, out_of_memory
from tokenglass.engine.cache import UNLIMITED, PageCache
from tokenglass.engine.scheduler import schedule
from tokenglass.engine.task import Task
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.network import Logits, Network

LOGIT_ROWS = 48
MOST_DRAFTING = 2  # with more tasks in a pass, arithmetic is the limit and a draft costs what it would save
FORKED = "The process was forked meanwhile, and this work goes on in the parent. Ask again in the child."


class Drafter(Protocol):
    def improve(self, task: Task, copied: list[int], room: int) -> list[int]:
        """Return up to `room` ids to follow the task's own. `copied` is what the text so far suggests."""


class Engine:
    """Runs tasks. It has no thread: whoever waits for a task drives all of them, unless a `Driver` does."""

    def __init__(
        self, network: Network, idle_bytes: int, limit_bytes: int = UNLIMITED, *, speculate: bool = True
    ) -> None:
        self.network, self.cache = network, PageCache(network.page_shape, network.capacity, idle_bytes, limit_bytes)
        self.speculate = speculate
        self.draft_model: Drafter | None = None
        self.tasks: list[Task] = []  # in order of arrival; replaced, never changed, so any thread may read it
        self.has_work = threading.Event()
        self._lock, self._turnstile, self._listing = threading.Lock(), fork_safe_lock(), fork_safe_lock()
        after_fork(self, Engine._start_afresh)

    def _start_afresh(self) -> None:
        """In a forked child, leave the parent's tasks to it, and drop a cache that a pass may have half written."""
        for task in self.tasks:
            if not task.stop_reason:
                task.stop("error", FORKED)
        if self.tasks or self._lock.locked():
            self.tasks, self.cache = [], self.cache.emptied()
        self._lock, self.has_work = threading.Lock(), threading.Event()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the network and the cache for this thread."""
        with interrupts_deferred():  # before the lock, or Ctrl-C could land between taking it and `try`
            with self._turnstile:  # a waiter holds it, so the thread that ran the last pass cannot jump the queue
                self._lock.acquire()
            try:
                with ieee_arithmetic():
                    yield
            finally:
                self._lock.release()

    def submit(self, task: Task) -> None:
        """Queue a task without waiting for a pass."""
        if not task.stop_reason:
            with interrupts_deferred(), self._listing:
                self.tasks = [*self.tasks, task]
                self.has_work.set()

    def cancel(self, task: Task) -> None:
        task.abandoned = True
        if task in self.tasks:
            with self.exclusive():
                self._sweep()

    def advance(self, task: Task, enough: Callable[[], bool] = lambda: False) -> None:
        """Run passes until the task has stopped, or `enough()`."""
        while not (task.stop_reason or enough()):
            self.turn(lambda: not (task.stop_reason or enough()))  # another thread may do the work meanwhile
        if failure := task.failure:
            task.failure = None
            raise failure

    def turn(self, needed: Callable[[], bool] = lambda: True) -> None:
        """Run one pass."""
        with self.exclusive():
            self._sweep()
            try:
                if needed():
                    self._step()
            finally:
                self._sweep()

    def trim(self) -> None:
        """Free the pages that a pin no longer keeps. It never waits: a pass that is under way will do the same."""
        with interrupts_deferred():
            if self._lock.acquire(blocking=False):
                try:
                    self.cache.trim()
                finally:
                    self._lock.release()

    def _step(self) -> None:
        tasks = self.tasks
        active = admit(tasks, self.cache)
        stops = schedule([task.progress for task in active], self.network.capacity, LOGIT_ROWS)
        grown = [(task, stop) for task, stop in zip(active, stops, strict=True) if self._grow(task, stop, tasks)]
        if not (fed := [(task, self._feed(task, stop)) for task, stop in grown]):
            return
        try:
            logits = iter(self.network.forward([feed for _, feed in fed]))
            for task, feed in fed:
                self._hand_over(task, feed, [next(logits) for _ in range(feed.wanted)])
        except BaseException as error:
            for task, _ in fed:
                if not task.stop_reason:
                    task.stop("error", f"The pass failed: {error!r}")
            raise

    def _grow(self, task: Task, stop: int, tasks: Sequence[Task]) -> bool:
        if not task.running or stop == task.progress.computed or not make_room(task, stop, tasks, self.cache):
            return False
        try:
            self.cache.grow(task.blocks, stop)
        except MemoryError:
            task.stop("error", out_of_memory(stop))
            return False
        return True

    def _feed(self, task: Task, stop: int) -> Feed:
        ids, start, blocks = task.progress.ids, task.progress.computed, task.blocks
        stop = self.cache.plan_snapshots(blocks, start, stop, task.certain)
        wanted = task.progress.wanted(stop)
        return Feed(ids, start, stop, wanted, blocks.pages, task.capture, blocks.state, blocks.pending, task.edits)

    def _hand_over(self, task: Task, feed: Feed, rows: Sequence[Logits]) -> None:
        progress, certain, accepted = task.progress, task.certain, feed.stop
        progress.computed = feed.stop
        try:
            for position, row in enumerate(rows, feed.stop - feed.wanted):
                if not task.accept(position, row) or task.stop_reason:
                    accepted = position + 1  # the later rows followed a rejected draft
                    break
        except Exception as error:  # one task's fault is no other's
            task.failure = error
            task.stop("error", f"The step failed: {error!r}")
        unfilled = feed.start <= progress.wanted_from
        progress.computed = self.cache.settle(task.blocks, task.keys, accepted, certain, unfilled=unfilled)
        if progress.computed < accepted:
            progress.wanted_from = accepted
        if rows and not task.stop_reason:
            if self.speculate and len(progress.ids) == accepted + 1 and len(self.tasks) <= MOST_DRAFTING:
                room = min(task.room, self.cache.most_positions - len(progress.ids))
                copied = task.drafter.draft(progress.ids, room)
                progress.ids += self.draft_model.improve(task, copied, room) if self.draft_model else copied
            task.wake()

    def _sweep(self) -> None:
        stopped = set()
        for task in self.tasks:
            if task.abandoned and not task.stop_reason:
                task.stop("cancelled")
            if task.stop_reason:
                if task.running:
                    self.cache.finish(task.blocks, task.keys, task.progress.computed)
                self.cache.release(task.blocks, spoiled=task.stop_reason == "error")
                task.running, task.leader, task.blocks.pin = False, None, None
                stopped.add(task)
        if stopped:
            with self._listing:
                self.tasks = [task for task in self.tasks if task not in stopped]
            for task in stopped:
                task.wake()
