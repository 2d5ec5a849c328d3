"""Finding the smallest sets of changes that flip an outcome. Nothing here knows what a change is."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Finding(Generic[T]):
    sets: tuple[frozenset[T], ...]  # the smallest that are known to flip
    needed: frozenset[T]  # the members without which such a set is known not to flip
    complete: bool  # every set of that size or less was tested
    ran_out: bool
    rest_flips: bool | None  # all the other changes together; None if there are none, or they were not tested


class _Trials(Generic[T]):
    def __init__(self, changes: Sequence[T], flips: Callable[[frozenset[T]], bool | None], budget: int) -> None:
        self.known: dict[frozenset[T], bool | None] = {frozenset(): False, frozenset(changes): True}
        self.left, self.ran_out, self._flips = budget, False, flips

    def __call__(self, swapped: Iterable[T]) -> bool | None:
        if (key := frozenset(swapped)) not in self.known:
            if not self.left:
                self.ran_out = True
                return None
            self.left -= 1
            self.known[key] = self._flips(key)
        return self.known[key]


def _shrunk(changes: Sequence[T], trial: _Trials[T]) -> list[T]:
    """Drop halves, then quarters and so on, while the rest still flips. No member of what is left can go."""
    kept, size = list(changes), len(changes)
    while True:
        size, before = (size + 1) // 2, list(kept)
        for at in range(0, len(before), size):
            if trial(rest := [change for change in kept if change not in before[at : at + size]]):
                kept = rest
        if trial.ran_out or (size == 1 and kept == before):
            return kept


def smallest_sets(changes: Sequence[T], flips: Callable[[frozenset[T]], bool | None], budget: int) -> Finding[T]:
    """Find the smallest sets that flip, given that all changes together do. `flips` gives None if it cannot tell.

    Sets are tried by size. If the budget cannot cover them all, the whole set is shrunk early on, which takes few
    trials and leaves a good answer for when the budget runs out.
    """
    trial, complete = _Trials(changes, flips, budget), True
    for size in range(1, len(changes) + 1):
        if 2 ** len(changes) - 2 > budget and size == (1 if 2 * len(changes) > budget else 2):
            trial(set(changes) - set(_shrunk(changes, trial)))
        results = []
        for swapped in combinations(changes, size):
            results.append(trial(swapped))
            if trial.ran_out:
                break
        complete &= None not in results
        if True in results or trial.ran_out:
            break
    flipping = [swapped for swapped, flipped in trial.known.items() if flipped]
    sets = tuple(swapped for swapped in flipping if len(swapped) == min(map(len, flipping)))
    needed = frozenset(change for found in sets for change in found if trial(found - {change}) is False)
    rest, ran_out = frozenset(changes).difference(*sets), trial.ran_out
    return Finding(sets, needed, complete, ran_out, trial(rest) if rest else None)


def minimal_sets(
    changes: Sequence[T], flips: Callable[[frozenset[T]], bool | None], budget: int, likely: Sequence[T] = ()
) -> Finding[T]:
    """Find a set that flips and has no needless member, then another among the rest, for as long as the rest flips.

    One cause among n changes takes about 2 log n trials. The early changes are dropped first, so that in a text the
    trials share a long prefix. The `likely` ones are tried first, which saves trials and assumes nothing.
    """
    trial, rest, sets = _Trials(changes, flips, budget), list(changes), list[frozenset[T]]()
    while rest and trial(rest):
        sets.append(frozenset(_shrunk(likely if not sets and trial(likely) else rest, trial)))
        rest = [change for change in rest if change not in sets[-1]]
    needed = frozenset(change for found in sets for change in found if trial(found - {change}) is False)
    complete = not trial.ran_out and None not in trial.known.values()
    return Finding(tuple(sets), needed, complete, trial.ran_out, trial(rest) if rest else None)
