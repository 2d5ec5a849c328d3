"""Counting every n-gram of a corpus, one length at a time, by sorting."""

from collections.abc import Sequence

import numpy as np

from tokenglass.models.ngram import Integers, Level
from tokenglass.train.encoding import Encoded, Ids

PLAIN_DISCOUNTS = (0.5, 1.0, 1.5)  # where there is too little text to estimate them


def _distinct(keys: Integers) -> tuple[Integers, Integers, Ids]:
    """Return the distinct keys, their counts and the inverse, as np.unique does, in half the memory."""
    order = keys.argsort()
    keys = keys[order]
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    distinct, places = keys[is_new], np.empty(len(keys), np.int32)
    places[order] = is_new.cumsum(dtype=np.int32) - 1
    return distinct, np.diff(np.flatnonzero(is_new), append=len(keys)), places


def count_levels(encoded: Encoded, order: int, width: int, bos: int | None, *, continuations: bool) -> list[Level]:
    """Count the n-grams of each length up to `order`. None spans two texts.

    With `continuations`, an n-gram below the order counts the different tokens before it, as Kneser-Ney asks.
    """
    ids = encoded.ids
    inner = np.ones(len(ids), bool)
    inner[encoded.starts[encoded.starts < len(ids)]] = False
    keys, counts = [np.arange(width)], [np.bincount(ids, minlength=width)]
    places, ends_here = ids, np.ones(len(ids), bool)  # at each position: which n-gram ends there, and whether one does
    for _ in range(1, order):
        longer = inner & np.roll(ends_here, 1)
        distinct, times, found = _distinct(np.roll(places, 1)[longer].astype(np.int64) * width + ids[longer])
        if continuations:
            endings = np.empty(len(distinct), np.int32)
            endings[found] = places[longer]
            counts[-1] = np.bincount(np.concatenate([endings, places[ends_here & ~longer]]), minlength=len(keys[-1]))
        keys.append(distinct)
        counts.append(times)
        places, ends_here = np.zeros(len(ids), np.int32), longer
        places[longer] = found
    if bos is not None:
        counts[0][bos] -= np.count_nonzero(ids[~inner] == bos)  # it starts a text, and is not predicted there
    return [Level(k, c.astype(np.uint32)) for k, c in zip(keys, counts, strict=True)]


def estimate_discounts(levels: Sequence[Level]) -> tuple[tuple[float, float, float], ...]:
    """Estimate the discounts as Chen and Goodman do, from how many n-grams were seen one to four times."""
    found = []
    for level in levels:
        n, discounts = [int(np.count_nonzero(level.counts == times)) for times in range(5)], PLAIN_DISCOUNTS
        if all(n[1:]):
            once, twice, more = (k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3))
            discounts = (once, twice, more) if min(once, twice, more) > 0 else discounts
        found.append(discounts)
    return tuple(found)
