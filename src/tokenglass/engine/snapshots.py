"""Recurrent states: the one that each sequence moves on, and the snapshots from which others can start.

A state cannot be rewound, so a match in the prefix cache is of use only as far as the last snapshot on its way.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import islice

from tokenglass.engine.block_table import BlockTable
from tokenglass.engine.prefixes import START, Ids
from tokenglass.kernels.pages import PageShape, State

Where = tuple[bytes, Ids]  # the prefix hash before the page of a snapshot's last id, and the ids from there on
NEAR = 16  # ids. Reading so few again costs about one pass, so they get no snapshot of their own
LEAST_KEPT, MOST_KEPT, MOST_FREE = 6, 8192, 2


class Snapshots:
    def __init__(self, shape: PageShape, idle_bytes: int) -> None:
        self._shape, size = shape, max(1, shape.state_bytes)
        self.most_kept = min(max(idle_bytes // size, LEAST_KEPT), MOST_KEPT) if idle_bytes else 0
        # At this distance, snapshots take no more memory than the pages between them.
        self.interval = shape.slots * max(shape.pages(4 * NEAR), -(-size // max(1, shape.full_bytes or shape.bytes)))
        self.kept: dict[Where, State] = {}  # the longest unused first
        self.free: list[State] = []  # fresh memory is slow to touch, and each pass with a draft needs a state
        self._after: dict[bytes, set[Ids]] = {}
        self._held = 0

    @property
    def held_bytes(self) -> int:
        return self._held * self._shape.state_bytes

    @property
    def idle_bytes(self) -> int:
        return (len(self.kept) + len(self.free)) * self._shape.state_bytes

    def take(self) -> State:
        """Return a state to write on. It holds anything."""
        state = self.free.pop() if self.free else State(self._shape)
        self._held += 1
        return state

    def give_back(self, state: State) -> None:
        self._held -= 1
        self.free = [*self.free, state][:MOST_FREE]

    def due(self, blocks: BlockTable, start: int, stop: int, horizon: int) -> Iterator[int]:
        """Yield the lengths above `start` that get a snapshot: the marks, and regular ones up to `horizon`."""
        regular = range(start - start % self.interval, min(stop, horizon) + 1, self.interval)
        for length in sorted({*blocks.marks, *regular}):
            if max(start, blocks.snapshot_at + NEAR) < length <= stop:
                blocks.snapshot_at = length
                yield length

    def keep(self, blocks: BlockTable, ids: Sequence[int], length: int, state: State) -> None:
        """Make a snapshot of a state that was taken, and has read so many of a table's ids."""
        page = (length - 1) // self._shape.slots
        where = blocks.hashes[page - 1] if page else START, tuple(ids[page * self._shape.slots : length])
        if where in self.kept:
            self.give_back(state)
        else:
            self._held, self.kept[where] = self._held - 1, state
            self._after.setdefault(where[0], set()).add(where[1])
        self.use(blocks, where)

    def use(self, blocks: BlockTable, where: Where) -> State:
        state = self.kept[where] = self.kept.pop(where)
        if blocks.pin:
            blocks.pin.spared.add(state)
        return state

    def along(self, blocks: BlockTable, ids: Sequence[int], limit: int) -> dict[int, Where]:
        """Find the snapshots of the first ids, up to `limit`, by ascending length."""
        found, slots = {}, self._shape.slots
        for n, parent in enumerate([START, *blocks.hashes]):
            for rest in sorted(self._after.get(parent, ()), key=len):
                if (length := n * slots + len(rest)) <= limit and tuple(ids[n * slots : length]) == rest:
                    found[length] = parent, rest
        return found

    def after(self, parent: bytes) -> list[Ids]:
        return list(self._after.get(parent, ()))

    def drop(self, where: Where) -> None:
        self.free = [*self.free, self.kept.pop(where)][:MOST_FREE]
        self._after[where[0]].remove(where[1])
        if not self._after[where[0]]:
            del self._after[where[0]]

    def trim(self, spared: Container[object]) -> None:
        spare = [where for where, state in self.kept.items() if state not in spared]
        for where in islice(spare, max(0, len(spare) - self.most_kept)):
            self.drop(where)

    def check(self, tables: Sequence[BlockTable]) -> None:
        held = [state for blocks in tables for state in (blocks.state, *blocks.pending.values()) if state]
        every = [*held, *self.kept.values(), *self.free]
        assert (len(held), len(set(every))) == (self._held, len(every))
        assert self.kept.keys() == {(parent, rest) for parent, rests in self._after.items() for rest in rests}
