"""Which page holds which ids. It knows names and ids, and nothing of memory.

A name stands for all the ids up to the end of a full page. Exactness makes any page with the same ids after the same
name as good as any other.
"""

import hashlib
import struct
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Generic, TypeVar

Ids = tuple[int, ...]
START = b""  # the name of no ids at all
P = TypeVar("P")


def prefix_hash(name: bytes, ids: Sequence[int]) -> bytes:
    return hashlib.sha256(name + struct.pack(f"{len(ids)}q", *ids)).digest()


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class PrefixIndex(Generic[P]):
    def __init__(self) -> None:
        self.entries: dict[P, tuple[bytes, Ids]] = {}
        self._pages: dict[tuple[bytes, Ids], P] = {}
        self._after: dict[bytes, list[Ids]] = {}  # sorted, so the longest match is a neighbour

    def add(self, page: P, name: bytes, ids: Ids) -> None:
        """Replaces what the page was known to hold. Nothing is added where another page holds as much."""
        self.remove(page)
        if self.longest(name, ids)[1] < len(ids):
            self.entries[page], self._pages[name, ids] = (name, ids), page
            insort(self._after.setdefault(name, []), ids)

    def remove(self, page: P) -> None:
        if entry := self.entries.pop(page, None):
            name, ids = entry
            del self._pages[entry], self._after[name][bisect_left(self._after[name], ids)]
            if not self._after[name]:
                del self._after[name]

    def longest(self, name: bytes, ids: Ids) -> tuple[P | None, int]:
        """The page after `name` that opens with most of `ids`, and how many. None if no page follows that name."""
        known = self._after.get(name, [])
        place = bisect_left(known, ids)
        if not (near := [(common_length(ids, held), held) for held in known[max(0, place - 1) : place + 1]]):
            return None, 0
        length, held = max(near)
        return self._pages[name, held], length

    def check(self) -> None:
        assert self._pages == {entry: page for page, entry in self.entries.items()}
        assert sorted(self._pages) == [(name, ids) for name in sorted(self._after) for ids in self._after[name]]
