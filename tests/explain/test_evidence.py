from itertools import product

import pytest

from tokenglass.explain.why.observed.evidence import CLEAR, ESTABLISHED, evidence, is_high

OUTCOMES = list(product((False, True), repeat=2))


def chance_of_reaching(ratio, rates, pairs):
    """The exact chance that the evidence reaches a ratio at any look. It depends on the two counts alone."""
    going, reached = {(0, 0): 1.0}, 0.0
    for n in range(1, pairs + 1):
        before, going = going, {}
        for ((low, high), chance), (x, y) in product(before.items(), OUTCOMES):
            step = (rates[0] if x else 1 - rates[0]) * (rates[1] if y else 1 - rates[1])
            going[low + x, high + y] = going.get((low + x, high + y), 0) + chance * step
        for low, high in list(going):
            if high > low and evidence([(k < low, k < high) for k in range(n)]) >= ratio:
                reached += going.pop((low, high))
    return reached


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.85])
def test_equal_rates_seldom_pass_however_often_one_looks(rate):
    assert chance_of_reaching(ESTABLISHED, (rate, rate), 20) <= 1 / ESTABLISHED


def test_a_large_difference_is_found():
    assert chance_of_reaching(ESTABLISHED, (0.0, 0.6), 20) > 0.95


def test_many_answers_overflow_nothing():
    assert evidence([(False, True)] * 2000) > CLEAR


def test_no_more_outcomes_are_taken_than_are_needed():
    outcomes = iter([True] * 5)
    assert (is_high(outcomes, (0.1, 0.7)), len(list(outcomes))) == (True, 3)
    assert (is_high([False] * 3, (0.1, 0.7)), is_high([True, False], (0.1, 0.7))) == (False, None)
