"""The pages of the key and value cache: made as sequences grow, and shared between those that open alike.

A full page is named by the ids up to its end. Exactness makes any page of that name as good as any other.
"""

import hashlib
import struct
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenglass.kernels.pages import Page, PageShape

MOST_IDLE_PAGES = 8192


@dataclass
class Lease:
    """One sequence's pages, and the names of its full ones."""

    pages: list[Page] = field(default_factory=list)
    names: list[bytes] = field(default_factory=list)


class PageCache:
    def __init__(self, shape: PageShape, idle_bytes: int) -> None:
        self.shape = shape
        self._most_idle = min(idle_bytes // max(1, shape.bytes), MOST_IDLE_PAGES) if idle_bytes else 0
        self._holders: Counter[Page] = Counter()
        self._idle: OrderedDict[Page, None] = OrderedDict()  # the longest unused leads
        self._pages: dict[bytes, Page] = {}
        self._names: dict[Page, bytes] = {}

    @property
    def held(self) -> int:
        return len(self._holders)

    @property
    def idle(self) -> int:
        return len(self._idle)

    def _next_name(self, lease: Lease, ids: Sequence[int]) -> bytes:
        slots, start = self.shape.slots, len(lease.names) * self.shape.slots
        before = lease.names[-1] if lease.names else b""
        return hashlib.sha256(before + struct.pack(f"{slots}q", *ids[start : start + slots])).digest()

    def reuse(self, lease: Lease, ids: Sequence[int], limit: int) -> int:
        """Extend a lease of full pages with those that hold the next ids, up to position `limit`. Returns its end."""
        while (len(lease.pages) + 1) * self.shape.slots <= limit:
            name = self._next_name(lease, ids)
            if (page := self._pages.get(name)) is None:
                break
            self._idle.pop(page, None)
            self._holders[page] += 1
            lease.pages.append(page)
            lease.names.append(name)
        return len(lease.pages) * self.shape.slots

    def grow(self, lease: Lease, positions: int) -> None:
        while len(lease.pages) * self.shape.slots < positions:
            page = self._evict() if self._idle and self.idle >= self._most_idle else Page(self.shape)
            self._holders[page] = 1
            lease.pages.append(page)

    def share(self, lease: Lease, ids: Sequence[int], computed: int) -> None:
        """Offer the pages that have filled up to other sequences."""
        while (len(lease.names) + 1) * self.shape.slots <= computed:
            name, page = self._next_name(lease, ids), lease.pages[len(lease.names)]
            lease.names.append(name)
            if self._most_idle and name not in self._pages:
                self._pages[name], self._names[page] = page, name

    def release(self, lease: Lease, *, spoiled: bool = False) -> None:
        """Later pages go idle sooner, so that an opening outlives what followed it."""
        for page in reversed(lease.pages):
            if spoiled:
                self._unname(page)
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._names:
                    self._idle[page] = None
        lease.pages.clear()
        lease.names.clear()
        while self.idle > self._most_idle:
            self._evict()

    def _unname(self, page: Page) -> None:
        if page in self._names:
            del self._pages[self._names.pop(page)]

    def _evict(self) -> Page:
        page, _ = self._idle.popitem(last=False)
        self._unname(page)
        return page

    def check(self, leases: Sequence[Lease]) -> None:
        """The invariants: every page is held or idle and never both, and holders are counted right."""
        assert self._holders == Counter(page for lease in leases for page in lease.pages)
        assert self._idle.keys() == self._names.keys() - self._holders.keys()
        assert self._pages == {name: page for page, name in self._names.items()}
        assert self.idle <= self._most_idle
