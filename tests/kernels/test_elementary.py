import math

import numpy as np
import pytest
from tiny import numbers

from tokenglass.kernels import elementary


def test_exp_agrees_with_libm():
    x = numbers("x", 5000, scale=700).astype(float)
    np.testing.assert_allclose(elementary.exp(x), np.exp(x), rtol=5e-16)
    assert elementary.exp([-np.inf, -709, 0]).tolist() == [0, 0, 1]


def test_log_agrees_with_libm():
    for x in [*np.exp(numbers("x", 2000, scale=700).astype(float)), 5e-324, 1 + 1e-12, 1 - 1e-12]:
        assert elementary.log(x) == pytest.approx(math.log(x), rel=5e-16, abs=0)
    assert (elementary.log(1), elementary.log(0)) == (0, -math.inf)


def test_cos_and_sin_agree_with_libm_over_a_million_positions():
    x = np.abs(numbers("x", 5000, scale=1e6)).astype(float)
    np.testing.assert_allclose(elementary.cos_and_sin(x), [np.cos(x), np.sin(x)], rtol=0, atol=1e-15)
