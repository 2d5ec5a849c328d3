"""The MLPs: a dense one, a mixture of experts, and the two ways in which models have both."""

import math
from dataclasses import dataclass

import numpy as np

from tokenglass.kernels.experts import Routes
from tokenglass.kernels.program import Buffer, Floats
from tokenglass.models.layers.writer import LayerWriter
from tokenglass.models.roles import Shapes


@dataclass(frozen=True)
class Dense:
    inner_width: int
    activation: str
    inputs: tuple[str, ...] = ("gate", "up")  # the first is activated, and multiplied by any second

    def shapes(self, width: int) -> Shapes:
        return {**dict.fromkeys(self.inputs, (self.inner_width, width)), "down": (width, self.inner_width)}

    def write(self, w: LayerWriter, x: Buffer) -> Buffer:
        inner = w.project(x, *self.inputs)
        w.program.activate(self.activation, *inner)
        w.name("mlp_act", inner[0])
        return w.project(inner[0], "down")[0]


@dataclass(frozen=True)
class ClampedSwiglu:
    gain: float  # on the gate, inside the sigmoid
    limit: float


@dataclass(frozen=True)
class Experts:
    """Many small MLPs. A router scores them for each token, and the best few are run and weighed."""

    count: int
    used: int
    inner_width: int
    activation: str | ClampedSwiglu
    softmax_over: str = "chosen"  # or "all", which leaves the weights short of 1

    def shapes(self, width: int) -> Shapes:
        inputs = dict.fromkeys(("expert_gate", "expert_up"), (self.count, self.inner_width, width))
        return {"router": (self.count, width), **inputs, "expert_down": (self.count, width, self.inner_width)}

    def write(self, w: LayerWriter, x: Buffer) -> Buffer:
        return self.write_routed(w, x, w.project(x, "router")[0], np.ones(self.count, np.float32))

    def write_routed(self, w: LayerWriter, x: Buffer, scores: Buffer, factors: Floats) -> Buffer:
        routes = Routes(w.program, self.count, self.used)
        gate, up = routes.buffer("expert gate", self.inner_width), routes.buffer("expert up", self.inner_width)
        routes.choose(scores, factors, among_chosen=self.softmax_over == "chosen")
        w.name("experts", routes.chosen)
        w.name("expert_weights", routes.weights)
        routes.expand(x, (w.matrix("expert_gate"), gate), (w.matrix("expert_up"), up))
        with w.program.together():
            routes.add(w.bias("expert_gate"), gate)
            routes.add(w.bias("expert_up"), up)
        if isinstance(self.activation, ClampedSwiglu):
            routes.clamped_swiglu(gate, up, self.activation.gain, self.activation.limit)
        else:
            with routes.routed():
                w.program.activate(self.activation, gate, times=up)
        w.name("expert_act", gate, routes=routes)
        y = w.program.temporary("experts' sum", x.width)
        routes.contract(gate, w.matrix("expert_down"), y, w.bias("expert_down"))
        return y


@dataclass(frozen=True)
class SharedExpert:
    """Experts, and one more that every token goes to, with a weight of its own."""

    experts: Experts
    dense: Dense

    def shapes(self, width: int) -> Shapes:
        return self.experts.shapes(width) | self.dense.shapes(width) | {"shared_weight": (1, width)}

    def write(self, w: LayerWriter, x: Buffer) -> Buffer:
        scores, weight = w.project(x, "router", "shared_weight")
        y = self.experts.write_routed(w, x, scores, np.ones(self.experts.count, np.float32))
        shared = w.select("shared expert", weight, [0] * x.width)
        w.program.activate("sigmoid", shared, times=self.dense.write(w, x))
        w.program.add(shared, y)
        return y


@dataclass(frozen=True)
class ParallelExperts:
    """Experts beside a dense MLP. They and their router each read the state through a norm of their own."""

    experts: Experts
    dense: Dense

    def shapes(self, width: int) -> Shapes:
        norms = dict.fromkeys(("dense_output_norm", "router_norm", "expert_norm", "expert_output_norm"), (width,))
        return self.experts.shapes(width) | self.dense.shapes(width) | norms | {"expert_scale": (self.experts.count,)}

    def write(self, w: LayerWriter, x: Buffer) -> Buffer:
        y = w.normalise("dense_output_norm", self.dense.write(w, x))
        w.program.scale(w.normalise("router_norm", w.hidden, x), 1 / math.sqrt(x.width))
        (scores,) = w.project(x, "router")
        routed = self.experts.write_routed(w, w.normalise("expert_norm", w.hidden, x), scores, w.floats("expert_scale"))
        w.program.add(w.normalise("expert_output_norm", routed), y)
        return y


Mlp = Dense | Experts | SharedExpert | ParallelExperts


def experts_of(mlp: Mlp) -> Experts | None:
    return None if isinstance(mlp, Dense) else mlp if isinstance(mlp, Experts) else mlp.experts
