"""Lining up the messages and documents of two requests, so that each can be swapped by itself."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from tokenglass.prompt.assembly import label_messages
from tokenglass.prompt.messages import Message
from tokenglass.runs.record import Document

Pair = tuple[int | None, int | None]  # places in the two lists; None where one has no counterpart


def _by_likeness(keys: Sequence[Sequence[Hashable]], a: range, b: range) -> list[Pair]:
    matcher = SequenceMatcher(None, [keys[0][n] for n in a], [keys[1][n] for n in b])
    return [pair for _, i, j, k, m in matcher.get_opcodes() for pair in zip_longest(a[i:j], b[k:m])]


def align_messages(a: Sequence[Message], b: Sequence[Message]) -> list[Pair]:
    """Pair system prompt with system prompt, question with question, and the rest by likeness."""

    def stretches(messages: Sequence[Message]) -> list[range]:
        labels = label_messages(messages)
        system = int(labels[:1] == [("system", "system")])
        question = labels.index(("user", "user")) if ("user", "user") in labels else len(labels)
        after = min(question + 1, len(labels))
        return [range(system), range(system, question), range(question, after), range(after, len(labels))]

    keys = [[json.dumps(message) for message in messages] for messages in (a, b)]
    return [pair for ranges in zip(stretches(a), stretches(b), strict=True) for pair in _by_likeness(keys, *ranges)]


def align_alike(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    return _by_likeness((a, b), range(len(a)), range(len(b)))


def _numbered(names: Iterable[str]) -> dict[tuple[str, int], int]:
    seen: Counter[str] = Counter()
    places = {}
    for place, name in enumerate(names):
        places[name, seen[name]] = place
        seen[name] += 1
    return places


def align_names(a: Iterable[str], b: Iterable[str]) -> list[Pair]:
    in_a, in_b = _numbered(a), _numbered(b)
    return [(in_a.get(key), in_b.get(key)) for key in in_a | in_b]


def align_documents(a: Sequence[Document], b: Sequence[Document]) -> list[Pair]:
    """Pair documents by name, or else by place."""
    in_a, in_b = _numbered(d.name for d in a), _numbered(d.name for d in b)
    partner = {place: in_b[key] for key, place in in_a.items() if key in in_b}
    free = set(range(len(b))) - set(partner.values())
    for place in range(len(a)):
        if place not in partner and (spot := partner.get(place - 1, place - 1) + 1) in free:
            partner[place] = spot
            free.remove(spot)
    return [*((place, partner.get(place)) for place in range(len(a))), *((None, place) for place in sorted(free))]


def merged_order(first: Sequence[int], other: Sequence[int]) -> tuple[int, ...]:
    """`first`, with what only `other` has put after its neighbour there: [1, 3] and [1, 2, 3] give (1, 2, 3)."""
    order = list(first)
    for n, item in enumerate(other):
        if item not in first:
            order.insert(order.index(other[n - 1]) + 1 if n else 0, item)
    return tuple(order)
