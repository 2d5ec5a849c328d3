"""The pages of the key and value cache: made as sequences grow, and shared between those that start alike.

Full pages are shared. A page that matches in part is copied, and the sequence writes on over the slots that differ.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from weakref import WeakSet

from cachetools import FIFOCache

from tokenglass.engine.prefixes import START, PrefixIndex, prefix_hash
from tokenglass.kernels.pages import Page, PageShape

UNLIMITED = 2**62
MOST_IDLE_PAGES, MOST_REMEMBERED = 8192, 8192


class Pin:
    """Spares the pages of these ids from the limit on idle pages while it lives. They are evicted last."""

    def __init__(self, ids: Sequence[int], slots: int) -> None:
        full = len(ids) - len(ids) % slots
        self.hashes = list(accumulate((ids[n : n + slots] for n in range(0, full, slots)), prefix_hash, initial=START))
        self.rest = tuple(ids[full:])


@dataclass
class BlockTable:
    """One sequence's pages, and the prefix hashes of its full ones."""

    pages: list[Page] = field(default_factory=list)
    hashes: list[bytes] = field(default_factory=list)
    pin: Pin | None = None  # with one, its pages are shared even where the prefix cache is off

    @property
    def last_hash(self) -> bytes:
        return self.hashes[-1] if self.hashes else START


class PageCache:
    def __init__(self, shape: PageShape, idle_bytes: int, limit_bytes: int = UNLIMITED) -> None:
        self.shape, self.most_pages = shape, limit_bytes // max(1, shape.bytes)  # held or idle
        self._most_idle = min(idle_bytes // max(1, shape.bytes), MOST_IDLE_PAGES)
        self._holders: Counter[Page] = Counter()
        self._idle: dict[Page, bytes] = {}  # with their prefix hashes, the longest unused first
        self._pins = WeakSet[Pin]()
        self._known: PrefixIndex[Page] = PrefixIndex()
        self._evicted = FIFOCache[bytes, None](MOST_REMEMBERED)  # hashes, kept to say why a match ended

    def emptied(self) -> "PageCache":
        """Return a new cache with the same limits."""
        size = max(1, self.shape.bytes)
        return PageCache(self.shape, self._most_idle * size, self.most_pages * size)

    @property
    def held(self) -> int:
        return len(self._holders)

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def shares(self) -> bool:
        return self._most_idle > 0

    @property
    def most_positions(self) -> int:
        return self.most_pages * self.shape.slots

    def lacking(self, blocks: BlockTable, positions: int) -> int:
        """How many more pages a table needs for so many positions."""
        return max(0, -(-positions // self.shape.slots) - len(blocks.pages))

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
        """After `reuse`, take or copy the page that matches furthest. Returns where the match ends, and why there."""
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
        if page and page in self._idle and length == len(self._known.entries[page][1]):
            self._hold(blocks, page)  # nobody writes on it, and all that it holds stays
        elif page and length:
            self.grow(blocks, start + length)  # which may recycle that very page, as it is
            if blocks.pages[-1] is not page:
                blocks.pages[-1].copy_from(page)
        return start + length, reason

    def grow(self, blocks: BlockTable, positions: int) -> None:
        for _ in range(self.lacking(blocks, positions)):
            spare, at_limit = self._unpinned(), self.held + self.idle >= self.most_pages
            oldest = next(iter(spare or self._idle), None) if at_limit else next(iter(spare), None)
            page = self._evict(oldest) if oldest and (at_limit or len(spare) >= self._most_idle) else Page(self.shape)
            self._hold(blocks, page)

    def _hold(self, blocks: BlockTable, page: Page) -> None:
        self._idle.pop(page, None)
        self._holders[page] += 1
        blocks.pages.append(page)

    def share(self, blocks: BlockTable, ids: Sequence[int], computed: int, *, unfilled: bool = False) -> None:
        """Offer the pages that have filled up to other sequences, and the `unfilled` last one if asked."""
        while (self.shares or blocks.pin) and (held := self._next_ids(blocks, ids, computed)):
            full = len(held) == self.shape.slots
            if full or unfilled:
                self._known.add(blocks.pages[len(blocks.hashes)], blocks.last_hash, held)
            if not full:
                return
            blocks.hashes.append(prefix_hash(blocks.last_hash, held))

    def release(self, blocks: BlockTable, *, spoiled: bool = False) -> None:
        """Give up a table's pages. Later ones go idle first, so that a prefix outlives what followed it."""
        for page in reversed(blocks.pages):
            if spoiled:
                self._known.remove(page)
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._known.entries:
                    self._idle[page] = prefix_hash(*self._known.entries[page])
        blocks.pages.clear()
        blocks.hashes.clear()
        self.trim()

    def trim(self) -> None:
        """Evict the oldest idle pages that are over their limit."""
        spare = self._unpinned()
        for page in list(islice(spare, max(0, len(spare) - self._most_idle))):
            self._evict(page)

    def _unpinned(self) -> Collection[Page]:
        if not (pins := list(self._pins)):
            return self._idle
        hashes = set[bytes]().union(*(pin.hashes for pin in pins))
        last_pages = {self._known.longest(pin.hashes[-1], pin.rest)[0] for pin in pins if pin.rest}
        return [page for page, held in self._idle.items() if held not in hashes and page not in last_pages]

    def _evict(self, page: Page) -> Page:
        self._evicted[self._idle.pop(page)] = None
        self._known.remove(page)
        return page

    def check(self, tables: Sequence[BlockTable]) -> None:
        """Assert that every page is held or idle and never both, holders are counted right, and limits hold."""
        assert self._holders == Counter(page for blocks in tables for page in blocks.pages)
        assert self._idle.keys() == self._known.entries.keys() - self._holders.keys()
        assert len(self._unpinned()) <= self._most_idle
        assert self.held + self.idle <= self.most_pages
        self._known.check()
