"""exp, log, sin and cos in float64, from IEEE operations alone, so that every machine gives the same bits."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Doubles = NDArray[np.float64]

LOG2_E, SQRT_HALF = 1.4426950408889634, 0.7071067811865476
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the high part times an exponent is exact
HALF_PI_HIGH, HALF_PI_LOW = 1.5707963267341256, 6.077100506506192e-11
EXP_FLOOR = -708.0  # exp is 0 below this, and never a denormal

# Taylor coefficients, highest power first.
EXP_TERMS = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_SIN_TERMS = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, -1, -1))
_COS_TERMS = tuple((-1) ** n / math.factorial(2 * n) for n in range(8, -1, -1))
_ATANH_TERMS = tuple(1 / (2 * n + 1) for n in range(11, -1, -1))


def _polynomial(terms: Sequence[float], x: Doubles) -> Doubles:
    result = np.zeros_like(x)
    for term in terms:
        result = result * x + term
    return result


def exp(values: ArrayLike) -> Doubles:
    """The reference for the sampler's exp; it also takes positive values."""
    x = np.asarray(values, np.float64)
    bounded = np.clip(x, EXP_FLOOR, 710.0)
    n = np.rint(bounded * LOG2_E)
    with np.errstate(over="ignore"):
        result = np.ldexp(_polynomial(EXP_TERMS, bounded - n * LN2_HIGH - n * LN2_LOW), n.astype(np.int32))
    return np.where(x < EXP_FLOOR, 0.0, result)


def log(x: float) -> float:
    """log m = 2 atanh((m - 1) / (m + 1)), with m brought near 1. log 0 is minus infinity."""
    if x == 0:
        return -math.inf
    m, exponent = math.frexp(x)
    if m < SQRT_HALF:
        m, exponent = 2 * m, exponent - 1
    s, series = (m - 1) / (m + 1), 0.0
    for term in _ATANH_TERMS:
        series = series * (s * s) + term
    return exponent * LN2_HIGH + (exponent * LN2_LOW + 2 * s * series)


def logs(x: Doubles) -> Doubles:
    """`log` of many positive numbers at once, with the same bits."""
    m, exponent = np.frexp(x)
    low = m < SQRT_HALF
    m, exponent = np.where(low, 2 * m, m), exponent - low
    s = (m - 1) / (m + 1)
    result: Doubles = exponent * LN2_HIGH + (exponent * LN2_LOW + 2 * s * _polynomial(_ATANH_TERMS, s * s))
    return result


def cos_and_sin(angles: ArrayLike) -> tuple[Doubles, Doubles]:
    x = np.asarray(angles, np.float64)
    quarters = np.rint(x * 0.6366197723675814)
    r = x - quarters * HALF_PI_HIGH - quarters * HALF_PI_LOW
    cos, sin = _polynomial(_COS_TERMS, r * r), r * _polynomial(_SIN_TERMS, r * r)
    quadrant = quarters.astype(np.int64) % 4
    return np.choose(quadrant, [cos, -sin, -cos, sin]), np.choose(quadrant, [sin, cos, -sin, -cos])
