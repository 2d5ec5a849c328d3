"""Register tiles for matrix products.

Lanes run across outputs, never along the sum. Each output is one chain of fused multiply-adds in ascending
index, so tile shape, vector width, thread count and batch cannot change a bit.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from tokenglass.kernels.layout import WEIGHT_BYTES
from tokenglass.kernels.source.language import i64, instruction
from tokenglass.kernels.source.vectors import FLOATS, LANES, PANEL, Vectors, f32
from tokenglass.kernels.target import target

ROWS = target().tile_rows
AHEAD = 1024  # bytes between a weight being asked for and being used


def _emit(builder: Any, kind: str, rows: int, panels: int, arguments: tuple[Any, ...]) -> None:
    x, x_stride, w, w_stride, y, y_stride, depth, carry = arguments
    v, step = Vectors(builder), PANEL * WEIGHT_BYTES[kind]
    outputs = [[v.at(y, (4 * r, y_stride), (n, 4 * LANES)) for n in range(2 * panels)] for r in range(rows)]
    sums = [[cgutils.alloca_once_value(builder, FLOATS(None)) for _ in row] for row in outputs]
    pairs = [pair for row in zip(outputs, sums, strict=True) for pair in zip(*row, strict=True)]
    with builder.if_then(cgutils.is_not_null(builder, carry)):
        for output, total in pairs:
            builder.store(v.load(output, FLOATS), total)
    with cgutils.for_range(builder, depth) as loop:
        weights = []
        for panel in range(panels):
            here = v.at(w, (panel, w_stride), (loop.index, step))
            weights += v.load_panel(kind, here)
            for line in range(0, step, 64):
                v.prefetch(v.at(here, (1, AHEAD + line)))
        for r, row in enumerate(sums):
            value = v.splat(v.load(v.at(x, (4 * r, x_stride), (loop.index, 4)), f32))
            for weight, total in zip(weights, row, strict=True):
                builder.store(v.fma(value, weight, builder.load(total)), total)
    for output, total in pairs:
        v.store(output, builder.load(total))


def tile(kind: str, panels: int = 1, most_rows: int = ROWS) -> Any:
    """`tile(rows, x, x_stride, w, w_stride, y, y_stride, depth, carry)`: y[rows, panels] = x[rows, depth] @ w.

    `w` is [panels][depth][PANEL], with `w_stride` bytes between panels; the other strides count floats.
    With `carry`, each chain goes on from the value in y instead of starting at zero.
    """

    def emit(builder: Any, rows: Any, *arguments: Any) -> None:
        done = builder.append_basic_block()
        switch = builder.switch(rows, done)
        for count in range(1, most_rows + 1):
            block = builder.append_basic_block()
            switch.add_case(i64(count), block)
            builder.position_at_end(block)
            _emit(builder, kind, count, panels, arguments)
            builder.branch(done)
        builder.position_at_end(done)

    return instruction(types.void, emit)


def widen(kind: str) -> Any:
    """`widen(w, y)`: y[PANEL] = the weights at `w`, as float32."""

    def emit(builder: Any, w: Any, y: Any) -> None:
        v = Vectors(builder)
        for half, values in enumerate(v.load_panel(kind, w)):
            v.store(v.at(y, (half, 4 * LANES)), values)

    return instruction(types.void, emit)
