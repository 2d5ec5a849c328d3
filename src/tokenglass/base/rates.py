"""Rates and their 95% intervals. The case is the unit, since samples of one case tend to pass or fail together."""

import math
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)
Interval = tuple[float, float]


def wilson(rate: float, trials: float) -> Interval:
    centre = (rate + Z * Z / (2 * trials)) / (1 + Z * Z / trials)
    reach = Z * math.sqrt(rate * (1 - rate) / trials + (Z / (2 * trials)) ** 2) / (1 + Z * Z / trials)
    return 0.0 if rate == 0 else centre - reach, 1.0 if rate == 1 else centre + reach


def rate_interval(cases: int, total: float, squares: float, samples: int) -> Interval:
    """Return Wilson's interval, for as many independent trials as would vary like the cases' scores do.

    A score is the share of a case's samples that passed; `total` and `squares` sum the scores and their squares.
    Scores that are all 0 or 1 count as one trial each, however many samples gave them. A few imagined cases, half of
    them 0 and half 1, keep a handful of like scores from passing for certainty.
    """
    mean = (total + Z * Z / 2) / (cases + Z * Z)
    variance = (squares + Z * Z / 2) / (cases + Z * Z) - mean * mean
    return wilson(total / cases, min(max(cases * mean * (1 - mean) / variance, cases), max(cases, samples)))


def difference_interval(pairs: int, total: float, squares: float) -> Interval:
    """Return Bonett and Price's interval for a score's mean change, which imagines one gain and one loss."""
    mean = total / (pairs + 2)
    reach = Z * math.sqrt(((squares + 2) / (pairs + 2) - mean * mean) / (pairs + 2))
    return max(-1.0, mean - reach), min(1.0, mean + reach)


def sign_test(better: int, worse: int) -> float:
    """Return how often a fair coin splits the changed cases at least this unevenly: McNemar's exact test."""
    n = better + worse
    whole = math.lgamma(n + 1) - n * math.log(2)
    tail = (math.exp(whole - math.lgamma(k + 1) - math.lgamma(n - k + 1)) for k in range(min(better, worse) + 1))
    return min(1.0, 2 * math.fsum(tail))
