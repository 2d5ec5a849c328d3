"""Kernels on a matrix of blocks, one set for each type."""

from typing import Any

from numba import types

from tokenglass.kernels.blocks import BLOCKS, GRID_BLOCKS, GROUP, LINE, SLICE, SPREAD, row_bytes
from tokenglass.kernels.layout import ROW
from tokenglass.kernels.source.arithmetic import f32
from tokenglass.kernels.source.block_reader import EACH_BYTE, signed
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
from tokenglass.kernels.source.products import define_linear
from tokenglass.kernels.source.vectors import PANEL, Vectors

prefetch = instruction(types.void, lambda builder, pointer: Vectors(builder).prefetch(pointer))

unaligned_word = instruction(types.uint32, lambda builder, pointer: Vectors(builder).load(pointer, i32))


def _bulk(kind: str) -> Any:
    """Share one unpacking among many rows: a slice of a panel is spread out, and stays in the first cache for all."""
    spread_group, product = spread(kind), spread_tile(kind)
    slice_bytes = PANEL * row_bytes(kind, SLICE * GROUP)
    worth_spreading = 12 if kind in GRID_BLOCKS else 128 if kind == "Q8_0" else 6 * SPREAD_ROWS  # rows, as measured

    @inner
    def bulk(
        scratch: Floats, rows: int, panels: int, x: Floats, x_stride: int, w: Bytes, w_stride: int,
        y: Floats, y_stride: int, depth: int,
    ) -> bool:  # fmt: skip
        if rows < worth_spreading:
            return False
        tiles = (rows + SPREAD_ROWS - 1) // SPREAD_ROWS
        share = slice_bytes // 64 // tiles + 1  # of the next slice's cache lines, which each tile asks for
        for first in range(0, depth // GROUP, SLICE):
            groups, here = min(SLICE, depth // GROUP - first), w + first // SLICE * slice_bytes
            for p in range(panels):
                for group in range(groups):
                    spread_group(here + p * w_stride, group, scratch + group * SPREAD * PANEL)
                soon, r = here + ((p + 1) * w_stride if p + 1 < panels else slice_bytes), 0
                for tile in range(tiles):
                    for line in range(tile * share, (tile + 1) * share):
                        prefetch(soon + 64 * line)
                    height = min(SPREAD_ROWS, rows - r)
                    lines, out = x + (r * x_stride + first * LINE), y + (r * y_stride + p * PANEL)
                    product(height, lines, x_stride, scratch, first, out, y_stride, groups * GROUP)
                    r += height
        return True

    return bulk


def _define(kind: str) -> None:
    block, spread_group = BLOCKS[kind], spread(kind)
    weights, size, zero, word_count, half_count = block.weights, block.bytes, block.zero, block.words, block.halves
    words_at, halves_at = (0, 4 * word_count) if block.halves_last else (size - 4 * word_count, 0)
    sign_bit, scattered_fifths = 128 * signed(block), kind in ("Q5_0", "Q5_1")
    unsigning = 128 * EACH_BYTE if kind == "Q8_0" and not signed(block) else 0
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
                        words(place)[k * PANEL + j] = unaligned_word(source + (words_at + 4 * k)) ^ unsigning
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
