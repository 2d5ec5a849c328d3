"""What one sequence has of the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from weakref import WeakSet

from tokenglass.engine.prefixes import START, prefix_hash
from tokenglass.kernels.pages import Page, State


class Pin:
    """Spares the pages of these ids from the limit on idle pages while it lives. They are evicted last."""

    def __init__(self, ids: Sequence[int], slots: int) -> None:
        full = len(ids) - len(ids) % slots
        self.hashes = list(accumulate((ids[n : n + slots] for n in range(0, full, slots)), prefix_hash, initial=START))
        self.rest = tuple(ids[full:])
        self.spared = WeakSet[Page | State]()  # in the same way: these snapshots, and these pages' window parts


@dataclass
class BlockTable:
    """One sequence's pages, the prefix hashes of its full ones, and its recurrent state."""

    pages: list[Page] = field(default_factory=list)
    hashes: list[bytes] = field(default_factory=list)
    pin: Pin | None = None  # with one, its pages are shared even where the prefix cache is off
    marks: set[int] = field(default_factory=set)  # lengths at which another sequence is likely to leave this one
    windows: range = range(0)  # the pages whose window parts it holds
    state: State | None = None
    state_at: int = 0  # the ids that the state has read
    snapshot_at: int = 0  # ... and that its latest snapshot had
    pending: dict[int, State] = field(default_factory=dict)  # by length: the copies that the current pass makes

    @property
    def last_hash(self) -> bytes:
        return self.hashes[-1] if self.hashes else START
