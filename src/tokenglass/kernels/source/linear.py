"""Kernels on a matrix of floats, one set for each stored type. A matrix is [panels][depth][PANEL]."""

from typing import Any

from llvmlite import ir
from numba import types

from tokenglass.kernels.blocks import FLOAT_BYTES
from tokenglass.kernels.layout import ROW
from tokenglass.kernels.source.language import Bytes, Floats, Ints, export, halves, i32, instruction, words
from tokenglass.kernels.source.products import define_linear
from tokenglass.kernels.source.tiles import ROWS, STREAMS, tile, widen
from tokenglass.kernels.source.vectors import LANES, PANEL, Vectors

STRIP = 8  # weights of each output that are packed at once


def _transposer(kind: str) -> Any:
    """`transpose(source, stride, packed)`: a strip of a whole panel. `stride` counts weights between outputs."""
    size = FLOAT_BYTES[kind]
    order = [j // 2 + j % 2 * LANES if kind == "bfloat16" else j for j in range(PANEL)]

    def emit(b: Any, source: Any, stride: Any, packed: Any) -> None:
        v, strip = Vectors(b), ir.VectorType(ir.IntType(8 * size), STRIP)
        rows = [v.load(v.at(source, (j * size, stride)), strip) for j in order]
        while half := len(rows) // 2:  # zip a with c and b with d, then those two: a0 b0 c0 d0 a1 ...
            length = rows[0].type.count
            zipped = ir.VectorType(i32, 2 * length)([n // 2 + n % 2 * length for n in range(2 * length)])
            rows = [b.shuffle_vector(rows[j], rows[j + half], zipped) for j in range(half)]
        v.store(packed, rows[0])

    return instruction(types.void, emit)


def _define(kind: str) -> None:
    step = PANEL * FLOAT_BYTES[kind]
    widen_panel, transpose = widen(kind), _transposer(kind)
    define_linear(kind, tile(kind), tile(kind, STREAMS, 1), ROWS, STREAMS)
    elements, paired = words if kind == "float32" else halves, kind == "bfloat16"

    @export(f"look_up_{kind}")
    def look_up(job: int, scratch: Floats, index: Ints, y: Floats, y_stride: int, w: Bytes, depth: int) -> int:
        """Row `job` of y becomes the weights of one output: an embedding."""
        output = index[job * ROW]
        for k in range(depth):
            widen_panel(w + (output // PANEL * depth + k) * step, scratch)
            y[job * y_stride + k] = scratch[output % PANEL]
        return 0

    @export(f"pack_{kind}")
    def pack(stored: Bytes, output_stride: int, depth_stride: int, outputs: int, depth: int, packed: Bytes) -> int:
        """Lay out stored[outputs, depth] as panels, bit for bit."""
        source, panels = elements(stored), elements(packed)
        for first in range(0, outputs, PANEL):
            done = depth - depth % STRIP if depth_stride == 1 and first + PANEL <= outputs else 0
            for k in range(0, done, STRIP):
                transpose(source + (first * output_stride + k), output_stride, panels + (first * depth + k * PANEL))
            for begin in range(done, depth, 64):  # 64 lines of a panel stay in the first cache while they fill
                for j in range(min(PANEL, outputs - first)):
                    row = source + ((first + j) * output_stride + begin * depth_stride)
                    column = panels + (first * depth + begin * PANEL + (j % LANES * 2 + j // LANES if paired else j))
                    for k in range(min(64, depth - begin)):
                        column[k * PANEL] = row[k * depth_stride]
        return 0


for _kind in FLOAT_BYTES:
    _define(_kind)
