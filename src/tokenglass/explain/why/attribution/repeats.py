"""Finding a fact that the context states more than once, so that leaving out any one statement changes little."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from tokenglass.explain.why.attribution.ablations import Ablations, logprob_at, stretch
from tokenglass.explain.why.attribution.omission import Piece, words_in
from tokenglass.explain.why.attribution.report import MATTERS, Omission
from tokenglass.explain.why.moved import FLOOR
from tokenglass.explain.why.search import minimal_sets
from tokenglass.explain.why.target import word_at, words_of

MOST_TRIALS, MOST_REPEATS = 24, 5  # a word that needs more follows from the context at large


def repeated_source(ablations: Ablations, pieces: Sequence[Piece], singly: Sequence[Omission]) -> list[Omission]:
    """Return the sentences that must all go before some word of the answer does, if no single omission removes it.

    `pieces` are all sentences but the question. The word is found by leaving them all out.
    """
    run = ablations.run

    @cache
    def without(some: frozenset[Piece]) -> Omission:
        return ablations.leave_out([(Omission("context", f"{len(some):,} sentences", None, ""), some)])[0]

    def loss(omission: Omission, word: range) -> float:
        if (again := omission.run) is None:
            return 0.0
        steps = [n for n in word if n in ablations.steps]
        own, other = (max(math.log(FLOOR), math.fsum(logprob_at(r, n) for n in steps)) for r in (run, again))
        return own - other

    losses = {word: loss(without(frozenset(pieces)), word) for word in words_of(run)}
    least = max(MATTERS, max(losses.values()) / 2)
    unexplained = [w for w, lost in losses.items() if lost >= least and all(loss(o, w) < lost / 2 for o in singly)]
    if (word := max(unexplained, key=losses.__getitem__, default=None)) is None:
        return []

    def removes(some: Collection[Piece]) -> bool | None:
        omission = without(frozenset(some))
        return None if omission.run is None else loss(omission, word) >= losses[word] / 2

    wanted = words_in([word_at(run, word)])
    holding = [piece for piece in pieces if wanted & words_in([stretch([piece]).text])]  # a short cut, if it is right
    finding = minimal_sets(holding if holding and removes(holding) else pieces, removes, MOST_TRIALS)
    if not (found := finding.sets[0]) <= finding.needed or not 1 < len(found) <= MOST_REPEATS:
        return []
    texts = {stretch([piece]).text.strip() for piece in found}
    if any(o.text.strip() in texts and o.weight >= without(found).weight / 2 for o in singly):
        return []  # the answer rests on that one, and the others merely share a word with it
    names = ("source", "name", "characters", "text")
    return [replace(without(found), **{n: getattr(stretch([p]), n) for n in names}) for p in pieces if p in found]
