"""What a run left out, as a tree of shared contents.

Each run of a long chat lists all the turns that it lacked. A list is cut at powers of two, so a longer one has the
same subtrees: of 8, 8 and 3 items, the first 16 are one subtree in this run and in every later one.
"""

import hashlib
from collections.abc import Callable, Iterator
from itertools import takewhile
from operator import is_
from sqlite3 import Connection
from typing import Any

import msgspec

from tokenglass.runs.record import Run, hash_of_text
from tokenglass.runs.store import contents
from tokenglass.runs.store.contents import Content, Ref, expand, squeeze
from tokenglass.runs.store.excerpts import Excerpts
from tokenglass.runs.versions import written_fields

LEAF = 8  # items


def _hashed(item: dict[str, Any]) -> dict[str, Any]:
    """Return the entry of `prompt.left_out` that goes with one of `request.left_out`."""
    return {key: item[key] for key in ("source", "name", "reason")} | {"hash": hash_of_text(item["text"])}


def _halves(start: int, end: int) -> list[tuple[int, int]]:
    cut = start + (1 << ((end - start - 1).bit_length() - 1))
    return [(start, cut), (cut, end)]


class TreeKeys:
    """The hashes by which a run's subtrees are found. It takes over those that the run `before` has in common."""

    def __init__(self, run: Run, before: "TreeKeys | None" = None) -> None:
        self.format, self.items = run.format, run.request.left_out
        self.hashed = run.prompt.left_out[: len(self.items)]
        self._known: dict[tuple[int, int], bytes] = {}
        if before and before.format == self.format:
            pairs = (self.items, before.items), (self.hashed, before.hashed)
            same = min(sum(takewhile(bool, map(is_, *pair))) for pair in pairs)
            self._known = {span: key for span, key in before._known.copy().items() if span[1] <= same}

    def key(self, start: int, end: int) -> bytes:
        if (start, end) not in self._known:
            halves = [self.key(*half) for half in _halves(start, end)] if end - start > LEAF else None
            value = halves or (self.format, self.items[start:end], self.hashed[start:end])
            self._known[start, end] = hashlib.sha256(msgspec.msgpack.encode(value)).digest()
        return self._known[start, end]


def share_tree(db: Connection, keys: TreeKeys, excerpts: Excerpts) -> int:
    """Keep `request.left_out`, with as many entries of `prompt.left_out`, and return the root's number."""

    def node(start: int, end: int) -> int:
        if number := contents.known_as(db, key := keys.key(start, end)):
            return number
        if end - start > LEAF:
            halves = [node(*half) for half in _halves(start, end)]
            return contents.share_as(db, key, squeeze({"halves": halves}), halves)
        items, hashed = keys.items[start:end], keys.hashed[start:end]
        written, refs = [written_fields(item, keys.format) for item in items], list(map(excerpts.share, items))
        leaf = {"items": [item | {"text": ref} for item, ref in zip(written, refs, strict=True)]}
        if (given := [written_fields(entry, keys.format) for entry in hashed]) != list(map(_hashed, written)):
            leaf["hashed"] = given
        return contents.share_as(db, key, squeeze(leaf), map(contents.number_in, refs))

    return node(0, len(keys.items))


def restore(data: dict[str, Any], root: int, content: Callable[[Ref], Content]) -> None:
    """Put a tree's two lists back into a run's data."""

    def leaves(number: int) -> Iterator[dict[str, Any]]:
        node = expand(content(number))
        for half in node.get("halves", ()):
            yield from leaves(half)
        if "items" in node:
            yield node

    items, hashed = list[dict[str, Any]](), list[dict[str, Any]]()
    for leaf in leaves(root):
        own = [item | {"text": content(item["text"])} for item in leaf["items"]]
        items += own
        hashed += leaf["hashed"] if "hashed" in leaf else map(_hashed, own)
    data["request"]["left_out"], data["prompt"]["left_out"] = items, [*hashed, *data["prompt"]["left_out"]]
