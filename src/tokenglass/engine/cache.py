"""The pages of the key and value cache: made as sequences grow, and shared between those that start alike.

Full pages are shared. A page that matches in part is copied, and the sequence writes on over the slots that differ.
Sliding and recurrent layers may make a sequence go on from before the end of its match. It still shares the pages
in between, since what it writes there are the bits that they hold already. One limit covers all three kinds of memory.
"""

import mmap
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from weakref import WeakSet

from cachetools import FIFOCache

from tokenglass.engine.block_table import BlockTable, Pin
from tokenglass.engine.prefixes import PrefixIndex, prefix_hash
from tokenglass.engine.snapshots import NEAR, Snapshots
from tokenglass.engine.windows import WindowParts
from tokenglass.kernels.memory import Arena, round_up
from tokenglass.kernels.pages import Page, PageShape, State

UNLIMITED = 2**62
MOST_IDLE_PAGES, MOST_REMEMBERED = 8192, 8192
PAGES_IN_A_BLOCK = 16  # so that they share huge pages, which attention reads a tenth faster


class PageCache:
    def __init__(self, shape: PageShape, chunk: int, idle_bytes: int, limit_bytes: int = UNLIMITED) -> None:
        """`chunk` is the most positions that a sequence gains in a pass."""
        self.shape, self.limit_bytes, self._given = shape, limit_bytes, (chunk, idle_bytes, limit_bytes)
        self._page_bytes = shape.full_bytes or int(not shape.window)  # without its window part; a count model's is 1
        self._most_idle = min(idle_bytes // max(1, self._page_bytes), MOST_IDLE_PAGES)
        self._arena = Arena(PAGES_IN_A_BLOCK * round_up(shape.full_bytes, mmap.PAGESIZE))
        self._holders: Counter[Page] = Counter()
        self._idle: dict[Page, bytes] = {}  # with their prefix hashes, the longest unused first
        self._pins = WeakSet[Pin]()
        self._known: PrefixIndex[Page] = PrefixIndex()
        self._evicted = FIFOCache[bytes, None](MOST_REMEMBERED)  # hashes, kept to say why a match ended
        self._windows = WindowParts(shape, idle_bytes * self.shares, chunk)
        self._snapshots = Snapshots(shape, idle_bytes * self.shares)

    def emptied(self) -> "PageCache":
        """Return a new cache with the same limits."""
        return PageCache(self.shape, *self._given)

    @property
    def held(self) -> int:
        return len(self._holders)

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def held_bytes(self) -> int:
        return self.held * self._page_bytes + self._windows.held_bytes + self._snapshots.held_bytes

    @property
    def used_bytes(self) -> int:
        """All that is held or idle."""
        return self.held_bytes + self.idle * self._page_bytes + self._windows.idle_bytes + self._snapshots.idle_bytes

    @property
    def shares(self) -> bool:
        return self._most_idle > 0

    @property
    def most_pages(self) -> int:
        """The pages of the longest sequence that fits."""
        room, reach = max(0, self.limit_bytes - self.shape.state_bytes), self._windows.reach
        if (whole := room // (self._page_bytes + self.shape.window_bytes)) < reach:
            return whole
        return (room - reach * self.shape.window_bytes) // self._page_bytes if self._page_bytes else UNLIMITED

    @property
    def most_positions(self) -> int:
        return self.most_pages * self.shape.slots

    def lacking(self, blocks: BlockTable, positions: int) -> int:
        """How many more bytes a table needs for so many positions."""
        pages, shape = self.shape.pages(positions), self.shape
        parts = max(0, min(pages, self._windows.reach) - len(blocks.windows))
        state = 0 if blocks.state else shape.state_bytes
        return max(0, pages - len(blocks.pages)) * self._page_bytes + parts * shape.window_bytes + state

    def _next_ids(self, blocks: BlockTable, ids: Sequence[int], limit: int) -> tuple[int, ...]:
        start = len(blocks.hashes) * self.shape.slots
        return tuple(ids[start : min(limit, start + self.shape.slots)])

    def reuse(self, blocks: BlockTable, ids: Sequence[int], limit: int) -> None:
        """Fill an empty table with the full pages that hold the first ids, up to position `limit`."""
        if blocks.pin:
            self._pins.add(blocks.pin)
        while self.shares or blocks.pin:
            page, length = self._known.longest(blocks.last_hash, wanted := self._next_ids(blocks, ids, limit))
            if page is None or length < self.shape.slots:
                return
            self._hold(blocks, page)
            blocks.hashes.append(prefix_hash(blocks.last_hash, wanted))

    def borrow(self, blocks: BlockTable, ids: Sequence[int], limit: int) -> tuple[int, str]:
        """After `reuse`, take what else the cache has. Returns the position to go on from, and why it is no later."""
        if not (self.shares or blocks.pin):
            return 0, "off"
        start = len(blocks.hashes) * self.shape.slots
        page, length = self._known.longest(blocks.last_hash, wanted := self._next_ids(blocks, ids, limit))
        if start + length == limit:
            reason = "whole_prompt"
        elif self._evicted and prefix_hash(blocks.last_hash, wanted) in self._evicted:
            reason = "evicted"
        else:
            reason = "differs" if page and length < len(self._known.entries[page][1]) else "new_text"
        last = page if length else None
        resumed, snapshot = self._resumable(blocks, [*blocks.pages, *filter(None, [last])], ids, start + length)
        if last and last in self._idle and length == len(self._known.entries[last][1]):
            self._hold(blocks, last)  # nobody writes on it, and all that it holds stays
            last = None

        # Making room may evict what is about to be copied, or recycle it as it is.
        needed, part = self.shape.in_window(resumed, resumed), last and last.window
        blocks.windows = range(needed.start, needed.start)
        self._hold_windows(blocks, min(needed.stop, len(blocks.pages)))
        if last:
            self._add_pages(blocks, start + length)
            blocks.pages[-1].data[:] = last.data
            self._hold_windows(blocks, needed.stop)
            if part and (own := blocks.pages[-1].window):
                own.data[:], own.filled = part.data, min(part.filled, length)
        if snapshot:
            blocks.state, blocks.state_at, blocks.snapshot_at = self._take_state(), resumed, resumed
            blocks.state.data[:] = snapshot.data
        if resumed < start + length:
            blocks.marks.add(start + length)  # where two sequences part, a third is likely to
        return resumed, reason if resumed == start + length else "no_snapshot"

    def _resumable(
        self, blocks: BlockTable, pages: Sequence[Page], ids: Sequence[int], matched: int
    ) -> tuple[int, State | None]:
        """Return the furthest position of a match that a sequence can go on from, and the state there."""
        if blocks.pin and self.shape.window:
            blocks.pin.spared.update(pages)
        if not self.shape.state_bytes:
            return self._windows.furthest(pages, matched), None
        found = self._snapshots.along(blocks, ids, matched)
        marked = {max((n for n in found if 0 <= mark - n <= NEAR), default=0) for mark in blocks.marks}
        for length, where in found.items():  # those that this sequence would take, if it came by
            if length % self._snapshots.interval == 0 or length in marked:
                self._snapshots.use(blocks, where)
        resumed = next((length for length in reversed(found) if self._windows.covers(pages, length)), 0)
        return resumed, self._snapshots.use(blocks, found[resumed]) if resumed else None

    def grow(self, blocks: BlockTable, positions: int) -> None:
        """Give a table all that it needs to compute up to so many positions."""
        self._add_pages(blocks, positions)
        self._hold_windows(blocks, self.shape.in_window(0, positions).stop)
        if self.shape.state_bytes and not blocks.state:
            blocks.state = self._take_state()
            blocks.state.data[:] = 0

    def _add_pages(self, blocks: BlockTable, positions: int) -> None:
        for _ in range(self.shape.pages(positions) - len(blocks.pages)):
            page = self._evict_for(self._page_bytes)
            if not page and (spare := self._unpinned()) and len(spare) >= self._most_idle:
                page = self._evict(next(iter(spare)))
            self._hold(blocks, page or Page(self.shape, self._arena))

    def _hold(self, blocks: BlockTable, page: Page) -> None:
        self._idle.pop(page, None)
        self._holders[page] += 1
        blocks.pages.append(page)

    def _hold_windows(self, blocks: BlockTable, stop: int) -> None:
        for page in blocks.pages[blocks.windows.stop : stop]:
            self._evict_for(0 if page.window else self.shape.window_bytes)
            self._windows.hold_next(blocks)

    def _take_state(self) -> State:
        self._evict_for(0 if self._snapshots.free else self.shape.state_bytes)
        return self._snapshots.take()

    def plan_snapshots(self, blocks: BlockTable, start: int, stop: int, certain: int) -> int:
        """Set aside states for the copies that a pass should make, as far as memory allows. Returns its new `stop`.

        Ids after the `certain` ones are a draft. They are computed only if there is a copy to go back to.
        """
        if not blocks.state:
            return stop
        lengths = [certain] if certain < stop else []
        if self.shares or blocks.pin:
            horizon = stop if blocks.pin else self._most_idle * self.shape.slots  # later pages will not be kept
            lengths += self._snapshots.due(blocks, start, certain - 1 if lengths else stop, horizon)
        with suppress(MemoryError):
            for length in lengths:
                if self.held_bytes + self.shape.state_bytes <= self.limit_bytes:
                    blocks.pending[length] = self._take_state()
        blocks.state_at = stop if certain in blocks.pending else min(stop, certain)
        return blocks.state_at

    def settle(self, blocks: BlockTable, ids: Sequence[int], accepted: int, certain: int, *, unfilled: bool) -> int:
        """End a pass that was right up to `accepted`, and return where the next one starts. `certain` is as before it.

        Pages that have filled up are offered to other sequences, and the `unfilled` last one if asked.
        """
        computed = accepted
        if blocks.state and certain < blocks.state_at:
            before_draft = blocks.pending.pop(certain)
            if accepted < blocks.state_at:  # the accepted part of the draft will be read again
                blocks.state, before_draft, blocks.state_at, computed = before_draft, blocks.state, certain, certain
            self._snapshots.give_back(before_draft)
        self._share(blocks, ids, computed, unfilled=unfilled or bool(blocks.pending))
        for length in [length for length in blocks.pending if length <= computed]:
            self._snapshots.keep(blocks, ids, length, blocks.pending.pop(length))
        if self.shape.window:
            self._windows.slide(blocks, computed)
            if len(self._windows.passed) + len(self._windows.marked) > self._windows.most_idle:
                self._windows.trim(self._spared())
        return computed

    def finish(self, blocks: BlockTable, ids: Sequence[int], computed: int) -> None:
        """Offer all of a sequence that has ended: its last page, and its state as a snapshot."""
        self._share(blocks, ids, computed, unfilled=True)
        if blocks.state and 0 < computed == blocks.state_at and (self.shares or blocks.pin):
            self._snapshots.keep(blocks, ids, computed, blocks.state)
            blocks.state = None

    def _share(self, blocks: BlockTable, ids: Sequence[int], computed: int, *, unfilled: bool) -> None:
        while (self.shares or blocks.pin) and (held := self._next_ids(blocks, ids, computed)):
            full = len(held) == self.shape.slots
            if full or unfilled:
                self._known.add(blocks.pages[len(blocks.hashes)], blocks.last_hash, held)
            if not full:
                return
            blocks.hashes.append(prefix_hash(blocks.last_hash, held))

    def release(self, blocks: BlockTable, *, spoiled: bool = False) -> None:
        """Give up all that a table has. Later pages go idle first, so that a prefix outlives what followed it."""
        self._windows.release(blocks)
        for state in filter(None, (blocks.state, *blocks.pending.values())):
            self._snapshots.give_back(state)
        for page in reversed(blocks.pages):
            if spoiled:
                self._forget(page)
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._known.entries:
                    self._idle[page] = prefix_hash(*self._known.entries[page])
                else:
                    self._windows.drop(page)
        blocks.pages.clear()
        blocks.hashes.clear()
        blocks.state, blocks.state_at, blocks.snapshot_at, blocks.pending = None, 0, 0, {}
        self.trim()

    def trim(self) -> None:
        """Evict the oldest idle pages, window parts and snapshots that are over their limits."""
        spare = self._unpinned()
        for page in list(islice(spare, max(0, len(spare) - self._most_idle))):
            self._evict(page)
        if self.shape.window or self.shape.state_bytes:
            self._windows.trim(spared := self._spared())
            self._snapshots.trim(spared)

    def _spared(self) -> set[object]:
        return set[object]().union(*(pin.spared for pin in list(self._pins)))

    def _unpinned(self) -> Collection[Page]:
        if not (pins := list(self._pins)):
            return self._idle
        hashes = set[bytes]().union(*(pin.hashes for pin in pins))
        last_pages = {self._known.longest(pin.hashes[-1], pin.rest)[0] for pin in pins if pin.rest}
        return [page for page, held in self._idle.items() if held not in hashes and page not in last_pages]

    def _evict_for(self, size: int) -> Page | None:
        """Evict what is idle until `size` more bytes fit, the least useful first. Returns a page to recycle, if any."""
        page, windows, snapshots = None, self._windows, self._snapshots
        while self.used_bytes + size > self.limit_bytes:
            if snapshots.free:
                snapshots.free.pop()
            elif windows.passed:
                windows.drop(next(iter(windows.passed)))
            elif spare := self._unpinned():
                page = self._evict(next(iter(spare)))
            elif snapshots.kept:
                snapshots.drop(next(iter(snapshots.kept)))
            elif windows.marked:
                windows.drop(next(iter(windows.marked)))
            else:
                page = self._evict(next(iter(self._idle)))
        return page

    def _evict(self, page: Page) -> Page:
        self._evicted[self._idle.pop(page)] = None
        self._windows.drop(page)
        self._forget(page)
        return page

    def _forget(self, page: Page) -> None:
        """Stop offering a page, and drop the snapshots that no match can reach without it."""
        if entry := self._known.entries.get(page):
            self._known.remove(page)
            for rest in self._snapshots.after(parent := entry[0]):
                if self._known.longest(parent, rest)[1] < len(rest):
                    self._snapshots.drop((parent, rest))

    def check(self, tables: Sequence[BlockTable]) -> None:
        """Assert that every page is held or idle and never both, holders are counted right, and limits hold."""
        assert self._holders == Counter(page for blocks in tables for page in blocks.pages)
        assert self._idle.keys() == self._known.entries.keys() - self._holders.keys()
        assert len(self._unpinned()) <= self._most_idle
        assert self.used_bytes <= self.limit_bytes
        self._known.check()
        self._windows.check(tables, {*self._holders, *self._idle})
        self._snapshots.check(tables)
