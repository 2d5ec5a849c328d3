"""Gated DeltaNet: each head keeps a matrix from keys to values, which every token fades, corrects and reads."""

import math
from dataclasses import dataclass
from typing import ClassVar

from tokenglass.kernels import recurrent
from tokenglass.kernels.program import Buffer
from tokenglass.models.layers.writer import LayerWriter
from tokenglass.models.roles import Shapes

LENGTH_EPSILON = 1e-6  # added to the squared length of a query or key


@dataclass(frozen=True)
class DeltaNet:
    heads: int
    key_heads: int
    size: int  # features in a value
    key_size: int
    taps: int  # of the convolution before it
    run: int  # heads in a row that share a key head: all that do in transformers, and 1 in GGUF

    name: ClassVar[str] = "DeltaNet"
    output: ClassVar[str] = "delta_output"

    @property
    def channels(self) -> int:
        return 2 * self.key_heads * self.key_size + self.heads * self.size

    @property
    def state_floats(self) -> int:
        matrices = recurrent.delta_state(self.heads, self.key_size, self.size)
        return recurrent.convolution_state(self.channels, self.taps) + matrices

    def shapes(self, width: int) -> Shapes:
        return {
            "delta_input": (self.channels, width),  # queries, keys and values
            "delta_gate": (self.heads * self.size, width),
            "delta_strength": (self.heads, width),
            "delta_step": (self.heads, width),
            "delta_filter": (self.channels, self.taps),
            "delta_step_bias": (self.heads,),
            "delta_rate": (self.heads,),
            "delta_norm": (self.size,),
            "delta_output": (width, self.heads * self.size),
        }

    def write(self, w: LayerWriter, x: Buffer) -> Buffer:
        p, keys = w.program, self.key_heads * self.key_size
        given, gate, strength, step = w.project(x, "delta_input", "delta_gate", "delta_strength", "delta_step")
        convolved, mixed = p.temporary("convolved", self.channels), p.temporary("mixed", gate.width)
        with p.together():
            recurrent.convolve(p, given, w.floats("delta_filter"), convolved)
            recurrent.decay(p, step, w.floats("delta_step_bias"), w.floats("delta_rate"))
            p.activate("sigmoid", strength)
        p.activate("silu", convolved)

        q, k, v = convolved.part(0, keys), convolved.part(keys, keys), convolved.part(2 * keys, gate.width)
        with p.together():  # a key gets the length 1, and a query 1 / sqrt(key_size)
            w.normalise_plainly(k, self.key_size, 1 / math.sqrt(self.key_size), LENGTH_EPSILON / self.key_size)
            w.normalise_plainly(q, self.key_size, 1 / self.key_size, LENGTH_EPSILON / self.key_size)
        recurrent.delta_rule(p, q, k, v, step, strength, mixed, self.key_heads, self.run)
        p.activate("silu", gate, times=w.normalise("delta_norm", mixed))
        w.name("head_out", gate, self.heads)
        return gate
