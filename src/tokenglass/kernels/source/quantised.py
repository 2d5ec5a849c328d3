"""Kernels on a matrix of blocks, one set for each type."""

from typing import Any

from numba import types

from tokenglass.kernels.blocks import BLOCKS, GRID_BLOCKS, GROUP, SPREAD
from tokenglass.kernels.layout import ROW
from tokenglass.kernels.source.arithmetic import f32
from tokenglass.kernels.source.block_tiles import BLOCK_ROWS, SPREAD_ROWS, block_tile, spread, spread_tile
from tokenglass.kernels.source.language import (
    Bytes,
    Floats,
    Ints,
    export,
    halves,
    i32,
    inner,
    instruction,
    words,
)
from tokenglass.kernels.source.products import define_linear, no_bulk
from tokenglass.kernels.source.vectors import LANES, PANEL, Vectors

WORTH_SPREADING = 12  # rows

unaligned_word = instruction(types.uint32, lambda builder, pointer: Vectors(builder).load(pointer, i32))


def _bulk(kind: str) -> Any:
    """Share one unpacking of a panel among many rows. No tile pays for reading a grid, nor AVX2's for narrow codes."""
    if kind not in GRID_BLOCKS and (LANES != 8 or kind == "Q8_0"):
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
    words_at, halves_at = (0, 4 * word_count) if block.halves_last else (size - 4 * word_count, 0)
    sign_bit, scattered_fifths = 128 if block.bits == 8 else 0, kind in ("Q5_0", "Q5_1")
    product, has_exponent = block_tile(kind), block.exponent
    define_linear(kind, product, product, BLOCK_ROWS, 1, _bulk(kind))

    @export(f"look_up_{kind}")
    def look_up(job: int, scratch: Floats, index: Ints, y: Floats, y_stride: int, w: Bytes, depth: int) -> int:
        output = index[job * ROW]
        panel, lane = w + output // PANEL * PANEL * (depth // weights * size), scratch + output % PANEL
        for group in range(depth // GROUP):
            spread_group(panel, group, scratch)
            for j in range(GROUP):
                code = (words(lane)[j // 4 * PANEL] >> (j % 4 * 8) & 255) ^ sign_bit
                scale, minimum = lane[(8 + j // 16) * PANEL], lane[(10 + j // 16) * PANEL]
                y[job * y_stride + group * GROUP + j] = scale * f32(code - zero) + minimum
        return 0

    @export(f"pack_{kind}")
    def pack(stored: Bytes, outputs: int, blocks: int, packed: Bytes) -> int:
        """Interleave stored[outputs][blocks] into panels."""
        for first in range(0, outputs, PANEL):
            for n in range(blocks):
                place = packed + (first * blocks + n * PANEL) * size
                for j in range(min(PANEL, outputs - first)):
                    source = stored + ((first + j) * blocks + n) * size
                    for k in range(word_count):
                        words(place)[k * PANEL + j] = unaligned_word(source + (words_at + 4 * k))
                    if has_exponent:
                        place[4 * word_count * PANEL + j] = source[0]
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
