"""The transformer's forward pass. `layers` has the steps of each mixer and MLP."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from tokenglass.kernels.batch import Feed
from tokenglass.kernels.pages import PageShape
from tokenglass.kernels.program import Buffer, Floats, Program, rows_of
from tokenglass.kernels.thread_pool import ThreadPool
from tokenglass.models.architecture import Architecture, Layer
from tokenglass.models.layers.writer import LayerWriter
from tokenglass.models.network import Logits
from tokenglass.models.roles import Key, LowRank, Weights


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
        self._marks: list[int] = []  # where the embedding and each layer end in the program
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
        self._marks.append(len(p))

        for n, layer in enumerate(a.layers):
            w = replace(outside, layer=n)
            mixed = layer.mixer.write(w, w.normalise("mixer_norm", h, x))
            if n == last_remembering:  # the cache is full; nothing reads the other rows again
                p.keep_wanted(h, mixed, *([table] if table else ()), *(w.ropes.values() if a.layers[n + 1 :] else ()))
            self._add_to_state(w, layer, "output_norm", w.project(mixed, layer.mixer.output)[0])
            self._add_to_state(w, layer, "down_norm", layer.mlp.write(w, w.normalise("mlp_norm", h, x)))
            if a.layer_embedding and table:
                p.add(a.layer_embedding.write(w, table, n), h)
            if "layer_scale" in layer.extras:
                p.scale(h, w.floats("layer_scale")[0])
            self._marks.append(len(p))

        outside.normalise("final_norm", h, x)
        if not head:
            return x
        (logits,) = outside.project(x, "head")
        p.scale(logits, a.logit_scale / (a.logit_cap or 1))
        if a.logit_cap:
            p.activate("tanh", logits)
            p.scale(logits, a.logit_cap)
        return logits

    def _add_to_state(self, w: LayerWriter, layer: Layer, norm: str, x: Buffer) -> None:
        if norm in layer.extras:
            w.normalise(norm, x)
        w.program.scale(x, self.architecture.residual_scale)
        w.program.add(x, w.hidden)

    def forward(self, feeds: Sequence[Feed]) -> Logits:
        self.program.batch.load(feeds)
        positions = [position for feed in feeds for position in range(feed.start, feed.stop)]
        for rotary, rope in self._writer.ropes.items():
            rope.values[: len(positions)] = [rotary.rope(position) for position in positions]
        if any(feed.capture for feed in feeds):
            self._run_capturing(feeds)
        else:
            self.program.run(self.pool)
        return self._logits.values[: sum(feed.wanted for feed in feeds)]

    def embeddings(self, ids: Sequence[int]) -> Floats:
        """[len(ids), width]: rows of the embedding table, as stored."""
        return rows_of(self.weights.matrices["embedding", None], ids, self.pool)

    def logit_lens(self, hidden: Floats) -> Logits:
        """The logits that the final norm and the head make of any hidden rows."""
        logits = np.empty((len(hidden), self.vocabulary), np.float32)
        for start in range(0, len(hidden), self.capacity):
            rows = hidden[start : start + self.capacity]
            self._writer.hidden.values[: len(rows)] = rows
            self.program.batch.want(len(rows))
            self.program.run(self.pool, self._marks[-1])
            logits[start : start + len(rows)] = self._logits.values[: len(rows)]
        return logits

    def _run_capturing(self, feeds: Sequence[Feed]) -> None:
        """Run the same pass, paused after the embedding and each layer to copy out what the feeds capture."""
        ends = list(accumulate(feed.stop - feed.start for feed in feeds))
        wanted_ends, narrowed = list(accumulate(feed.wanted for feed in feeds)), self.architecture.last_remembering
        for layer, (start, stop) in enumerate(pairwise([0, *self._marks]), -1):
            weights, routes = self.program.run_watching(self.pool, start, stop), self._writer.routes.get(layer)
            for feed, end, wanted_end in zip(feeds, ends, wanted_ends, strict=True):
                if (out := feed.capture) and (n := feed.wanted):
                    rows = slice(feed.stop - n - out.start, feed.stop - out.start)
                    among_all, among_wanted = slice(end - n, end), slice(wanted_end - n, wanted_end)
                    own = among_wanted if layer >= narrowed else among_all
                    out.hidden[layer + 1, rows] = self._writer.hidden.values[own]
                    if heads := weights.shape[1]:
                        seen = weights[among_wanted if layer > narrowed else among_all, :, : feed.stop]
                        out.attention[layer, :heads, rows, : feed.stop] = seen.swapaxes(0, 1)
                    if routes:
                        out.experts[layer, rows] = routes.chosen[own]
                        out.expert_weights[layer, rows] = routes.weights[own]
        self.program.run(self.pool, self._marks[-1])
