"""Quantising the inputs of a matrix of blocks. Each group of them becomes a line, as `blocks.py` lays it out."""

from typing import Any

from llvmlite import ir
from numba import types

from tokenglass.kernels.blocks import CORRECTIONS, GROUP, LINE, SCALE, SCALED_SUM
from tokenglass.kernels.source.arithmetic import ROUNDER
from tokenglass.kernels.source.language import Floats, Ints, call_llvm, export, i8, i32, instruction
from tokenglass.kernels.source.rowwise import rows_of
from tokenglass.kernels.source.vectors import Vectors


def _emit_line(b: Any, x: Any, line: Any) -> None:
    """Quantise one group. Its magnitudes are compared as bits, where NaN is largest, so NaN reaches the scale."""
    v, real = Vectors(b), ir.FloatType()
    reals, wholes, half = ir.VectorType(real, GROUP), ir.VectorType(i32, GROUP), ir.VectorType(i32, GROUP // 2)
    values = v.load(x, reals)
    sizes = b.and_(b.bitcast(values, wholes), wholes([0x7FFFFFFF] * GROUP))
    scale = b.fdiv(b.bitcast(call_llvm(b, f"llvm.vector.reduce.smax.v{GROUP}i32", i32, sizes), real), real(127))
    ratios, rounder = b.fdiv(values, v.splat(scale, GROUP)), reals([float(ROUNDER)] * GROUP)
    for test, bound in ((">", 127.0), ("<", -127.0)):  # a denormal scale is rough
        ratios = b.select(b.fcmp_ordered(test, ratios, reals([bound] * GROUP)), reals([bound] * GROUP), ratios)
    ratios = b.select(b.fcmp_ordered("ord", ratios, ratios), ratios, reals(None))
    codes = b.sub(b.bitcast(b.fadd(ratios, rounder), wholes), b.bitcast(rounder, wholes))
    v.store(line, b.trunc(codes, ir.VectorType(i8, GROUP)))
    parts = [b.shuffle_vector(codes, codes, half([*range(n, n + GROUP // 2)])) for n in (0, GROUP // 2)]
    low, high = (call_llvm(b, f"llvm.vector.reduce.add.v{GROUP // 2}i32", i32, part) for part in parts)
    whole = b.add(low, high)
    entries = {index: b.mul(low if zero == 32 else whole, i32(-zero)) for zero, index in CORRECTIONS.items()}
    entries[CORRECTIONS[32] + 1] = b.mul(high, i32(-32))
    for index, value in (entries | {SCALE: scale, SCALED_SUM: b.fmul(scale, b.sitofp(whole, real))}).items():
        v.store(v.at(line, (index, 4)), value)


quantise_line = instruction(types.void, _emit_line)


@export("quantise")
def quantise(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int, width: int
) -> int:
    for r in rows_of(job, count):
        for group in range(width // GROUP):
            quantise_line(x + (r * x_stride + group * GROUP), y + (r * y_stride + group * LINE))
    return 0
