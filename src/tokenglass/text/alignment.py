"""Pairing the items of two lists, of which some were edited, moved, added or removed."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

ALIKE = 0.6  # the share of their words that two texts must have in common to be versions of one
MOST_PAIRS = 250_000  # of edited items that are compared; beyond that they are paired by place alone
Partners = dict[int, int]  # from a place in one list to a place in the other


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\u2e80-\ud7ff]|[^\W\u2e80-\ud7ff]+", text.lower()))  # CJK has no spaces


def _shared(a: frozenset[str], b: frozenset[str]) -> float:
    return 2 * len(a & b) / (len(a) + len(b) or 1)


def _unpaired(partners: Partners, a: int, b: int) -> tuple[list[int], list[int]]:
    return sorted(set(range(a)) - partners.keys()), sorted(set(range(b)) - set(partners.values()))


def in_order(partners: Partners) -> list[tuple[int, int]]:
    """Return the most pairs that keep their order in both lists. The others have moved."""
    ends: list[int] = []  # for each length, the lowest place that a run of that length can end on
    runs: list[tuple[int, int, int]] = []  # each pair, and the length of the run before it
    for i, j in sorted(partners.items()):
        length = bisect_left(ends, j)
        ends[length : length + 1] = [j]
        runs.append((i, j, length))
    kept: list[tuple[int, int]] = []
    for i, j, length in reversed(runs):
        if length == len(ends) - len(kept) - 1:
            kept.append((i, j))
    return kept[::-1]


def gaps(kept: Sequence[tuple[int, int]], a: int, b: int) -> Iterator[tuple[range, range]]:
    """Yield the places before each pair that is `kept`, and then those up to the lengths `a` and `b`."""
    for (i, j), (next_i, next_j) in zip([(-1, -1), *kept], [*kept, (a, b)], strict=True):
        yield range(i + 1, next_i), range(j + 1, next_j)


def pair_texts(a: Sequence[str], b: Sequence[str]) -> Partners:
    """Pair texts that are equal, then those that are alike, then those that stand in each other's place."""
    blocks = SequenceMatcher(None, a, b).get_matching_blocks()
    partners = {i + n: j + n for i, j, size in blocks for n in range(size)}
    old, new = _unpaired(partners, len(a), len(b))
    places = defaultdict[str, deque[int]](deque)
    for j in new:
        places[b[j]].append(j)
    partners |= {i: places[a[i]].popleft() for i in old if places[a[i]]}

    old, new = _unpaired(partners, len(a), len(b))
    if len(old) * len(new) <= MOST_PAIRS:
        in_a, free = {i: _words(a[i]) for i in old}, {j: _words(b[j]) for j in new}
        for share, _, i, j in sorted((-_shared(in_a[i], free[j]), abs(i - j), i, j) for i in old for j in new):
            if -share >= ALIKE and i not in partners and j in free:
                partners[i] = j
                del free[j]

    taken = set(partners.values())
    for in_place_of, standing in gaps(in_order(partners), len(a), len(b)):
        partners |= zip(
            [i for i in in_place_of if i not in partners], (j for j in standing if j not in taken), strict=False
        )
    return partners


def are_related(a: str, b: str) -> bool:
    """Whether two texts share enough words for a comparison word by word to mean something."""
    return _shared(_words(a), _words(b)) >= ALIKE / 2
