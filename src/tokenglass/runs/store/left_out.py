"""What a run left out, as a tree of shared contents.

Each run of a long chat lists all the turns that it lacked. A list is cut at powers of two, so a longer one has the
same subtrees: of 8, 8 and 3 items, the first 16 are one subtree in this run and in every later one.
"""

import hashlib
from collections.abc import Callable, Iterator
from sqlite3 import Connection
from typing import Any

import msgspec

from tokenglass.runs.record import LeftOut, Run, Withheld, hash_of_text
from tokenglass.runs.store import contents
from tokenglass.runs.store.contents import Content, Ref, expand, squeeze
from tokenglass.runs.store.excerpts import Excerpts
from tokenglass.runs.versions import written_fields

LEAF = 8  # items


def _hashed(item: dict[str, Any]) -> dict[str, Any]:
    """Return the entry of `prompt.left_out` that goes with one of `request.left_out`."""
    return {key: item[key] for key in ("source", "name", "reason")} | {"hash": hash_of_text(item["text"])}


def share_tree(db: Connection, run: Run, excerpts: Excerpts) -> int:
    """Keep `request.left_out`, with as many entries of `prompt.left_out`, and return the root's number."""

    def node(items: tuple[Withheld, ...], hashed: tuple[LeftOut, ...]) -> int:
        key = hashlib.sha256(msgspec.msgpack.encode((run.format, items, hashed))).digest()
        if number := contents.known_as(db, key):
            return number
        if len(items) > LEAF:
            cut = 1 << ((len(items) - 1).bit_length() - 1)
            halves = [node(items[:cut], hashed[:cut]), node(items[cut:], hashed[cut:])]
            return contents.share_as(db, key, squeeze({"halves": halves}), halves)
        written, refs = [written_fields(item, run.format) for item in items], list(map(excerpts.share, items))
        leaf = {"items": [item | {"text": ref} for item, ref in zip(written, refs, strict=True)]}
        if (given := [written_fields(entry, run.format) for entry in hashed]) != list(map(_hashed, written)):
            leaf["hashed"] = given
        return contents.share_as(db, key, squeeze(leaf), map(contents.number_in, refs))

    return node(run.request.left_out, run.prompt.left_out[: len(run.request.left_out)])


def restore(data: dict[str, Any], root: int, content: Callable[[Ref], Content]) -> None:
    """Put a tree's two lists back into a run's data."""

    def leaves(number: int) -> Iterator[dict[str, Any]]:
        node = expand(content(number))
        for half in node.get("halves", ()):
            yield from leaves(half)
        if "items" in node:
            yield node

    items, hashed = [], []
    for leaf in leaves(root):
        own = [item | {"text": content(item["text"])} for item in leaf["items"]]
        items += own
        hashed += leaf["hashed"] if "hashed" in leaf else map(_hashed, own)
    data["request"]["left_out"], data["prompt"]["left_out"] = items, [*hashed, *data["prompt"]["left_out"]]
