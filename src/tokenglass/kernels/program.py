"""A forward pass, written down once as a table of kernel calls and then run whole, without Python.

Each method checks its shapes and appends one operation. Nothing is computed until `run`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels import layout
from tokenglass.kernels.batch import ALL_ROWS, BUNDLES, ONE, WANTED_ROWS, Batch
from tokenglass.kernels.blocks import BLOCKS, GROUP, LINE, SPREAD
from tokenglass.kernels.library import address
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.memory import allocate, round_up
from tokenglass.kernels.pages import PageShape
from tokenglass.kernels.target import target
from tokenglass.kernels.thread_pool import ThreadPool

Floats = NDArray[np.float32]
LOOK_UP_SCRATCH = 2048


class Buffer:
    """Room for [rows, width] float32, padded to whole panels and to an odd number of cache lines."""

    def __init__(self, rows: int, width: int) -> None:
        self.width, self.stride = width, round_up(width, 32) + 16
        self.values: Floats = allocate(4 * rows * self.stride).view(np.float32).reshape(rows, -1)[:, :width]


Argument = int | NDArray[Any] | Buffer  # a kernel gets a buffer as its address and its stride


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _same(*sizes: int) -> None:
    if len(set(sizes)) != 1:
        raise ValueError(f"sizes that must agree do not: {sizes}")


class Program:
    def __init__(self, capacity: int, vocabulary: int, context: int, shape: PageShape, heads: int) -> None:
        _same(heads % shape.groups, 0)
        self._share = heads // shape.groups
        self.batch = Batch(capacity, vocabulary, context, shape, max(1, layout.BUNDLE_LINES // self._share))
        lines = self.batch.bundle * self._share
        self.scratch = 4 * lines * (context + 2 * shape.size + 256) + LOOK_UP_SCRATCH
        self._operations: list[list[int]] = []
        self._splits: list[tuple[int, int, int]] = []  # jobs = across * ceil(counts[counted] / per job)
        self._table: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None
        self._alive: list[Argument] = []  # what the table points at
        self._temporaries: dict[tuple[str, int], Buffer] = {}
        self._rows = ALL_ROWS
        self._together_from: int | None = None

    def __len__(self) -> int:
        return len(self._operations)

    def buffer(self, width: int) -> Buffer:
        self.scratch = max(self.scratch, 4 * (width + 64))
        return Buffer(self.batch.capacity, width)

    def temporary(self, use: str, width: int) -> Buffer:
        """A buffer that every layer shares."""
        if (use, width) not in self._temporaries:
            self._temporaries[use, width] = self.buffer(width)
        return self._temporaries[use, width]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Mark the operations inside as independent, so that threads need not wait between them."""
        self._together_from = len(self)
        yield
        self._together_from = None

    def look_up(self, table: Matrix, y: Buffer, *, by_position: bool = False) -> None:
        """y = the table's row for each token, or for each position."""
        _same(table.depth, y.width)
        if table.outputs < (self.batch.context if by_position else self.batch.vocabulary):
            raise ValueError(f"{table} has too few rows")
        index = self.batch.rows[:, layout.POSITION if by_position else layout.TOKEN]
        self._append(f"look_up_{table.kind}", (self._rows, 1, 1), index, y, table.data, table.depth)

    def linear(self, x: Buffer, *products: tuple[Matrix, Buffer]) -> None:
        """y = x @ w for each pair (w, y). Matrices of blocks share one quantised copy of x."""
        lines = x
        if any(w.kind in BLOCKS for w, _ in products):
            _same(x.width % GROUP, 0)
            self.scratch = max(self.scratch, x.width // GROUP * SPREAD * target().panel * 4)
            lines = self.temporary("quantised", x.width // GROUP * LINE)
            self._rowwise("quantise", x, lines, x.width)
        with self.together():
            for w, y in products:
                _same(x.width, w.depth)
                _same(y.width, w.outputs)
                given = lines if w.kind in BLOCKS else x
                split = self._rows, layout.JOB_ROWS, -(-w.panels // layout.JOB_PANELS)
                arguments = given, y, w.data, w.panel_bytes, w.panels, w.depth
                self._append(f"linear_{w.kind}", split, self._count(), *arguments)

    def scale(self, x: Buffer, factor: float) -> None:
        if factor != 1:
            self._rowwise("scale", x, x.width, _bits(factor))

    def add(self, x: Buffer | Floats, y: Buffer) -> None:
        """y += x, where x is a buffer or one row for all."""
        if isinstance(x, Buffer):
            _same(x.width, y.width)
            self._rowwise("add", x, y, y.width)
        else:
            self._rowwise("add", self._vector(x, y.width), 0, y, y.width)

    def normalise(self, x: Buffer, weight: Floats, y: Buffer, epsilon: float, *, centre: bool) -> None:
        """y = norm(x) * weight. A narrower weight normalises each piece of its width, such as a head, alone."""
        _same(x.width, y.width)
        _same(x.width % len(weight), 0)
        shape = self._vector(weight, len(weight)), len(weight), x.width // len(weight)
        self._rowwise("normalise", x, y, *shape, _bits(epsilon), centre)

    def activate(self, function: str, x: Buffer, times: Buffer | None) -> None:
        _same(x.width, (times or x).width)
        self._rowwise(function, x, (times or x).values, x.width, times is not None)

    def rotate(self, x: Buffer, rope: Buffer) -> None:
        size = self.batch.shape.size
        _same(x.width % size, rope.width % 2, max(0, rope.width - size), 0)
        self._rowwise("rotate", x, rope, x.width // size, size, rope.width // 2)

    def attend(self, layer: int, q: Buffer, k: Buffer, v: Buffer, y: Buffer, scale: float, window: int | None) -> None:
        """Add k and v to the cache; then y = each query's mix of the values that it can see."""
        batch, shape = self.batch, self.batch.shape
        _same(k.width, v.width, shape.groups * shape.size)
        _same(q.width, y.width, k.width * self._share)
        if not 0 <= layer < shape.layers or self._rows != ALL_ROWS or (window is not None and window < 1):
            raise ValueError(f"attention cannot run here: layer {layer}, window {window}")
        place = layer, shape.groups, shape.size, shape.slots
        self._rowwise(f"remember_{shape.kind}", batch.rows, k.values, v.values, k.stride, *place)
        tables = batch.counts[BUNDLES:], batch.bundles, batch.rows
        manner = self._share, _bits(scale), window or batch.context, batch.capture
        split = BUNDLES, 1, shape.groups
        self._append(f"attend_{shape.kind}", split, *tables, q.values, y.values, q.stride, *place, *manner)

    def keep_wanted(self, *buffers: Buffer) -> None:
        """From here on, compute the rows whose logits are wanted and no others."""
        self._rows = WANTED_ROWS
        with self.together():
            for x in buffers:
                self._append("keep", (ONE, 1, 1), self._count(), self.batch.wanted, x, x.width)

    def run(self, pool: ThreadPool, start: int = 0, stop: int | None = None) -> None:
        """Run operations `start` to `stop` on the batch as last loaded."""
        if len(pool.scratch) < self.scratch:
            raise ValueError("the pool has too little scratch memory for this program")
        if self._table is None:
            self._table = np.array(self._operations, np.int64), np.array(self._splits, np.int64).T.copy()
        operations, (counted, per_job, across) = self._table
        operations[:, layout.JOBS] = across * -(-self.batch.counts[counted] // per_job)
        pool.run(operations[start:stop])

    @contextmanager
    def watching_attention(self) -> Iterator[Floats]:
        """Yield an array [rows, heads, positions] in which each attention leaves its weights."""
        batch = self.batch
        rows = batch.rows[: batch.counts[ALL_ROWS]]
        positions = int(rows[:, layout.POSITION].max()) + 1
        weights = np.zeros((len(rows), batch.shape.groups * self._share, positions), np.float32)
        try:
            batch.capture[:] = weights.ctypes.data, positions
            yield weights
        finally:
            batch.capture[:] = 0

    def _count(self) -> NDArray[np.int64]:
        return self.batch.counts[self._rows :]

    def _vector(self, values: Floats, width: int) -> Floats:
        if values.shape != (width,):
            raise ValueError(f"a row of {width} values is needed, not shape {values.shape}")
        return np.ascontiguousarray(values, np.float32)

    def _rowwise(self, kernel: str, *arguments: Argument) -> None:
        self._append(kernel, (self._rows, layout.SMALL_JOB_ROWS, 1), self._count(), *arguments)

    def _append(self, kernel: str, split: tuple[int, int, int], *arguments: Argument) -> None:
        self._alive += arguments
        beside = self._together_from is not None and len(self) > self._together_from
        self._operations.append(operation(kernel, 0, arguments, beside=beside))
        self._splits.append(split)
        self._table = None


def operation(kernel: str, jobs: int, arguments: Sequence[Argument], *, beside: bool = False) -> list[int]:
    """One row of a program's table. The caller keeps the arrays alive."""
    flat = (part for a in arguments for part in ((a.values, a.stride) if isinstance(a, Buffer) else (a,)))
    words = [a.ctypes.data if isinstance(a, np.ndarray) else a for a in flat]
    return [address(kernel), jobs, beside, *words, *[0] * (layout.MOST_ARGUMENTS - len(words))]


def rows_of(matrix: Matrix, outputs: Sequence[int], pool: ThreadPool) -> Floats:
    """[len(outputs), depth]: some of a matrix's weights, as float32."""
    if not all(0 <= output < matrix.outputs for output in outputs):
        raise ValueError(f"a row lies outside {matrix}")
    if len(pool.scratch) < LOOK_UP_SCRATCH:
        raise ValueError("the pool has too little scratch memory")
    index, y = np.repeat(np.array(outputs, np.int64), layout.ROW), np.empty((len(outputs), matrix.depth), np.float32)
    arguments = index, y, matrix.depth, matrix.data, matrix.depth
    pool.run(np.array([operation(f"look_up_{matrix.kind}", len(y), arguments)], np.int64))
    return y
