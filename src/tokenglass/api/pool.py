"""The models that one process shares: loaded on demand, within a budget of memory, and never unloaded while in use."""

import gc
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, Self, TypeVar

from tokenglass.base.errors import InputError
from tokenglass.base.wording import listed

MOST_TRANSIENT = 2  # idle models that were loaded for a run, and are not on offer
FREEING_SECONDS = 2  # how long a load waits for the last references to an unloaded model to go
M = TypeVar("M")


@dataclass(eq=False)
class Slot(Generic[M]):
    """A model's place in a pool, whether or not it is in memory. One without `load` is never unloaded."""

    name: str
    size: int  # bytes, with its cache full
    load: Callable[[], M] | None
    model: M | None = None
    transient: Hashable = None  # set if the slot goes when its model does; equal for requests to load the same
    users: int = 0
    last_used: int = 0

    @property
    def takes_memory(self) -> bool:
        return self.model is not None or self.users > 0


@dataclass(eq=False)
class Lease:
    """One job's hold on the models that it uses, until the end of a `with` block. `check` may raise, to end a wait."""

    pool: "ModelPool"
    check: Callable[[], object] = lambda: None
    slots: list[Slot[Any]] = field(default_factory=list)

    def use(self, slot: Slot[M]) -> M:
        """Return the slot's model. This may wait until others have finished with theirs, and then load it."""
        return self.pool.acquire(self, slot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.release(self, *self.slots)
        self.check = lambda: None  # it may refer to the job, and so to its models


class ModelPool:
    """Loads are done one at a time, in order of arrival, and each serves all the jobs that were waiting for that model.

    While a load waits for a model in use to make room, new jobs for that model wait too, so that nobody waits for good.
    """

    def __init__(self, budget: int | None = None) -> None:
        self.budget = budget
        self.slots: list[Slot[Any]] = []  # replaced, never changed, so any thread may read it
        self.on_unload: list[Callable[[Slot[Any]], object]] = []  # whoever keeps a model past a lease lets go here
        self._waiting: dict[Lease, Slot[Any]] = {}
        self._changed, self._clock, self._loading = threading.Condition(), count(1), False

    def add(self, slot: Slot[M]) -> Slot[M]:
        """Add a slot, or return the transient one that is about to load the same."""
        with self._changed:
            for other in self.slots:
                if slot.transient and other.transient == slot.transient and other.model is None:
                    return other
            self.slots = [*self.slots, slot]
        return slot

    def acquire(self, lease: Lease, slot: Slot[M]) -> M:
        with self._changed:
            self._waiting[lease] = slot
            try:
                while slot not in lease.slots:
                    if slot.model is not None and (lease.slots or slot not in self._in_the_way()):
                        self._grant(lease, slot)
                    elif (freed := self._made_room(lease, slot)) is not None:
                        self._load(slot, freed)
                    else:
                        self._changed.wait(0.1)
                        lease.check()
            finally:
                self._waiting.pop(lease, None)
                self._changed.notify_all()
        assert slot.model is not None
        return slot.model

    def release(self, lease: Lease, *slots: Slot[Any]) -> None:
        with self._changed:
            for slot in slots:
                slot.users, slot.last_used = slot.users - 1, next(self._clock)
                lease.slots.remove(slot)
            self._changed.notify_all()

    def _grant(self, lease: Lease, slot: Slot[Any]) -> None:
        del self._waiting[lease]  # now, and not when it wakes: one that waits and holds a model keeps it from others
        slot.users += 1
        lease.slots.append(slot)

    def _next_to_load(self) -> Lease | None:
        """A job that holds a model already goes first, since the others may be waiting for it to finish."""
        waiting = [lease for lease, slot in self._waiting.items() if slot.model is None]
        return min(waiting, key=lambda lease: not lease.slots, default=None)

    def _in_the_way(self) -> list[Slot[Any]]:
        """Return the slots that the next load unloads: idle ones before those in use, least recently used first."""
        if self._loading or (lease := self._next_to_load()) is None:
            return []
        wanted, kept = self._waiting[lease], {slot for waiting in self._waiting for slot in waiting.slots}
        resident = [slot for slot in self.slots if slot.takes_memory]
        free = sorted((s for s in resident if s.load and s not in kept), key=lambda s: (s.users > 0, s.last_used))
        transient = [slot for slot in free if slot.transient and not slot.users]
        going = transient[: max(0, len(transient) + 1 - MOST_TRANSIENT)] if wanted.transient else []
        for slot in (slot for slot in free if slot not in going):
            if not self._fits(wanted, going):
                going.append(slot)
        return going

    def _fits(self, wanted: Slot[Any], going: list[Slot[Any]]) -> bool:
        staying = sum(slot.size for slot in self.slots if slot.takes_memory and slot not in going)
        return self.budget is None or staying + wanted.size <= self.budget

    def _made_room(self, lease: Lease, slot: Slot[Any]) -> list[weakref.ref[Any]] | None:
        """Unload what is in the way, if it is this job's turn and none of that is in use. Returns what was unloaded."""
        if self._loading or lease is not self._next_to_load():
            return None
        if not self._fits(slot, going := self._in_the_way()):
            beside = [other.name for other in self.slots if other.takes_memory and other not in going]
            raise InputError(
                f"{slot.name} does not fit in the memory limit{f' beside {listed(beside)}' if beside else ''}. "
                "Start the server with a larger --memory-limit, or a smaller --cache-limit."
            )
        if any(other.users for other in going):
            return None
        freed = [weakref.ref(other.model) for other in going]
        for other in going:
            for let_go in self.on_unload:
                let_go(other)
            other.model = None
        self.slots = [other for other in self.slots if not (other.transient and other in going)]
        return freed

    def _load(self, slot: Slot[Any], freed: list[weakref.ref[Any]]) -> None:
        """Load without the lock, so that the models in memory go on answering."""
        assert slot.load
        self._loading = True
        self._changed.release()
        try:
            _wait_until_freed(freed)
            model = slot.load()
        finally:
            self._changed.acquire()
            self._loading = False
        slot.model, self.slots = model, list(dict.fromkeys([*self.slots, slot]))
        for lease, wanted in list(self._waiting.items()):
            if wanted is slot:
                self._grant(lease, slot)


def _wait_until_freed(models: list[weakref.ref[Any]]) -> None:
    """A job that has ended its lease may still be returning, with the model in its frames."""
    deadline = time.monotonic() + FREEING_SECONDS
    while any(model() is not None for model in models) and time.monotonic() < deadline:
        time.sleep(0.005)
        gc.collect()
