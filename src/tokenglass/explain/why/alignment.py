"""Lining up the messages and documents of two requests, so that each can be swapped by itself."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from tokenglass.prompt.assembly import label_messages
from tokenglass.prompt.messages import Message, called_function
from tokenglass.runs.record import Document
from tokenglass.text.alignment import gaps, in_order, pair_texts

Pair = tuple[int | None, int | None]  # places in the two lists; None where one has no counterpart
Messages = tuple[Message, ...]


def align_alike(a: Sequence[str], b: Sequence[str]) -> list[Pair]:
    """Pair texts by likeness, keeping the order of both lists."""
    pairs: list[Pair] = []
    for old, new in gaps(in_order(pair_texts(a, b)), len(a), len(b)):
        pairs += [*zip_longest(old, new), (old.stop, new.stop)]
    return pairs[:-1]


def with_results(messages: Sequence[Message]) -> list[range]:
    """Group the places of messages, so that a call comes with the results that follow it."""
    starts = [n for n, message in enumerate(messages) if message["role"] != "tool" or not n]
    return list(map(range, starts, [*starts[1:], len(messages)]))


def calls_of(messages: Messages) -> list[dict[str, Any]]:
    """Return the names and arguments of the calls that some messages make."""
    functions = (called_function(call) for message in messages for call in message.get("tool_calls", ()))
    return [{"name": function["name"], "arguments": function.get("arguments")} for function in functions]


def call_ids(messages: Messages) -> list[str]:
    return [str(call["id"]) for message in messages for call in message.get("tool_calls", ()) if "id" in call]


def with_ids(messages: Messages, ids: Sequence[str]) -> Messages:
    """Give the calls these ids, and their results too."""
    new = dict(zip(call_ids(messages), ids, strict=False))

    def renamed(item: dict[str, Any], key: str) -> dict[str, Any]:
        return item | {key: new[str(item[key])]} if str(item.get(key)) in new else item

    calls = ({"tool_calls": [renamed(c, "id") for c in m["tool_calls"]]} if "tool_calls" in m else {} for m in messages)
    return tuple(renamed(message, "tool_call_id") | own for message, own in zip(messages, calls, strict=True))


def align_messages(a: Sequence[Messages], b: Sequence[Messages]) -> list[Pair]:
    """Pair system prompt with system prompt, question with question, and the rest by likeness."""

    def stretches(groups: Sequence[Messages]) -> list[range]:
        labels = label_messages([group[0] for group in groups])
        system = int(labels[:1] == [("system", "system")])
        question = labels.index(("user", "user")) if ("user", "user") in labels else len(labels)
        after = min(question + 1, len(labels))
        return [range(system), range(system, question), range(question, after), range(after, len(labels))]

    def key(group: Messages) -> str:
        calls = [[*call.values()] for call in calls_of(group)]
        return json.dumps(calls, ensure_ascii=False) if calls else f"{group[0]['role']} {group[0]['content']}"

    return [
        (None if i is None else old[i], None if j is None else new[j])
        for old, new in zip(stretches(a), stretches(b), strict=True)
        for i, j in align_alike([key(a[n]) for n in old], [key(b[n]) for n in new])
    ]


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
