"""The edits between two texts or JSON values, and the value that results from making only some of them.

A text is cut into passages, lines, sentences and then words, and JSON by path. Making no edit gives the first value
exactly, and making all gives the second.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, count, product
from typing import Any

from tokenglass.text.alignment import Partners, are_related, gaps, in_order, pair_texts
from tokenglass.text.sentences import aligned, sentences

ABSENT: Any = object()  # in place of a value that one side lacks
DEEPEST, MOST_WORDS = 32, 2000  # beyond these, a value or a sentence is one edit
Build = Callable[[Collection[int]], Any]  # gives a value, with the atoms of these numbers made
Item = tuple[str, Any]  # a path, and the value there

_RULE = re.compile(r"(?:\r?\n)+[-=*#_]{3,}(?:\r?\n)+")  # as frameworks draw between passages
_WORD = re.compile(r"\w+\s*|\W\s*")
_JSON_STYLES = [
    partial(json.dumps, indent=indent, separators=separators, ensure_ascii=escaped)
    for (indent, separators), escaped in product(
        ((None, None), (None, (",", ":")), (2, None), (4, None)), (False, True)
    )
]


@dataclass(frozen=True)
class Edit:
    kind: str  # changed, added, removed or moved
    before: str  # the sentence around it; empty if it is added
    after: str
    path: str  # within JSON, such as rooms[2].price
    atoms: frozenset[int]  # the smallest edits that it consists of
    finer: tuple["Edit", ...] = ()  # a changed sentence's words, or an added or removed passage's sentences
    words: tuple[str, str] | None = None  # if it is some words of its sentence: those, before and after


def _shown(value: Any, path: str) -> str:
    """Return prose as it is, and any other value as JSON after its path."""
    if value is ABSENT:
        return ""
    if isinstance(value, str) and not (path and _is_scalar(value)):
        return value.strip() or value
    return f"{path}: " * bool(path) + json.dumps(value, ensure_ascii=False, default=str)


def _is_scalar(text: str) -> bool:
    return len(text.split()) < 4 and len(text) < 80


def _as_json(a: str, b: str) -> tuple[Any, Any, Callable[[Any], str]] | None:
    """Return two texts' values and a writer that gives both texts again, if they are JSON and there is one."""
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", a + b))
    if a.startswith(("{", "[")) and max(depths) < DEEPEST:
        with suppress(ValueError, RecursionError):
            old, new = json.loads(a), json.loads(b)
            return next(((old, new, write) for write in _JSON_STYLES if (write(old), write(new)) == (a, b)), None)
    return None


def _cut(a: str, b: str) -> tuple[list[str], list[str], str] | None:
    """Cut two texts into the largest units that both have, or else either. Also returns what joins the units."""
    for shared, joint in product((all, any), (*_RULE.findall(a)[:1], "\r\n\r\n", "\n\n", "\r\n", "\n")):
        if shared(joint in text for text in (a, b)):
            return a.split(joint), b.split(joint), joint
    old, new = sentences(a), sentences(b)
    if max(len(old), len(new)) < 2:
        return None
    if all(sentence.endswith(" ") for sentence in (*old[:-1], *new[:-1])):  # or the last would differ once moved
        return [s[:-1] for s in old[:-1]] + old[-1:], [s[:-1] for s in new[:-1]] + new[-1:], " "
    return old, new, ""


