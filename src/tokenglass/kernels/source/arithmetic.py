"""exp and the sums along a row, from IEEE operations alone: libm's results differ between platforms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tokenglass.kernels.layout import CHAINS
from tokenglass.kernels.source.lanes import Lanes
from tokenglass.kernels.source.language import float_bits, float_from_bits, i32, i64, inner, instruction
from tokenglass.kernels.source.vectors import Vectors

f32 = np.float32
ROUNDER = f32(1.5 * 2**23)  # adding it leaves the nearest integer in a float's low bits


def exp(x: Lanes) -> Lanes:
    """0 below -87, infinity above 88, and NaN for NaN."""
    rounded = x.fma(1.442695041, float(ROUNDER))
    n = rounded - float(ROUNDER)
    r = n.fma(2.12194440e-4, n.fma(-0.693359375, x))
    p = r.fma(1 / 5040, 1 / 720)
    for term in (1 / 120, 1 / 24, 1 / 6, 0.5, 1, 1):
        p = p.fma(r, term)
    return (p * rounded.power_of_two()).unless(x, "<", -87, 0).unless(x, ">", 88, np.inf)


@inner
def float16_bits(x: Any) -> Any:
    """Round to nearest, ties to even, in integer arithmetic, since not every CPU has an instruction for it."""
    size = float_bits(x) & 0x7FFFFFFF
    normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    tiny = float_bits(float_from_bits(size) + f32(0.5)) - (126 << 23)  # the addition does the rounding
    bits = tiny if size < 113 << 23 else min(normal, 0x7C00)
    return (0x7E00 if size > 0x7F800000 else bits) | float_bits(x) >> 16 & 0x8000


def _reduction(start: float, merge: Callable[[Any, Any, Any], Any]) -> Any:
    """`reduce(row, count)`: a chain for each index mod 16, then a halving tree. `count` is a multiple of 16."""

    def emit(builder: Any, row: Any, count: Any) -> Any:
        v, kind = Vectors(builder), ir.VectorType(ir.FloatType(), CHAINS)
        chains = cgutils.alloca_once_value(builder, kind([start] * CHAINS))
        with cgutils.for_range(builder, builder.udiv(count, i64(CHAINS))) as loop:
            values = v.load(v.at(row, (loop.index, 4 * CHAINS)), kind)
            builder.store(merge(builder, builder.load(chains), values), chains)
        lanes = [builder.extract_element(builder.load(chains), i32(j)) for j in range(CHAINS)]
        while half := len(lanes) // 2:
            lanes = [merge(builder, lanes[j], lanes[j + half]) for j in range(half)]
        return lanes[0]

    return instruction(types.float32, emit)


total = _reduction(0.0, lambda builder, p, q: builder.fadd(p, q))
largest = _reduction(float("-inf"), lambda builder, p, q: builder.select(builder.fcmp_ordered(">", q, p), q, p))


@inner
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple
