"""The sampler's float64 arithmetic. Its sums run in ascending index."""

from tokenglass.kernels.elementary import EXP_FLOOR, EXP_TERMS, LN2_HIGH, LN2_LOW, LOG2_E
from tokenglass.kernels.source.language import Doubles, double_bits, double_from_bits, export, inner

ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in a double's low bits
BLOCK = 128  # short enough for the CPU to add up one block while it works out the next
T13, T12, T11, T10, T9, T8, T7, T6, T5, T4, T3, T2, T1, T0 = EXP_TERMS


@inner
def exp(x: float) -> float:
    """For x <= 0."""
    rounded = x * LOG2_E + ROUNDER
    n = rounded - ROUNDER
    r = x - n * LN2_HIGH - n * LN2_LOW
    p = ((((((T13 * r + T12) * r + T11) * r + T10) * r + T9) * r + T8) * r + T7) * r + T6
    p = (((((p * r + T5) * r + T4) * r + T3) * r + T2) * r + T1) * r + T0
    result: float = p * double_from_bits((double_bits(rounded) + 1023) << 52)
    return 0.0 if x < EXP_FLOOR else result


@export("weigh_scores")
def weigh_scores(x: Doubles, count: int, best: int, y: Doubles) -> int:
    """y = exp(x - best). Returns the bits of their total."""
    top, total = double_from_bits(best), 0.0
    for first in range(0, count, BLOCK):
        block, out, size = x + first, y + first, min(BLOCK, count - first)
        for j in range(size):
            out[j] = exp(block[j] - top)
        for j in range(size):
            total += out[j]
    return int(double_bits(total))


@export("running_totals")
def running_totals(x: Doubles, count: int, divisor: int, y: Doubles) -> int:
    """y[j] = x[0] / divisor + ... + x[j] / divisor."""
    so_far, whole = 0.0, double_from_bits(divisor)
    for j in range(count):
        so_far += x[j] / whole
        y[j] = so_far
    return 0
