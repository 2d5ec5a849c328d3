"""Which page holds which ids. It knows hashes and ids, and nothing of memory.

A prefix hash stands for all the ids up to the end of a full page. Exactness makes any page with the same ids after the
same hash as good as any other.
"""

import hashlib
import struct
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Generic, TypeVar

from tokenglass.base.prefix import common_length
from tokenglass.kernels.sites import SiteEdit

Ids = tuple[int, ...]
START = b""  # the hash of no ids at all
P = TypeVar("P")


def prefix_hash(parent: bytes, ids: Sequence[int]) -> bytes:
    return hashlib.sha256(parent + struct.pack(f"{len(ids)}q", *ids)).digest()


def cache_keys(ids: Sequence[int], edits: Sequence[SiteEdit]) -> Sequence[int]:
    """Return the ids as the cache should know them. Where an edit begins, a hash of it stands in for the id.

    That hash is negative, as no id is. So from there on, a sequence matches only those with the same edits.
    """
    if not edits:
        return ids
    keys = list(ids)
    for edit in edits:
        if (first := edit.positions[0]) < len(keys):
            keys[first] = ~(int.from_bytes(prefix_hash(edit.digest, [keys[first]])[:8]) >> 1)
    return keys


class PrefixIndex(Generic[P]):
    def __init__(self) -> None:
        self.entries: dict[P, tuple[bytes, Ids]] = {}
        self._pages: dict[tuple[bytes, Ids], P] = {}
        self._after: dict[bytes, list[Ids]] = {}  # sorted, so the longest match is a neighbour

    def add(self, page: P, parent: bytes, ids: Ids) -> None:
        """Record what a page now holds, unless another page holds as much."""
        self.remove(page)
        if self.longest(parent, ids)[1] < len(ids):
            self.entries[page], self._pages[parent, ids] = (parent, ids), page
            insort(self._after.setdefault(parent, []), ids)

    def remove(self, page: P) -> None:
        if entry := self.entries.pop(page, None):
            parent, ids = entry
            del self._pages[entry], self._after[parent][bisect_left(self._after[parent], ids)]
            if not self._after[parent]:
                del self._after[parent]

    def longest(self, parent: bytes, ids: Ids) -> tuple[P | None, int]:
        """The page after `parent` that starts with most of `ids`, and how many. None if no page follows it."""
        known = self._after.get(parent, [])
        place = bisect_left(known, ids)
        if not (near := [(common_length(ids, held), held) for held in known[max(0, place - 1) : place + 1]]):
            return None, 0
        length, held = max(near)
        return self._pages[parent, held], length

    def check(self) -> None:
        assert self._pages == {entry: page for page, entry in self.entries.items()}
        assert sorted(self._pages) == [(parent, ids) for parent in sorted(self._after) for ids in self._after[parent]]
