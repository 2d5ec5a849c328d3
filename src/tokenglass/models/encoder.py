"""An encoder's forward pass: from whole texts to a state for each of their tokens."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.forking import fork_safe_lock
from tokenglass.checkpoints.tensors import widen
from tokenglass.kernels.encoder_program import EncoderProgram
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.kernels.program import Buffer, Floats
from tokenglass.kernels.thread_pool import ThreadPool
from tokenglass.models.encoder_families import BUCKETS, TABLES, EncoderArchitecture
from tokenglass.models.roles import Key
from tokenglass.models.weight_map import WeightMap
from tokenglass.models.weights import load_matrices


def _bucket(distance: int) -> int:
    """MPNet's class of a distance: one for each up to 7, then two for each doubling, and a set for each direction."""
    size = abs(distance)
    return (size if size < 8 else min(15, (size * size).bit_length() + 1)) + BUCKETS // 2 * (distance > 0)


class BertEncoder:
    """Threads may share one: they take turns by the pass. `capacity` is the most tokens in a pass."""

    def __init__(
        self,
        architecture: EncoderArchitecture,
        found: WeightMap,
        kinds: Mapping[Key, str],
        *,
        context: int,
        capacity: int,
        threads: int,
    ) -> None:
        a = self.architecture = architecture
        self._matrices = load_matrices(found.weights, kinds, threads)
        tables = {role: stored.tensor for (role, _), stored in found.weights.items() if role in TABLES}
        self._tables = {role: (tensor.rows(0, tensor.shape[0]), tensor.kind) for role, tensor in tables.items()}
        self._norms = {key: stored.tensor.floats() for key, stored in found.weights.items() if len(stored.shape) == 1}
        self._biases = {key: stored.tensor.floats() for key, stored in found.biases.items()}
        self._program = EncoderProgram(capacity, context, a.heads, a.width // a.heads)
        self._hidden, self._lock = self._program.buffer(a.width), fork_safe_lock()
        with ieee_arithmetic():
            self._write(context)
        self._pool = ThreadPool(threads, self._program.scratch)

    def _write(self, context: int) -> None:
        """Write down the whole pass once, top to bottom. `forward` runs it."""
        a, p, h = self.architecture, self._program, self._hidden
        q, k, v, x, up = (p.buffer(width) for width in (*[a.width] * 4, a.inner_width))
        root, offsets = math.sqrt(a.width // a.heads), None
        if "distances" in self._tables:
            buckets = np.array([_bucket(distance) for distance in range(-context, context + 1)])
            offsets = self._look_up("distances", buckets).T * np.float32(root)

        self._norm("embedding_norm", None)
        for layer in range(a.layers):
            self._project(layer, h, query=q, key=k, value=v)
            p.attend_whole(q, k, v, x, 1 / root, offsets)
            self._project(layer, x, output=q)
            p.add(q, h)
            self._norm("output_norm", layer)

            if a.activation == "erf_gelu":
                p.linear(h, (self._matrices["up", layer], up))
                p.erf_gelu(up, self._biases["up", layer])
            else:
                self._project(layer, h, up=up)
                p.activate(a.activation, up, times=None)
            self._project(layer, up, down=x)
            p.add(x, h)
            self._norm("down_norm", layer)

    def _norm(self, role: str, layer: int | None) -> None:
        h = self._hidden
        self._program.normalise(h, self._norms[role, layer], h, self.architecture.epsilon, centre=True)
        self._program.add(self._biases[role, layer], h)

    def _project(self, layer: int, x: Buffer, **outputs: Buffer) -> None:
        self._program.linear(x, *((self._matrices[role, layer], y) for role, y in outputs.items()))
        with self._program.together():
            for role, y in outputs.items():
                self._program.add(self._biases[role, layer], y)

    def _look_up(self, role: str, index: NDArray[np.intp]) -> Floats:
        rows, kind = self._tables[role]
        return widen(rows[index], kind)

    def _positions(self, ids: Sequence[int]) -> NDArray[np.intp]:
        if (padding := self.architecture.padding_id) is None:
            return np.arange(len(ids))
        counted = np.not_equal(ids, padding)
        return np.asarray(np.cumsum(counted) * counted + padding)

    def forward(self, texts: Sequence[Sequence[int]]) -> list[Floats]:
        """Return [tokens, width] for each text's ids."""
        lengths = [len(ids) for ids in texts]
        with ieee_arithmetic():
            rows = self._look_up("embedding", np.concatenate(texts))
            if "token_types" in self._tables:
                rows += self._look_up("token_types", np.zeros(1, np.intp))
            rows += self._look_up("positions", np.concatenate([self._positions(ids) for ids in texts]))
        with self._lock:
            self._program.load(lengths)
            self._hidden.values[: len(rows)] = rows
            self._program.run(self._pool)
            rows[:] = self._hidden.values[: len(rows)]
        return np.split(rows, list(accumulate(lengths[:-1])))
