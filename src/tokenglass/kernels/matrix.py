"""A weight matrix, kept at its stored width and laid out for the tiles."""

from typing import Any

from numpy.typing import NDArray

from tokenglass.kernels.layout import WEIGHT_BYTES
from tokenglass.kernels.library import call
from tokenglass.kernels.memory import Arena, round_up
from tokenglass.kernels.target import target

FILL_MULTIPLE = 32  # a whole number of panels on every CPU


class Matrix:
    """[outputs, depth]: each output is the product of one row with the input."""

    def __init__(self, kind: str, outputs: int, depth: int, arena: Arena) -> None:
        self.kind, self.outputs, self.depth = kind, outputs, depth
        self.panels = round_up(outputs, target().panel) // target().panel
        self.data = arena.take(self.panels * target().panel * depth * WEIGHT_BYTES[kind])

    def fill(self, first: int, rows: NDArray[Any]) -> None:
        """Set outputs from `first` on. `rows` holds the stored bits, with any strides."""
        width = WEIGHT_BYTES[self.kind]
        fits = rows.ndim == 2 and rows.shape[1] == self.depth and 0 <= first <= self.outputs - len(rows)
        if not fits or first % FILL_MULTIPLE or rows.itemsize != width or not rows.flags.aligned:
            raise ValueError(f"{rows.dtype}{rows.shape} at row {first} does not fit {self}")
        strides = [stride // width for stride in rows.strides]
        start = self.data.ctypes.data + first * self.depth * width
        call(f"pack_{self.kind}", rows.ctypes.data, *strides, *rows.shape, start)

    def __repr__(self) -> str:
        return f"Matrix({self.kind}, {self.outputs} x {self.depth})"
