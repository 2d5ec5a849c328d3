"""The sampler's stages. Each takes the candidates still in play and returns new ones; none changes its input."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels import sums
from tokenglass.kernels.elementary import Doubles

Indices = NDArray[np.intp]  # token ids, or places among the candidates


@dataclass(frozen=True)
class Candidates:
    ids: Indices  # ascending
    scores: Doubles
    known_best: float | None = None  # saves looking through the scores

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def best_score(self) -> float:
        return float(self.scores.max()) if self.known_best is None else self.known_best

    @cached_property
    def _weighed(self) -> tuple[Doubles, float]:
        return sums.weigh(self.scores, self.best_score)

    @property
    def weights(self) -> Doubles:
        """exp(score - best score)"""
        return self._weighed[0]

    @property
    def total(self) -> float:
        return self._weighed[1]

    @property
    def probabilities(self) -> Doubles:
        return self.weights / self.total

    def keep(self, places: Indices) -> "Candidates":
        return self if len(places) == len(self) else Candidates(self.ids[places], self.scores[places])

    def best(self, count: int) -> Indices:
        """The places of the `count` highest scores, best to worst. Ties go to the lowest id."""
        return sums.best_places(self.scores, min(count, len(self)))

    def rank(self, token: int) -> int | None:
        """A token's rank from 1, or None if it is out of play. Ties go to the lowest id."""
        for place in self.find([token])[0]:
            scores, own = self.scores, self.scores[place]
            return 1 + int(np.count_nonzero(scores[:place] >= own) + np.count_nonzero(scores[place:] > own))
        return None

    def find(self, ids: Sequence[int]) -> tuple[Indices, NDArray[np.bool_]]:
        """The places of those of `ids` that are still in play, and which those are."""
        places = np.minimum(np.searchsorted(self.ids, ids), len(self) - 1)
        present = self.ids[places] == ids
        return places[present], present


def bias(candidates: Candidates, biases: Mapping[int, float]) -> Candidates:
    places, present = candidates.find(list(biases))
    scores = candidates.scores.copy()
    scores[places] += np.array(list(biases.values()))[present]
    return Candidates(candidates.ids, scores)


def penalties(
    candidates: Candidates,
    seen: Sequence[int],
    written: Sequence[int],
    repetition: float,
    presence: float,
    frequency: float,
) -> Candidates:
    """Scale each token `seen` once for repetition, as transformers does. The other two count those `written`."""
    scores = candidates.scores.copy()
    places, _ = candidates.find(list(set(seen)))
    scores[places] = np.where(scores[places] > 0, scores[places] / repetition, scores[places] * repetition)
    counts = Counter(written)
    places, present = candidates.find(list(counts))
    scores[places] -= presence + frequency * np.array(list(counts.values()), np.float64)[present]
    return Candidates(candidates.ids, scores)


def grammar(candidates: Candidates, allowed: NDArray[np.bool_]) -> Candidates:
    """Keep the ids that are `allowed`. Unlike the other stages, this may remove the best token, or all."""
    return candidates.keep(np.flatnonzero(allowed[candidates.ids]))


def temperature(candidates: Candidates, value: float) -> Candidates:
    """Divide the scores; 0 is greedy. Subtracting the best first keeps the tiniest temperature safe."""
    if value == 0:
        return candidates.keep(np.array([candidates.scores.argmax()]))
    return Candidates(candidates.ids, sums.temper(candidates.scores, candidates.best_score, value), known_best=0.0)


def top_k(candidates: Candidates, count: int) -> Candidates:
    return candidates.keep(np.sort(candidates.best(count)))


def top_p(candidates: Candidates, share: float) -> Candidates:
    """The smallest set of best tokens whose weights, added from the largest down, reach `share` of the total."""
    weights, needed = candidates.weights, share * candidates.total
    # Tokens below this floor cannot add up to the rest, so they need no sorting unless rounding says otherwise.
    for floor in ((candidates.total - needed) / len(weights) / 2, 0.0):
        totals = sums.running_totals(np.sort(weights[weights >= floor])[::-1])
        if totals[-1] >= needed:
            break
    return top_k(candidates, int(np.searchsorted(totals, needed)) + 1)


def min_p(candidates: Candidates, share: float) -> Candidates:
    """Tokens at least `share` as probable as the best."""
    return candidates.keep(np.flatnonzero(candidates.weights >= share))
