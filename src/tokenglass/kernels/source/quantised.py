"""Kernels on a matrix of blocks, one set for each type, and the quantising of their inputs."""

from typing import Any

from llvmlite import ir
from numba import types

from tokenglass.kernels.blocks import BLOCKS, CORRECTIONS, GROUP, LINE, SCALE, SCALED_SUM, SPREAD
from tokenglass.kernels.layout import ROW
from tokenglass.kernels.source.arithmetic import ROUNDER, f32
from tokenglass.kernels.source.block_tiles import BLOCK_ROWS, SPREAD_ROWS, block_tile, spread, spread_tile
from tokenglass.kernels.source.language import (
    Bytes,
    Floats,
    Ints,
    call_llvm,
    export,
    halves,
    i8,
    i32,
    inner,
    instruction,
    words,
)
from tokenglass.kernels.source.products import define_linear, no_bulk
from tokenglass.kernels.source.rowwise import rows_of
from tokenglass.kernels.source.vectors import LANES, PANEL, Vectors

WORTH_SPREADING = 12  # rows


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


def _bulk(kind: str) -> Any:
    """Share one unpacking of a panel among many rows: AVX2's tiles are too short to pay for unpacking narrow codes."""
    if LANES != 8 or BLOCKS[kind].bits == 8:
        return no_bulk
    spread_group, product = spread(kind), spread_tile(kind)

    @inner
    def bulk(
        scratch: Floats, rows: int, panels: int, x: Floats, x_stride: int, w: Bytes, w_stride: int,
        y: Floats, y_stride: int, depth: int,
    ) -> int:  # fmt: skip
        if rows < WORTH_SPREADING:
            return 0
        rows -= rows % SPREAD_ROWS
        for p in range(panels):
            for group in range(depth // GROUP):
                spread_group(w + p * w_stride, group, scratch + group * SPREAD * PANEL)
            for r in range(0, rows, SPREAD_ROWS):
                product(x + r * x_stride, x_stride, scratch, 0, y + (r * y_stride + p * PANEL), y_stride, depth)
        return rows

    return bulk


def _define(kind: str) -> None:
    block, spread_group = BLOCKS[kind], spread(kind)
    weights, size, zero, word_count, half_count = block.weights, block.bytes, block.zero, block.words, block.halves
    words_at, halves_at = (0, 4 * word_count) if block.halves_last else (2 * half_count, 0)
    sign_bit, scattered_fifths = 128 if block.bits == 8 else 0, block.bits == 5 and weights == GROUP
    product = block_tile(kind)
    define_linear(kind, product, product, BLOCK_ROWS, 1, _bulk(kind))

    @export(f"look_up_{kind}")
    def look_up(job: int, scratch: Floats, index: Ints, y: Floats, y_stride: int, w: Bytes, depth: int) -> int:
        output = index[job * ROW]
        panel, lane = w + output // PANEL * PANEL * (depth // weights * size), scratch + output % PANEL
        for group in range(depth // GROUP):
            spread_group(panel, group, scratch)
            for j in range(GROUP):
                code = (words(lane)[j // 4 * PANEL] >> (j % 4 * 8) & 255) ^ sign_bit
                y[job * y_stride + group * GROUP + j] = (
                    lane[(8 + j // 16) * PANEL] * f32(code - zero) + lane[10 * PANEL]
                )
        return 0

    @export(f"pack_{kind}")
    def pack(stored: Bytes, outputs: int, blocks: int, packed: Bytes) -> int:
        """Interleave stored[outputs][blocks] into panels. Blocks lie on 16-bit boundaries, not on 32-bit ones."""
        for first in range(0, outputs, PANEL):
            for n in range(blocks):
                place = packed + (first * blocks + n * PANEL) * size
                for j in range(min(PANEL, outputs - first)):
                    source = stored + ((first + j) * blocks + n) * size
                    pairs = halves(source + words_at)
                    for k in range(word_count):
                        words(place)[k * PANEL + j] = pairs[2 * k] | pairs[2 * k + 1] << 16
                    for k in range(half_count):
                        halves(place + 4 * word_count * PANEL)[k * PANEL + j] = halves(source + halves_at)[k]
                if scattered_fifths:
                    for j in range(PANEL):
                        bits, moved = words(place)[j], 0
                        for k in range(8):
                            moved |= ((bits >> 4 * k & 15) * 0x00204081 & 0x01010101) << k
                        words(place)[j] = moved
        return 0


for _kind in BLOCKS:
    _define(_kind)
