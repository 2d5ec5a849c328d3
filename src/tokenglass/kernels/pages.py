"""Pages of the key and value cache. `source/attention.py` describes what lies inside one."""

from dataclasses import dataclass

from tokenglass.kernels.blocks import FLOAT_BYTES
from tokenglass.kernels.memory import allocate, round_up
from tokenglass.kernels.target import target


@dataclass(frozen=True)
class PageShape:
    layers: int
    groups: int  # key heads
    size: int  # features in a head
    slots: int  # positions in a page
    kind: str = "float32"  # or float16

    @property
    def bytes(self) -> int:
        panel = target().panel
        head = round_up(self.slots, panel) * self.size + round_up(self.size, panel) * self.slots
        return FLOAT_BYTES[self.kind] * self.layers * self.groups * head


class Page:
    def __init__(self, shape: PageShape) -> None:
        self.shape = shape
        self.data = allocate(shape.bytes).view(shape.kind)
        self.address: int = self.data.ctypes.data

    def copy_from(self, other: "Page") -> None:
        self.data[:] = other.data
