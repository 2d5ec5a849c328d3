"""The transformer's forward pass. `layers` has the steps of each mixer and MLP."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tokenglass.kernels.batch import Feed
from tokenglass.kernels.pages import PageShape
from tokenglass.kernels.program import Buffer, Floats, Program, rows_of
from tokenglass.kernels.thread_pool import ThreadPool
from tokenglass.models.architecture import Architecture, Layer
from tokenglass.models.layers.writer import LayerWriter
from tokenglass.models.network import Logits
from tokenglass.models.roles import Key, LowRank, Weights
from tokenglass.models.sites import run_with_sites


class Transformer:
    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        adapter: Mapping[Key, LowRank],
        page_shape: PageShape,
        *,
        capacity: int,
        threads: int,
        head: bool = True,  # without it, a pass gives the last states in place of logits, for embeddings
    ) -> None:
        a = self.architecture = architecture
        self.weights, self.adapter, self.page_shape = weights, adapter, page_shape
        self.vocabulary, self.context, self.capacity = a.vocabulary, a.context, capacity
        share = min(mixer.heads // mixer.key_heads for mixer in a.attention.values())
        p = self.program = Program(capacity, a.vocabulary, a.context, page_shape, share, threads)
        rotaries = dict.fromkeys(r for mixer in a.attention.values() for r in (mixer.rotary, mixer.query_rotary) if r)
        ropes = {rotary: p.buffer(2 * len(rotary.frequencies)) for rotary in rotaries}
        places = {layer: place for place, layer in enumerate(a.cached)}
        self._writer = LayerWriter(p, weights, adapter, a.norm, p.temporary("embedding", a.width), ropes, places)
        self.sites = self._writer.sites
        self._logits = self._write(self._writer, head)
        self.pool = ThreadPool(threads, p.scratch)

    def _write(self, outside: LayerWriter, head: bool) -> Buffer:
        """Write down the whole pass once, top to bottom. `forward` runs it."""
        a, p, h = self.architecture, self.program, outside.look_up("embedding")
        x, last_remembering = p.buffer(a.width), a.last_remembering

        p.scale(h, a.embedding_scale)
        if a.learned_positions:
            p.add(outside.look_up("positions", by_position=True), h)
        table = a.layer_embedding and a.layer_embedding.write_table(outside)

        for n, layer in enumerate(a.layers):
            w = replace(outside, layer=n)
            w.name("resid_pre", h)
            mixed = layer.mixer.write(w, w.normalise("mixer_norm", h, x))
            if n == last_remembering:  # the cache is full; nothing reads the other rows again
                p.keep_wanted(h, mixed, *([table] if table else ()), *(w.ropes.values() if a.layers[n + 1 :] else ()))
            self._add_to_state(w, layer, "mixer_out", "output_norm", w.project(mixed, layer.mixer.output)[0])
            self._add_to_state(w, layer, "mlp_out", "down_norm", layer.mlp.write(w, w.normalise("mlp_norm", h, x)))
            if a.layer_embedding and table:
                p.add(a.layer_embedding.write(w, table, n), h)
            if "layer_scale" in layer.extras:
                p.scale(h, w.floats("layer_scale")[0])
            w.name("resid_post", h)

        outside.normalise("final_norm", h, x)
        if not head:
            return x
        (logits,) = outside.project(x, "head")
        p.scale(logits, a.logit_scale / (a.logit_cap or 1))
        if a.logit_cap:
            p.activate("tanh", logits)
            p.scale(logits, a.logit_cap)
        return logits

    def _add_to_state(self, w: LayerWriter, layer: Layer, site: str, norm: str, x: Buffer) -> None:
        if norm in layer.extras:
            w.normalise(norm, x)
        w.program.scale(x, self.architecture.residual_scale)
        w.name(site, x)
        w.program.add(x, w.hidden)

    def forward(self, feeds: Sequence[Feed]) -> Logits:
        self.program.batch.load(feeds)
        positions = [position for feed in feeds for position in range(feed.start, feed.stop)]
        for rotary, rope in self._writer.ropes.items():
            rope.values[: len(positions)] = [rotary.rope(position) for position in positions]
        if any(feed.capture or feed.edits for feed in feeds):
            run_with_sites(self.program, self.pool, self.sites, feeds)
        else:
            self.program.run(self.pool)
        return self._logits.values[: sum(feed.wanted for feed in feeds)]

    def rows(self, role: str, layer: int | None = None, outputs: Sequence[int] | None = None) -> Floats:
        """[outputs, inputs]: some or all rows of a matrix as float32, with any adapter's change."""
        matrix = self.weights.matrices[role, layer]
        rows = rows_of(matrix, outputs := range(matrix.outputs) if outputs is None else outputs, self.pool)
        if change := self.adapter.get((role, layer)):
            a, b = rows_of(change.a, range(change.a.outputs), self.pool), rows_of(change.b, outputs, self.pool)
            rows += change.scale * np.einsum("or,ri->oi", b, a)
        return rows

    def logit_lens(self, hidden: Floats) -> Logits:
        """The logits that the final norm and the head make of any hidden rows."""
        logits = np.empty((len(hidden), self.vocabulary), np.float32)
        for start in range(0, len(hidden), self.capacity):
            rows = hidden[start : start + self.capacity]
            self._writer.hidden.values[: len(rows)] = rows
            self.program.batch.want(len(rows))
            self.program.run(self.pool, self.sites["resid_post", len(self.architecture.layers) - 1].at)
            logits[start : start + len(rows)] = self._logits.values[: len(rows)]
        return logits
