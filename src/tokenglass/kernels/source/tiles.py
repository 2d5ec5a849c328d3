"""Register tiles for matrix products.

Lanes run across outputs, never along the sum. Each output adds up, in order, chains of LINK fused multiply-adds
in ascending index, so tile shape, vector width, thread count and batch cannot change a bit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils

from tokenglass.kernels.blocks import FLOAT_BYTES, PAIRS
from tokenglass.kernels.layout import LINK
from tokenglass.kernels.source.language import call_llvm, i64, instruction
from tokenglass.kernels.source.vectors import FLOATS, LANES, PANEL, Vectors, f32
from tokenglass.kernels.target import target

ROWS, STREAMS = target().tile_rows, target().streams
PREFETCH = 2048 if STREAMS == 1 else 1024  # bytes between a weight being asked for and being used
Multiply = Callable[[Vectors, Any, Any, Any], Any]  # is given inputs, weights and sums, and returns the new sums


def _emit(
    builder: Any, rows: int, arguments: tuple[Any, ...],
    *, kind: str, panels: int, link: int | None, scattered: bool, multiply: Multiply,
) -> None:  # fmt: skip
    x, x_stride, w, w_stride, y, y_stride, depth = arguments
    if kind == PAIRS:  # a pair moves as one float32
        kind, depth, link = "float32", builder.lshr(depth, i64(1)), link and link // 2
    v, step = Vectors(builder), PANEL * FLOAT_BYTES[kind]
    outputs = [v.at(y, (4 * r, y_stride), (n, 4 * LANES)) for r in range(rows) for n in range(2 * panels)]
    sums = [cgutils.alloca_once(builder, FLOATS) for _ in outputs]

    def chain(begin: Any, end: Any) -> None:
        for output, total in zip(outputs, sums, strict=True):
            builder.store(v.load(output, FLOATS) if link is None else FLOATS(None), total)
        with cgutils.for_range(builder, end, start=begin) as loop:
            weights = []
            for panel in range(panels):
                here = v.at(w, (panel, w_stride), (loop.index, step))
                weights += v.load_panel(kind, here)
                for line in range(0, step, 64):
                    v.prefetch(
                        v.at(here, (1, w_stride if scattered else PREFETCH), (1, line)),
                        nearest=STREAMS == 1 and rows <= 4,
                    )
            for r in range(rows):
                value = v.splat(v.load(v.at(x, (4 * r, x_stride), (loop.index, 4)), f32))
                for weight, total in zip(weights, sums[r * len(weights) :], strict=False):
                    builder.store(multiply(v, value, weight, builder.load(total)), total)
        for output, total in zip(outputs, sums, strict=True):
            v.store(
                output,
                builder.load(total) if link is None else builder.fadd(v.load(output, FLOATS), builder.load(total)),
            )

    if link is None:
        chain(i64(0), depth)
        return
    for output in outputs:
        v.store(output, FLOATS(None))
    with cgutils.for_range_slice(builder, i64(0), depth, i64(link)) as (begin, _):
        chain(begin, call_llvm(builder, "llvm.smin.i64", i64, builder.add(begin, i64(link)), depth))


def by_rows(most_rows: int, emit_rows: Callable[[Any, int, tuple[Any, ...]], None]) -> Any:
    """A function `(rows, *arguments)` with its own code for each number of rows, so that all sums stay in registers."""

    def emit(builder: Any, rows: Any, *arguments: Any) -> None:
        done = builder.append_basic_block()
        switch = builder.switch(rows, done)
        for count in range(1, most_rows + 1):
            block = builder.append_basic_block()
            switch.add_case(i64(count), block)
            builder.position_at_end(block)
            emit_rows(builder, count, arguments)
            builder.branch(done)
        builder.position_at_end(done)

    return instruction(types.void, emit)


def tile(
    kind: str, panels: int = 1, most_rows: int = ROWS,
    *, link: int | None = LINK, scattered: bool = False, multiply: Multiply = Vectors.fma,
) -> Any:  # fmt: skip
    """`tile(rows, x, x_stride, w, w_stride, y, y_stride, depth)`: y[rows, panels] = x[rows, depth] @ w.

    `w` is [panels][depth][PANEL], with `w_stride` bytes between panels; the other strides count floats.
    With no `link` there is one unbroken chain, which goes on from the value in y.
    If `scattered`, `w_stride` leads from the one panel to another that will be wanted soon.
    """
    return by_rows(
        most_rows, partial(_emit, kind=kind, panels=panels, link=link, scattered=scattered, multiply=multiply)
    )


def widen(kind: str) -> Any:
    """`widen(w, y)`: y[PANEL] = the weights at `w`, as float32."""

    def emit(builder: Any, w: Any, y: Any) -> None:
        v = Vectors(builder)
        for half, values in enumerate(v.load_panel(kind, w)):
            v.store(v.at(y, (half, 4 * LANES)), values)

    return instruction(types.void, emit)
