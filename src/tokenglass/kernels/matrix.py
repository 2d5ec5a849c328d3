"""A weight matrix, kept at its stored width and laid out for the tiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.blocks import BLOCKS, FLOAT_BYTES, PAIRS, row_bytes
from tokenglass.kernels.library import call
from tokenglass.kernels.memory import Arena, round_up
from tokenglass.kernels.pairs import arranged
from tokenglass.kernels.target import target

FILL_MULTIPLE = 32  # a whole number of panels on every CPU


def packed_bytes(kind: str, outputs: int, depth: int, count: int = 1) -> int:
    """What a matrix takes from an arena."""
    return round_up(count * round_up(outputs, target().panel) * row_bytes(kind, depth), 64)


class Matrix:
    """[outputs, depth]: each output is the product of one row with the input. Experts are `count` such matrices."""

    def __init__(self, kind: str, outputs: int, depth: int, arena: Arena, count: int = 1) -> None:
        self.kind, self.outputs, self.depth, self.count = kind, outputs, depth, count
        self.panels = round_up(outputs, target().panel) // target().panel
        self.panel_bytes = target().panel * row_bytes(kind, depth)
        self.data = arena.take(count * self.panels * self.panel_bytes)

    def fill(self, first: int, rows: NDArray[Any], expert: int = 0) -> None:
        """Set outputs from `first` on. `rows` holds the stored bits: floats with any strides, or blocks as bytes."""
        kind = self.kind
        if kind == PAIRS and rows.itemsize == 2 and rows.shape[1:] == (self.depth,):
            kind, rows = "float32", arranged(rows)
        width, size = FLOAT_BYTES.get(kind, 1), row_bytes(self.kind, self.depth)
        fits = rows.ndim == 2 and rows.shape[1] * width == size and 0 <= first <= self.outputs - len(rows)
        fits = fits and 0 <= expert < self.count
        if not fits or first % FILL_MULTIPLE or rows.itemsize != width or not rows.flags.aligned:
            raise ValueError(f"{rows.dtype}{rows.shape} at row {first} does not fit {self}")
        if self.kind in BLOCKS:
            rows = np.ascontiguousarray(rows)
            shape = [len(rows), self.depth // BLOCKS[self.kind].weights]
        else:
            shape = [*(stride // width for stride in rows.strides), *rows.shape]
        start = expert * self.panels * self.panel_bytes + first * size
        call(f"pack_{kind}", rows.ctypes.data, *shape, self.data.ctypes.data + start)

    def __repr__(self) -> str:
        return f"Matrix({self.kind}, {self.outputs} x {self.depth})"
