import math

import numpy as np
import pytest

from tokenglass.base.rates import difference_interval, rate_interval, sign_test, wilson


@pytest.mark.parametrize(
    ("passed", "cases", "interval"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
@pytest.mark.parametrize("samples", [1, 50])
def test_cases_that_pass_or_fail_whole_give_wilsons_interval(passed, cases, interval, samples):
    """The figures are the examples in Newcombe, Statistics in Medicine 17 (1998)."""
    assert rate_interval(cases, passed, passed, cases * samples) == pytest.approx(interval, abs=5e-5)


@pytest.mark.parametrize("cases", [5, 30, 200])
@pytest.mark.parametrize(("a", "b"), [(0.1, 0.1), (1, 1), (0.9, 0.1), (20, 5)])
def test_the_interval_covers_the_rate_however_alike_a_cases_samples_are(cases, a, b):
    source, truth, n = np.random.default_rng(0), a / (a + b), 20
    trials = source.binomial(n, source.beta(a, b, (1000, cases))) / n
    ours = [rate_interval(cases, scores.sum(), (scores**2).sum(), cases * n) for scores in trials]
    assert np.mean([low <= truth <= high for low, high in ours]) >= 0.93
    if a + b <= 2:
        as_independent = [wilson(scores.mean(), cases * n) for scores in trials]
        assert np.mean([low <= truth <= high for low, high in as_independent]) < 0.7


def test_samples_narrow_the_interval_when_they_tell_something_new():
    (low, high), (one_low, one_high) = rate_interval(100, 50, 25, 2000), rate_interval(100, 50, 50, 100)
    assert high - low < (one_high - one_low) / 3


@pytest.mark.parametrize("pairs", [10, 100])
def test_the_paired_interval_covers_the_change(pairs):
    trials = np.random.default_rng(0).choice([-1, 0, 1], (2000, pairs), p=[0.05, 0.8, 0.15])
    intervals = [difference_interval(pairs, changes.sum(), (changes**2).sum()) for changes in trials]
    assert 0.94 <= np.mean([low <= 0.1 <= high for low, high in intervals]) < 1


@pytest.mark.parametrize(("better", "worse"), [(0, 0), (0, 6), (3, 3), (9, 2), (480, 560)])
def test_the_sign_test_is_the_binomial_tail(better, worse):
    tail = sum(math.comb(better + worse, k) for k in range(min(better, worse) + 1))
    assert sign_test(better, worse) == pytest.approx(min(1, 2 * tail / 2 ** (better + worse)))
