"""The transformer's forward pass."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from tokenglass.kernels.batch import Feed
from tokenglass.kernels.pages import PageShape
from tokenglass.kernels.program import Buffer, Floats, Program, rows_of
from tokenglass.kernels.thread_pool import ThreadPool
from tokenglass.models.architecture import Architecture
from tokenglass.models.lora import LowRank
from tokenglass.models.network import Logits
from tokenglass.models.weight_map import Key
from tokenglass.models.weights import Weights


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
        p = self._program = Program(capacity, a.vocabulary, a.context, page_shape, a.heads)
        self._hidden, self._logits = p.buffer(a.width), p.buffer(a.vocabulary if head else a.width)
        self._rope = {rotary: p.buffer(2 * len(rotary.frequencies)) for rotary in set(a.rotaries) if rotary}
        self._marks: list[int] = []  # where the embedding and each layer end in the program
        self._write(head)
        self.pool = ThreadPool(threads, p.scratch)

    def _write(self, head: bool) -> None:
        """Write down the whole pass once, top to bottom. `forward` runs it."""
        a, p, h = self.architecture, self._program, self._hidden
        x, gate, up = p.buffer(a.width), p.buffer(a.inner_width), p.buffer(a.inner_width)
        q, k, v, attn_out = (p.buffer(n * a.head_size) for n in (a.heads, a.key_heads, a.key_heads, a.heads))

        p.look_up(self.weights.matrices["embedding", None], h)
        p.scale(h, a.embedding_scale)
        if a.learned_positions:
            p.look_up(self.weights.matrices["positions", None], x, by_position=True)
            p.add(x, h)
        self._marks.append(len(p))

        for layer in range(a.layers):
            self._norm("attention_norm", layer, h, x)
            self._project(layer, x, query=q, key=k, value=v)
            if a.head_norms:
                self._norm("query_norm", layer, q, q)
                self._norm("key_norm", layer, k, k)
            if rotary := a.rotaries[layer]:
                with p.together():
                    p.rotate(q, self._rope[rotary])
                    p.rotate(k, self._rope[rotary])
            p.attend(layer, q, k, v, attn_out, a.attention_scale, a.windows[layer])
            if layer == a.layers - 1:
                p.keep_wanted(h, attn_out)  # the cache is full; nothing reads the other rows again
            self._project(layer, attn_out, output=x)
            self._add_to_state("output_norm", layer, x)

            self._norm("mlp_norm", layer, h, x)
            self._project(layer, x, **({"gate": gate, "up": up} if a.gated else {"up": gate}))
            p.activate(a.activation, gate, times=up if a.gated else None)
            self._project(layer, gate, down=x)
            self._add_to_state("down_norm", layer, x)
            self._marks.append(len(p))

        self._norm("final_norm", None, h, x if head else self._logits)
        if head:
            self._project(None, x, head=self._logits)
            p.scale(self._logits, a.logit_scale)

    def _add_to_state(self, norm: str, layer: int, x: Buffer) -> None:
        if self.architecture.output_norms:
            self._norm(norm, layer, x, x)
        self._program.scale(x, self.architecture.residual_scale)
        self._program.add(x, self._hidden)

    def _norm(self, role: str, layer: int | None, x: Buffer, y: Buffer) -> None:
        a = self.architecture
        self._program.normalise(x, self.weights.norms[role, layer], y, a.epsilon, centre=a.layer_norm)
        self._add_biases(layer, {role: y})

    def _project(self, layer: int | None, x: Buffer, **outputs: Buffer) -> None:
        self._program.linear(x, *((self.weights.matrices[role, layer], y) for role, y in outputs.items()))
        self._add_biases(layer, outputs)
        for role, y in outputs.items():
            if (role, layer) in self.adapter:
                self._adapt(self.adapter[role, layer], x, y)

    def _adapt(self, change: LowRank, x: Buffer, y: Buffer) -> None:
        p = self._program
        narrow, wide = p.temporary("low rank", change.a.outputs), p.temporary("change", y.width)
        p.linear(x, (change.a, narrow))
        p.linear(narrow, (change.b, wide))
        p.scale(wide, change.scale)
        p.add(wide, y)

    def _add_biases(self, layer: int | None, outputs: dict[str, Buffer]) -> None:
        with self._program.together():
            for role, y in outputs.items():
                if (role, layer) in self.weights.biases:
                    self._program.add(self.weights.biases[role, layer], y)

    def forward(self, feeds: Sequence[Feed]) -> Logits:
        self._program.batch.load(feeds)
        positions = [position for feed in feeds for position in range(feed.start, feed.stop)]
        for rotary, rope in self._rope.items():
            rope.values[: len(positions)] = [rotary.rope(position) for position in positions]
        if any(feed.capture for feed in feeds):
            self._run_capturing(feeds)
        else:
            self._program.run(self.pool)
        return self._logits.values[: sum(feed.wanted for feed in feeds)]

    def embeddings(self, ids: Sequence[int]) -> Floats:
        """[len(ids), width]: rows of the embedding table, as stored."""
        return rows_of(self.weights.matrices["embedding", None], ids, self.pool)

    def logit_lens(self, hidden: Floats) -> Logits:
        """The logits that the final norm and the head make of any hidden rows."""
        logits = np.empty((len(hidden), self.vocabulary), np.float32)
        for start in range(0, len(hidden), self.capacity):
            rows = hidden[start : start + self.capacity]
            self._hidden.values[: len(rows)] = rows
            self._program.batch.want(len(rows))
            self._program.run(self.pool, self._marks[-1])
            logits[start : start + len(rows)] = self._logits.values[: len(rows)]
        return logits

    def _run_capturing(self, feeds: Sequence[Feed]) -> None:
        """Run the same pass, paused after the embedding and each layer to copy out what the feeds capture."""
        ends = list(accumulate(feed.stop - feed.start for feed in feeds))
        wanted_ends = list(accumulate(feed.wanted for feed in feeds))  # the last layer keeps these rows alone
        for layer, (start, stop) in enumerate(pairwise([0, *self._marks]), -1):
            with self._program.watching_attention() as weights:
                self._program.run(self.pool, start, stop)
            for feed, end, wanted_end in zip(feeds, ends, wanted_ends, strict=True):
                if (out := feed.capture) and (n := feed.wanted):
                    rows = slice(feed.stop - n - out.start, feed.stop - out.start)
                    last = wanted_end if stop == self._marks[-1] else end
                    out.hidden[layer + 1, rows] = self._hidden.values[last - n : last]
                    if layer >= 0:
                        own = weights[end - n : end, :, : feed.stop]
                        out.attention[layer, :, rows, : feed.stop] = own.swapaxes(0, 1)
        self._program.run(self.pool, self._marks[-1])
