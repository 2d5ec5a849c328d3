"""What a sequence keeps between passes: pages of keys and values, and the state of any recurrent layers.

`source/attention.py` describes what lies inside a page, and `source/recurrent.py` inside a state.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokenglass.kernels.blocks import FLOAT_BYTES
from tokenglass.kernels.memory import HUGE_PAGE, Arena, allocate, round_up
from tokenglass.kernels.target import target


class CachedLayer(NamedTuple):
    groups: int  # key heads
    size: int  # features in a head
    window: int | None = None  # with one, it lies in the part of a page that can be let go


@dataclass(frozen=True)
class PageShape:
    layers: tuple[CachedLayer, ...]
    slots: int  # positions in a page
    kind: str = "float32"  # or float16
    state_bytes: int = 0  # that a sequence has beside its pages, however long it is

    def _cells(self, stop: int, *, sliding: bool) -> int:
        panel, layers = target().panel, (layer for layer in self.layers[:stop] if bool(layer.window) == sliding)
        return sum(
            n * (round_up(self.slots, panel) * size + round_up(size, panel) * self.slots) for n, size, _ in layers
        )

    def offset(self, place: int) -> int:
        """Return where a layer begins in its part of a page, in cells."""
        return self._cells(place, sliding=bool(self.layers[place].window))

    @cached_property
    def full_bytes(self) -> int:
        return FLOAT_BYTES[self.kind] * self._cells(len(self.layers), sliding=False)

    @cached_property
    def window_bytes(self) -> int:
        return FLOAT_BYTES[self.kind] * self._cells(len(self.layers), sliding=True)

    @property
    def bytes(self) -> int:
        return self.full_bytes + self.window_bytes

    @cached_property
    def window(self) -> int:
        """The widest sliding window, or 0."""
        return max((layer.window or 0 for layer in self.layers), default=0)

    def pages(self, positions: int) -> int:
        return -(-positions // self.slots)

    def in_window(self, start: int, stop: int) -> range:
        """Return the pages whose sliding layers are read or written in computing these positions."""
        return range(max(0, start + 1 - self.window) // self.slots, self.pages(stop)) if self.window else range(0)


class WindowPart:
    """The keys and values of a page's sliding layers."""

    def __init__(self, shape: PageShape) -> None:
        self.data = allocate(shape.window_bytes).view(shape.kind)
        self.address: int = self.data.ctypes.data
        self.filled = 0  # slots


class Page:
    def __init__(self, shape: PageShape, arena: Arena | None = None) -> None:
        self.shape = shape
        self.data = (arena.lend(shape.full_bytes, self) if arena else allocate(shape.full_bytes)).view(shape.kind)
        self.address: int = self.data.ctypes.data
        self.window: WindowPart | None = None


class State:
    """All that the recurrent layers remember at one position. Before the first token it is zeros."""

    def __init__(self, shape: PageShape) -> None:
        self.shape = shape
        self.data = allocate(shape.state_bytes, huge=shape.state_bytes > 4 * HUGE_PAGE).view(np.float32)
        self.address: int = self.data.ctypes.data
