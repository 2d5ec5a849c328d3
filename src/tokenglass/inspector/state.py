"""The inspector's runs, run views and steppers."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic, TypeVar

from tokenglass.api.model import Model
from tokenglass.api.names import load_language
from tokenglass.api.pool import Slot
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announcing
from tokenglass.inspect.stepper import Stepper
from tokenglass.inspector.run_view import RunView
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.server.catalog import Catalog

MOST_HELD, MOST_STEPPERS, IDLE_SECONDS = 500, 4, 900
ID_LENGTH = 12
T = TypeVar("T")


class Recent(Generic[T]):
    """An LRU cache of large things, which empties itself when it has been idle for a while."""

    def __init__(self, most: int, on_drop: Callable[[T], object] = lambda _: None) -> None:
        self._items, self._most, self._on_drop = dict[str, T](), most, on_drop  # the longest unused first
        self._timer: threading.Timer | None = None
        self._used, self._lock = False, threading.Lock()

    def get(self, key: str, make: Callable[[], T]) -> T:
        with self._lock:
            self._items[key] = item = self._items.pop(key) if key in self._items else make()
            surplus = [self._items.pop(old) for old in list(self._items)[: -self._most]]
            self._used = True
            if self._timer is None:
                self._watch()
        for old in surplus:
            self._on_drop(old)
        return item

    def clear(self) -> None:
        self.drop(lambda _: True)

    def drop(self, unwanted: Callable[[T], bool]) -> None:
        with self._lock:
            dropped = [self._items.pop(key) for key, item in list(self._items.items()) if unwanted(item)]
        for item in dropped:
            self._on_drop(item)

    def _watch(self) -> None:
        self._timer = threading.Timer(IDLE_SECONDS, self._expire)
        self._timer.daemon = True
        self._timer.start()

    def _expire(self) -> None:
        with self._lock:
            used, self._used, self._timer = self._used, False, None
            if used:
                self._watch()
        if not used:
            self.drop(lambda _: not self._used)


@dataclass
class HeldStepper:
    """An answer of the playground."""

    slot: Slot[Model]
    stepper: Stepper
    recorded: bool | None = None  # None until it has ended and been kept


class InspectorState:
    def __init__(self, catalog: Catalog, store: Store, *, record: bool = True) -> None:
        self.catalog, self.store, self.record = catalog, store, record
        self.held: dict[str, Run] = {}  # runs that are in no store; replaced, never changed, so any thread may read it
        self.experiments: dict[str, set[str]] = {}  # those of them that `why` made, each with the runs it is about
        self.steppers = Recent[HeldStepper](MOST_STEPPERS, lambda held: held.stepper.steps and self.finish(held))
        self.language = lru_cache(4)(load_language)
        self.offered: set[str] = set()  # the tokenizers that the page may ask for
        self._runs, self.views = Recent[Run](8), Recent[RunView](2)
        self._lock = threading.Lock()
        catalog.pool.on_unload.append(self._forget)

    def run(self, name: str) -> Run:
        """Find a run. The name comes from a request, so it is never taken for a file."""
        if held := self.held.get(name):
            return held
        if len(name) < ID_LENGTH:  # last, or the start of an id: either may name another run by now
            return self.store.get(name)
        own = self.store.is_own(name)  # which raises if the run has been deleted since it was last read
        return self._runs.get(f"{name} {own}", lambda: self.store.get(name))

    def is_stored(self, run: Run) -> bool:
        try:
            return self.store.get(run.id) == run
        except InputError:
            return False

    def hold(self, run: Run, about: Sequence[Run] = ()) -> None:
        with self._lock:
            self.held = dict([*self.held.items(), (run.id, run)][-MOST_HELD:])
            made = self.experiments | ({run.id: {one.id for one in about}} if about else {})
            self.experiments = {name: runs for name, runs in made.items() if name in self.held}

    def held_runs(self, *, experiments: bool = False) -> list[Run]:
        return [run for run in self.held.values() if experiments or run.id not in self.experiments]

    def keep(self, run: Run, *, about: Sequence[Run] = ()) -> bool:
        """Store a run, or else hold it in memory and return False. A run that is `about` others is an experiment."""
        with announcing(True):
            stored = self.record and self.store.keep(run, experiment=bool(about))
        if not stored:
            self.hold(replace(run, trusted=not run.parent or self.run(run.parent).trusted), about)
        return stored

    def finish(self, held: HeldStepper) -> Run:
        """End an answer where it stands, and keep it. It is kept once, so a run that was deleted stays deleted."""
        run = held.stepper.cancel()
        if held.recorded is None:
            held.recorded = self.keep(run)
        return run

    def delete(self, names: list[str]) -> list[str]:
        stored = [name for name in names if name not in self.held]
        deleted = self.store.delete(*stored) if stored else []
        with self._lock:
            gone = {*names, *deleted}
            deleted += [name for name, about in self.experiments.items() if about & gone and name in self.held]
            gone.update(deleted)
            self.held = {name: run for name, run in self.held.items() if name not in gone}
        self._runs.clear()
        self.views.clear()
        return list(dict.fromkeys([*names, *deleted]))

    def _forget(self, slot: Slot[Model]) -> None:
        """Let go of all that holds a model which is being unloaded."""
        self.views.clear()
        self.steppers.drop(lambda held: held.slot is slot)