class Diff:
    """The `edits` from one value to another, in the order of the text. `apply(atoms)` makes some of them."""

    def __init__(self, a: Any, b: Any) -> None:
        self.edits: list[Edit] = []
        self._numbers = count()
        self.apply = self._value(a, b, "", 0)
        self._join_moves()

    def _edit(self, a: Any, b: Any, path: str, finer: Sequence[Edit] = ()) -> Edit:
        before, after = _shown(a, path), _shown(b, path)
        kind = "added" if a is ABSENT else "removed" if b is ABSENT else "changed"
        atoms = frozenset(atom for edit in finer for atom in edit.atoms) or frozenset({next(self._numbers)})
        texts = (a, b) if before == after and isinstance(a, str) and isinstance(b, str) else (before, after)
        return Edit(kind, *texts, path, atoms, tuple(finer) if len(finer) > 1 else ())

    def _value(self, a: Any, b: Any, path: str, depth: int) -> Build:
        if repr(a) == repr(b):  # unlike ==, it tells 1 from 1.0 and one order of keys from another
            return lambda made: a
        if depth < DEEPEST:
            if isinstance(a, dict) and isinstance(b, dict):
                return self._object(a, b, path, depth + 1)
            if isinstance(a, list) and isinstance(b, list):
                old, new = ([(f"{path}[{n}]", item) for n, item in enumerate(own)] for own in (a, b))
                items = self._items(old, new, pair_texts([*map(repr, a)], [*map(repr, b)]), depth + 1)
                return lambda made: [value for _, value in items(made)]
            if isinstance(a, str) and isinstance(b, str) and a and b:
                return self._text(a, b, path, depth + 1)
            if any(isinstance(text, str) and len(sentences(text)) > 1 for text in (a, b)) and ABSENT in (a, b):
                return self._passage(a, b, path)
        self.edits.append(edit := self._edit(a, b, path))
        return lambda made: b if _is_made(edit, made) else a

    def _object(self, a: dict[str, Any], b: dict[str, Any], path: str, depth: int) -> Build:
        prefix, places = f"{path}." * bool(path), {key: j for j, key in enumerate(b)}
        old, new = ([(prefix + key, value) for key, value in own.items()] for own in (a, b))
        items = self._items(old, new, {i: places[key] for i, key in enumerate(a) if key in places}, depth)
        return lambda made: {place.removeprefix(prefix): value for place, value in items(made)}

    def _text(self, a: str, b: str, path: str, depth: int) -> Build:
        if parsed := _as_json(a, b):
            value, write = self._value(parsed[0], parsed[1], path, depth), parsed[2]
            return lambda made: write(value(made))
        if not (units := _cut(a, b)):
            return self._sentence(a, b, path)
        old, new, joint = units
        items = self._items([(path, u) for u in old], [(path, u) for u in new], pair_texts(old, new), depth, joint)
        return lambda made: joint.join(value for _, value in items(made))

    def _passage(self, a: Any, b: Any, path: str) -> Build:
        """Compare a text with its absence. Each sentence can come or go by itself."""
        added = a is ABSENT
        parts = sentences(b if added else a)
        finer = [self._edit(ABSENT if added else part, part if added else ABSENT, path) for part in parts]
        self.edits.append(self._edit(a, b, path, finer))
        return lambda made: (
            "".join(p for p, e in zip(parts, finer, strict=True) if _is_made(e, made) == added) or ABSENT
        )

    def _sentence(self, a: str, b: str, path: str) -> Build:
        old, new, stretches = _WORD.findall(a), _WORD.findall(b), [(a, b)]
        if max(len(old), len(new)) <= MOST_WORDS and are_related(a, b):
            stretches = [("".join(before), "".join(after)) for before, after in aligned(old, new, autojunk=False)]
        finer = {
            n: replace(self._edit(a, b, path), words=(before.strip(), after.strip()))
            for n, (before, after) in enumerate(stretches)
            if before != after
        }
        self.edits.append(self._edit(a, b, path, [*finer.values()]))
        return lambda made: "".join(pair[n in finer and _is_made(finer[n], made)] for n, pair in enumerate(stretches))

    def _items(
        self, a: Sequence[Item], b: Sequence[Item], partners: Partners, depth: int, joint: str = ""
    ) -> Callable[[Collection[int]], list[Item]]:
        """Merge two lists into one of places. An item that moved has two, and its move decides which it fills."""
        kept, sources = in_order(partners), {j: i for i, j in partners.items()}
        moves = self._moves(b, partners, dict(kept), joint)
        places: list[tuple[str, Build, Edit | None, bool]] = []  # the last two: a move, and whether it ends here
        builds: dict[int, Build] = {}

        def add_paired(i: int, ends_here: bool) -> None:
            if (move := moves.get(i)) and i not in builds and moves.get(i - 1) is not move:
                self.edits.append(move)
            if i not in builds:
                builds[i] = self._value(a[i][1], b[partners[i]][1], b[partners[i]][0], depth)
            places.append((a[i][0], builds[i], move, ends_here))

        for old, new in gaps(kept, len(a), len(b)):
            for i in old:
                if i in partners:
                    add_paired(i, False)
                else:
                    places.append((a[i][0], self._value(a[i][1], ABSENT, a[i][0], depth), None, False))
            for j in new:
                if j in sources:
                    add_paired(sources[j], True)
                else:
                    places.append((b[j][0], self._value(ABSENT, b[j][1], b[j][0], depth), None, False))
            if old.stop < len(a):
                add_paired(old.stop, False)

        def build(made: Collection[int]) -> list[Item]:
            filled = (place for place in places if place[2] is None or _is_made(place[2], made) == place[3])
            return [(path, value) for path, item, _, _ in filled if (value := item(made)) is not ABSENT]

        return build

    def _moves(self, b: Sequence[Item], partners: Partners, kept: Partners, joint: str) -> dict[int, Edit]:
        """Return the move of each item that is not kept in order. Neighbours that travel together share one."""
        blocks: list[list[int]] = []
        for i in sorted(partners.keys() - kept.keys()):
            if blocks and blocks[-1][-1] == i - 1 and partners[i - 1] == partners[i] - 1:
                blocks[-1].append(i)
            else:
                blocks.append([i])
        moves: dict[int, Edit] = {}
        for block in blocks:
            items = [b[partners[i]] for i in block]
            text = (joint or " ").join(_shown(value, path) for path, value in items)
            moves |= dict.fromkeys(block, Edit("moved", text, text, items[0][0], frozenset({next(self._numbers)})))
        return moves

    def _join_moves(self) -> None:
        """Make one move of a text that is removed in one paragraph and added in another."""
        added = {edit.after: n for n, edit in enumerate(self.edits) if edit.kind == "added" and edit.after.strip()}
        gone = set()
        for n, edit in enumerate(self.edits):
            if edit.kind == "removed" and (other := added.pop(edit.before, None)) is not None:
                self.edits[n] = Edit("moved", edit.before, edit.before, edit.path, edit.atoms | self.edits[other].atoms)
                gone.add(other)
        self.edits = [edit for n, edit in enumerate(self.edits) if n not in gone]


def _is_made(edit: Edit, made: Collection[int]) -> bool:
    return min(edit.atoms) in made
