"""The sampler's float64 arithmetic. Its sums run in ascending index."""

from tokenglass.kernels.elementary import EXP_FLOOR, EXP_TERMS, LN2_HIGH, LN2_LOW, LOG2_E
from tokenglass.kernels.source.lanes import Lanes, each_value
from tokenglass.kernels.source.language import Doubles, Ints, double_bits, double_from_bits, export

ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in a double's low bits
BLOCK = 32  # short enough for the CPU to add up one block while it works out the next
SPAN = 128  # scores that are passed over together when none of them is among the best


def exp(x: Lanes) -> Lanes:
    """For x <= 0."""
    rounded = x * LOG2_E + ROUNDER
    n = rounded - ROUNDER
    r = x - n * LN2_HIGH - n * LN2_LOW
    p = r * EXP_TERMS[0] + EXP_TERMS[1]
    for term in EXP_TERMS[2:]:
        p = p * r + term
    return (p * rounded.power_of_two()).unless(x, "<", EXP_FLOOR, 0)


weigh, divide = each_value(lambda x, top: exp(x - top)), each_value(lambda x, whole: x / whole)
temper = each_value(lambda x, top, temperature: (x - top) / temperature)


@export("weigh_scores")
def weigh_scores(x: Doubles, count: int, best: int, y: Doubles) -> int:
    """y = exp(x - best). Returns the bits of their total."""
    total, top, whole = 0.0, double_from_bits(best), count - count % BLOCK
    for first in range(0, whole, BLOCK):
        weigh(BLOCK, y + first, x + first, top)
        if first:
            earlier = y + (first - BLOCK)
            for j in range(BLOCK):
                total += earlier[j]
    weigh(count - whole, y + whole, x + whole, top)
    for j in range(max(0, whole - BLOCK), count):
        total += y[j]
    return int(double_bits(total))


@export("temper_scores")
def temper_scores(x: Doubles, count: int, best: int, temperature: int, y: Doubles) -> int:
    temper(count, y, x, double_from_bits(best), double_from_bits(temperature))
    return 0


@export("running_totals")
def running_totals(x: Doubles, count: int, divisor: int, y: Doubles) -> int:
    """y[j] = x[0] / divisor + ... + x[j] / divisor."""
    so_far = 0.0
    for first in range(0, count, BLOCK):
        out, size = y + first, min(BLOCK, count - first)
        divide(size, out, x + first, double_from_bits(divisor))
        for j in range(size):
            so_far += out[j]
            out[j] = so_far
    return 0


@export("best_places")
def best_places(x: Doubles, count: int, wanted: int, places: Ints) -> int:
    """The places of the `wanted` highest of x, best to worst. Of equal ones, the earlier comes first."""
    held, floor = 0, 0.0
    for first in range(0, count, SPAN):
        block, size, above = x + first, min(SPAN, count - first), 0
        for j in range(size):
            above += block[j] > floor
        for j in range(size if above or held < wanted else 0):
            if held < wanted or block[j] > floor:
                held = min(held + 1, wanted)
                at = held - 1
                while at and x[places[at - 1]] < block[j]:
                    places[at] = places[at - 1]
                    at -= 1
                places[at] = first + j
                floor = x[places[held - 1]]
    return 0
