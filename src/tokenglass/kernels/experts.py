"""The operations of a program that send each row to a few of many experts, and add up what comes back."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tokenglass.kernels import layout
from tokenglass.kernels.batch import ONE
from tokenglass.kernels.library import address
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.pairs import kernels_for
from tokenglass.kernels.program import Buffer, Floats, Program, Split, bits, input_form, require_same, vector


class Routes:
    """Where each row goes. A routed buffer has a row for each choice, with each expert's rows together."""

    def __init__(self, program: Program, experts: int, used: int) -> None:
        if not 0 < used <= experts:
            raise ValueError(f"a row cannot go to {used} of {experts} experts")
        self._program, self.experts, self.used = program, experts, used
        self.chosen = np.zeros((program.batch.capacity, used), np.int64)  # ascending in each row
        self.weights = np.zeros(self.chosen.shape, np.float32)
        self.places = np.zeros_like(self.chosen)  # the row of a routed buffer that each choice has
        self._groups, self._totals = np.zeros((experts, layout.ROUTE), np.int64), np.zeros(2, np.int64)
        program.scratch = max(program.scratch, 8 * (experts + layout.CHAINS))

    def buffer(self, use: str, width: int) -> Buffer:
        return self._program.temporary(use, width, self.used)

    def choose(self, scores: Buffer, factors: Floats, *, among_chosen: bool) -> None:
        """Pick each row's best experts. A weight is its factor times a softmax, of all scores or those chosen."""
        p, counts = self._program, (self.experts, self.used)
        require_same(scores.width, self.experts)
        p.rowwise("route", scores, self.chosen, self.weights, vector(factors, self.experts), *counts, among_chosen)
        p.append("sort_routes", Split(ONE), p.count, self.chosen, *counts, self._totals, self._groups, self.places)

    @contextmanager
    def routed(self) -> Iterator[None]:
        """Make the row-by-row operations inside work on routed buffers."""
        with self._program.repeating_rows(self.used, self._totals[layout.ROUTED :]):
            yield

    def expand(self, x: Buffer, *products: tuple[Matrix, Buffer]) -> None:
        """Routed y = x @ w for each pair (w, y), with the matrix of each of the row's experts."""
        given = {}
        for form in sorted({input_form(w) for w, _ in products}):
            source = self._program.in_form(x, form)
            given[form] = self.buffer(f"dispatched {form}", source.width)
            self._program.rowwise("dispatch", source, given[form], self.places, self.used, source.width)
        with self._program.together():
            for w, y in products:
                self._linear(x.width, given[input_form(w)], w, y)

    def add(self, biases: Floats | None, y: Buffer) -> None:
        """Routed y += its expert's row of `biases`, if there are any."""
        if biases is not None:
            require_same(len(y.values), self.chosen.size)
            flat = vector(biases.ravel(), self.experts * y.width)
            self._program.rowwise("add_by_expert", flat, y, self.chosen, self.places, self.used, y.width)

    def clamped_swiglu(self, gate: Buffer, up: Buffer, gain: float, limit: float) -> None:
        """Routed gate = gate * sigmoid(gain * gate) * (up + 1), with gate at most `limit` and up within it."""
        require_same(gate.width, up.width)
        with self.routed():
            self._program.rowwise("clamped_swiglu", gate, up, gate.width, bits(gain), bits(limit))

    def contract(self, x: Buffer, w: Matrix, y: Buffer, biases: Floats | None = None) -> None:
        """y = the weighted sum, over the row's experts, of routed x @ w and any bias."""
        each = self.buffer("expert output", y.width)
        with self.routed():
            given = self._program.in_form(x, input_form(w))
        self._linear(x.width, given, w, each)
        self.add(biases, each)
        self._program.rowwise("combine", each, y, self.places, self.weights, self.used, y.width)

    def _linear(self, depth: int, x: Buffer, w: Matrix, y: Buffer) -> None:
        require_same(depth, w.depth)
        require_same(y.width, w.outputs)
        require_same(w.count, self.experts)
        require_same(len(x.values), len(y.values), self.chosen.size)
        edges = self._program.job_edges(w.panels, w.panels)
        across = len(edges) - 1
        split = Split(self._program.rows, 1, across * self.used, across * self.experts)
        product = address(f"linear_{kernels_for(w.kind)}"), x, y, w.data, w.panel_bytes, edges, w.depth
        self._program.append("linear_experts", split, self._totals, self._groups, *product, across)
