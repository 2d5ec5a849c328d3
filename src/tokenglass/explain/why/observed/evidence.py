"""Tests on rates that may be looked at after every answer, and stopped as soon as they are clear.

Each is a likelihood ratio. If there is no difference, it ever reaches k with a chance of 1/k at most (Ville's
inequality). The one for two rates is from Turner, Ly and Grünwald, "Generic E-variables for exact sequential k-sample
tests that allow for optional stopping" (2024).
"""

import math
from collections.abc import Iterable, Sequence

Rates = tuple[float, float]  # of some words: without a change, and with it
Outcomes = tuple[bool, bool]  # whether an answer to each of those two requests had them

ESTABLISHED, CLEAR = 50, 20  # the ratios at which two requests differ, and at which a later test is decided
PLAUSIBLE: tuple[Rates, ...] = ((0.02, 0.98), (0.02, 0.7), (0.3, 0.98), (0.2, 0.8), (0.02, 0.35), (0.65, 0.98))
LARGEST_LOG = 500  # keeps a ratio within a float


def _log_chance(rate: float, came: bool) -> float:
    return math.log(rate if came else 1 - rate)


def evidence(pairs: Sequence[Outcomes], guesses: Sequence[Rates] = PLAUSIBLE) -> float:
    """Return how much likelier some pairs of answers are under two rates than under one, averaged over guesses."""

    def ratio(rates: Rates) -> float:
        seen = (both for pair in pairs for both in zip(rates, pair, strict=True))
        total = sum(_log_chance(rate, came) - _log_chance(sum(rates) / 2, came) for rate, came in seen)
        return math.exp(min(total, LARGEST_LOG))

    return sum(map(ratio, guesses)) / len(guesses)


def expected_rates(pairs: Sequence[Outcomes]) -> Rates:
    """Return the two rates to tell apart in later tests. A mix counts if it has most of the whole effect."""
    low, high = sorted((sum(own) + 0.5) / (len(pairs) + 1) for own in zip(*pairs, strict=True))
    return low, high - (high - low) / 4


def is_high(outcomes: Iterable[bool], rates: Rates) -> bool | None:
    """Take outcomes until it is clear which of two rates they have: Wald's test. None if they end before that."""
    total = 0.0
    for came in outcomes:
        total += _log_chance(rates[1], came) - _log_chance(rates[0], came)
        if abs(total) >= math.log(CLEAR):
            return total > 0
    return None
