"""What a part of a layer writes its steps with: the program, and that layer's weights by role."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.batch import ALL_ROWS
from tokenglass.kernels.experts import Routes
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.program import Buffer, Floats, Program
from tokenglass.kernels.sites import SiteKey
from tokenglass.models.roles import Key, LowRank, Weights
from tokenglass.models.rotary import Rotary
from tokenglass.models.sites import Site


@dataclass(frozen=True)
class Norm:
    epsilon: float
    kind: str = "rms"  # or "layer", which takes away the mean first


@dataclass(frozen=True)
class LayerWriter:
    """A buffer that a method returns is shared by all layers, and holds its rows until that role is next written."""

    program: Program
    weights: Weights
    adapter: Mapping[Key, LowRank]
    norm: Norm
    hidden: Buffer  # the state that each layer adds to
    ropes: Mapping[Rotary, Buffer]  # each row's cosines and sines
    places: Mapping[int, int]  # of each layer that keeps keys and values, in a page
    sites: dict[SiteKey, Site] = field(default_factory=dict)  # those that have been named, in the program's order
    layer: int | None = None

    def name(self, site: str, x: Buffer | NDArray[Any], heads: int = 0, routes: Routes | None = None) -> None:
        """Name x as it stands now, so that a pass can pause here. It adds no operation."""
        assert self.layer is not None
        values, narrowed = x.values if isinstance(x, Buffer) else x, self.program.rows != ALL_ROWS
        self.sites[site, self.layer] = Site(len(self.program), narrowed, values, heads, routes)

    def matrix(self, role: str) -> Matrix:
        return self.weights.matrices[role, self.layer]

    def floats(self, role: str) -> Floats:
        return self.weights.floats[role, self.layer]

    def bias(self, role: str) -> Floats | None:
        return self.weights.biases.get((role, self.layer))

    def look_up(self, role: str, *, by_position: bool = False) -> Buffer:
        y = self.program.temporary(role, self.matrix(role).depth)
        self.program.look_up(self.matrix(role), y, by_position=by_position)
        return y

    def normalise(self, role: str, x: Buffer, y: Buffer | None = None) -> Buffer:
        """Normalise x into y, or in place. A weight narrower than x takes each piece of it alone, such as a head."""
        self.program.normalise(x, self.floats(role), y or x, self.norm.epsilon, centre=self.norm.kind == "layer")
        self.add_biases({role: y or x})
        return y or x

    def normalise_plainly(self, x: Buffer, size: int, scale: float = 1, epsilon: float | None = None) -> None:
        """Apply an RMS norm without weights to each piece of `size` features, in place."""
        weight = np.full(size, scale, np.float32)
        self.program.normalise(x, weight, x, self.norm.epsilon if epsilon is None else epsilon, centre=False)

    def project(self, x: Buffer, *roles: str) -> list[Buffer]:
        """Multiply x by each role's matrix, with its bias and any adapter's change."""
        p = self.program
        outputs = {role: p.temporary(role, self.matrix(role).outputs) for role in roles}
        p.linear(x, *((self.matrix(role), y) for role, y in outputs.items()))
        self.add_biases(outputs)
        for role, y in outputs.items():
            if change := self.adapter.get((role, self.layer)):
                narrow, wide = p.temporary("low rank", change.a.outputs), p.temporary("change", y.width)
                p.linear(x, (change.a, narrow))
                p.linear(narrow, (change.b, wide))
                p.scale(wide, change.scale)
                p.add(wide, y)
        return list(outputs.values())

    def add_biases(self, outputs: Mapping[str, Buffer]) -> None:
        with self.program.together():
            for role, y in outputs.items():
                if (bias := self.bias(role)) is not None:
                    self.program.add(bias, y)

    def select(self, use: str, x: Buffer, columns: list[int]) -> Buffer:
        """Copy some of x's columns, in any order and any number of times."""
        self.program.select(x, columns, y := self.program.temporary(use, len(columns)))
        return y
