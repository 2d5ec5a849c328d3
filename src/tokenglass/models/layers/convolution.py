"""A short convolution between two gates: each channel sees its own last few inputs, and nothing earlier."""

from dataclasses import dataclass
from typing import ClassVar

from tokenglass.kernels import recurrent
from tokenglass.kernels.program import Buffer
from tokenglass.models.layers.writer import LayerWriter
from tokenglass.models.roles import Shapes


@dataclass(frozen=True)
class ShortConvolution:
    channels: int
    taps: int  # positions that it sees

    name: ClassVar[str] = "convolution"
    output: ClassVar[str] = "convolution_output"

    @property
    def state_floats(self) -> int:
        return recurrent.convolution_state(self.channels, self.taps)

    def shapes(self, width: int) -> Shapes:
        return {
            "convolution_input": (3 * self.channels, width),
            "convolution_filter": (self.channels, self.taps),
            "convolution_output": (width, self.channels),
        }

    def write(self, w: LayerWriter, x: Buffer) -> Buffer:
        p, (projected,) = w.program, w.project(x, "convolution_input")
        before, after, given = (projected.part(n * self.channels, self.channels) for n in range(3))
        mixed = p.temporary("mixed", self.channels)
        p.activate("identity", given, times=before)
        recurrent.convolve(p, given, w.floats("convolution_filter"), mixed)
        w.add_biases({"convolution_filter": mixed})
        p.activate("identity", mixed, times=after)
        return mixed
