"""The pages of the key and value cache: made as sequences grow, and shared between those that open alike.

Full pages are shared. A page that matches in part is copied, and the sequence writes on over the slots that differ.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenglass.engine.prefixes import START, PrefixIndex, prefix_hash
from tokenglass.kernels.pages import Page, PageShape

UNLIMITED = 2**62
MOST_IDLE_PAGES, MOST_REMEMBERED = 8192, 8192


@dataclass
class BlockTable:
    """One sequence's pages, and the names of its full ones."""

    pages: list[Page] = field(default_factory=list)
    names: list[bytes] = field(default_factory=list)

    @property
    def name(self) -> bytes:
        return self.names[-1] if self.names else START


class PageCache:
    def __init__(self, shape: PageShape, idle_bytes: int, limit_bytes: int = UNLIMITED) -> None:
        """`limit_bytes` is for all pages, held or idle."""
        self.shape, self.most_pages = shape, limit_bytes // max(1, shape.bytes)
        self._most_idle = min(idle_bytes // max(1, shape.bytes), MOST_IDLE_PAGES) if idle_bytes else 0
        self._holders: Counter[Page] = Counter()
        self._idle: OrderedDict[Page, None] = OrderedDict()  # the longest unused leads
        self._known: PrefixIndex[Page] = PrefixIndex()
        self._evicted: OrderedDict[bytes, None] = OrderedDict()  # names, kept to say why a match ended

    @property
    def held(self) -> int:
        return len(self._holders)

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def shares(self) -> bool:
        return self._most_idle > 0

    def lacking(self, blocks: BlockTable, positions: int) -> int:
        """How many more pages a lease needs for so many positions."""
        return max(0, -(-positions // self.shape.slots) - len(blocks.pages))

    def _next_ids(self, blocks: BlockTable, ids: Sequence[int], limit: int) -> tuple[int, ...]:
        start = len(blocks.names) * self.shape.slots
        return tuple(ids[start : min(limit, start + self.shape.slots)])

    def reuse(self, blocks: BlockTable, ids: Sequence[int], limit: int) -> None:
        """Fill an empty lease with the full pages that hold the opening ids, up to position `limit`."""
        while True:
            page, length = self._known.longest(blocks.name, wanted := self._next_ids(blocks, ids, limit))
            if page is None or length < self.shape.slots:
                return
            self._idle.pop(page, None)
            self._holders[page] += 1
            blocks.pages.append(page)
            blocks.names.append(prefix_hash(blocks.name, wanted))

    def borrow(self, blocks: BlockTable, ids: Sequence[int], limit: int) -> tuple[int, str]:
        """After `reuse`, copy the page that matches furthest. Returns where the match ends, and why there."""
        start = len(blocks.names) * self.shape.slots
        page, length = self._known.longest(blocks.name, wanted := self._next_ids(blocks, ids, limit))
        if not self.shares:
            reason = "off"
        elif start + length == limit:
            reason = "whole_prompt"
        elif self._evicted and prefix_hash(blocks.name, wanted) in self._evicted:
            reason = "evicted"
        else:
            reason = "differs" if page and length < len(self._known.entries[page][1]) else "new_text"
        if page and length:
            self.grow(blocks, start + length)  # which may recycle that very page, as it is
            if blocks.pages[-1] is not page:
                blocks.pages[-1].copy_from(page)
        return start + length, reason

    def grow(self, blocks: BlockTable, positions: int) -> None:
        for _ in range(self.lacking(blocks, positions)):
            full = self.idle >= self._most_idle or self.held + self.idle >= self.most_pages
            page = self._evict() if self._idle and full else Page(self.shape)
            self._holders[page] = 1
            blocks.pages.append(page)

    def share(self, blocks: BlockTable, ids: Sequence[int], computed: int, *, unfilled: bool = False) -> None:
        """Offer the pages that have filled up to other sequences, and the `unfilled` last one if asked."""
        while self.shares and (held := self._next_ids(blocks, ids, computed)):
            full = len(held) == self.shape.slots
            if full or unfilled:
                self._known.add(blocks.pages[len(blocks.names)], blocks.name, held)
            if not full:
                return
            blocks.names.append(prefix_hash(blocks.name, held))

    def release(self, blocks: BlockTable, *, spoiled: bool = False) -> None:
        """Later pages go idle sooner, so that an opening outlives what followed it."""
        for page in reversed(blocks.pages):
            if spoiled:
                self._known.remove(page)
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._known.entries:
                    self._idle[page] = None
        blocks.pages.clear()
        blocks.names.clear()
        while self.idle > self._most_idle:
            self._evict()

    def _evict(self) -> Page:
        page, _ = self._idle.popitem(last=False)
        self._evicted[prefix_hash(*self._known.entries[page])] = None
        if len(self._evicted) > MOST_REMEMBERED:
            self._evicted.popitem(last=False)
        self._known.remove(page)
        return page

    def check(self, tables: Sequence[BlockTable]) -> None:
        """The invariants: every page is held or idle and never both, holders are counted right, and limits hold."""
        assert self._holders == Counter(page for blocks in tables for page in blocks.pages)
        assert self._idle.keys() == self._known.entries.keys() - self._holders.keys()
        assert self.idle <= self._most_idle
        assert self.held + self.idle <= self.most_pages
        self._known.check()
