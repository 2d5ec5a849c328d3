"""A forward pass, written down once as a table of kernel calls and then run whole, without Python.

Each method checks its shapes and appends one operation. Nothing is computed until `run`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels import layout
from tokenglass.kernels.batch import ALL_ROWS, BUNDLES, ONE, STAGED_BUNDLES, WANTED_BUNDLES, WANTED_ROWS, Batch
from tokenglass.kernels.blocks import BLOCKS, GROUP, LINE, PAIRS, SLICE, SPREAD
from tokenglass.kernels.library import address
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.memory import allocate, round_up
from tokenglass.kernels.pages import PageShape
from tokenglass.kernels.pairs import kernels_for
from tokenglass.kernels.target import target
from tokenglass.kernels.thread_pool import ThreadPool

Floats = NDArray[np.float32]
LOOK_UP_SCRATCH = 2048


class Buffer:
    """Room for [rows, width] float32, padded to whole panels and to an odd number of cache lines."""

    def __init__(self, rows: int, width: int) -> None:
        self.width, self.stride = width, round_up(width, 32) + 16
        self.values: Floats = allocate(4 * rows * self.stride).view(np.float32).reshape(rows, -1)[:, :width]
        self.padded = True  # a product may write past its width

    def part(self, first: int, width: int) -> "Buffer":
        """Return some of the columns, as a buffer that shares their memory."""
        if not 0 <= first <= self.width - width:
            raise ValueError(f"{width} columns from {first} on lie outside {self.width}")
        part = copy(self)
        part.width, part.values, part.padded = width, self.values[:, first : first + width], False
        return part


class Split(NamedTuple):
    """An operation has across * ceil(counts[counted] / per_job) jobs, and `most` at most."""

    counted: int
    per_job: int = 1
    across: int = 1
    most: int = 2**62


Argument = int | NDArray[Any] | Buffer  # a kernel gets a buffer as its address and its stride


def bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def require_same(*sizes: int) -> None:
    if len(set(sizes)) != 1:
        raise ValueError(f"sizes that must agree do not: {sizes}")


def input_form(w: Matrix) -> str:
    """Matrices with the same form share one copy of their input."""
    return "lines" if w.kind in BLOCKS else "pairs" if w.kind == PAIRS else "floats"


def vector(values: Floats, width: int) -> Floats:
    if values.shape != (width,):
        raise ValueError(f"a row of {width} values is needed, not shape {values.shape}")
    return np.ascontiguousarray(values, np.float32)


class Program:
    def __init__(
        self, capacity: int, vocabulary: int, context: int, shape: PageShape, share: int = 1, threads: int = 1
    ) -> None:
        """`share` is how many query heads usually share a key head. It and `threads` tune the size of the jobs."""
        self.threads = threads
        self.batch = Batch(capacity, vocabulary, context, shape, max(1, layout.BUNDLE_LINES // share))
        self.scratch = LOOK_UP_SCRATCH
        self.rows = ALL_ROWS  # those that the next operation computes
        self._repeats: tuple[int, NDArray[np.int64]] | None = None
        self._operations: list[list[int]] = []
        self._splits: list[Split] = []
        self._table: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None
        self._alive: list[Argument] = []  # what the table points at
        self._temporaries: dict[tuple[str, int, int], Buffer] = {}
        self._scores: dict[int, Buffer] = {}  # of staged attention, by its number of heads
        self._together_from: int | None = None
        self._state_taken = 0  # floats
        self._heads: dict[int, int] = {}  # of each attention, by its place in the program

    def __len__(self) -> int:
        return len(self._operations)

    def buffer(self, width: int, repeats: int = 1) -> Buffer:
        self.scratch = max(self.scratch, 4 * (width + 64))
        return Buffer(self.batch.capacity * repeats, width)

    def temporary(self, use: str, width: int, repeats: int = 1) -> Buffer:
        """A buffer that every layer shares."""
        if (use, width, repeats) not in self._temporaries:
            self._temporaries[use, width, repeats] = self.buffer(width, repeats)
        return self._temporaries[use, width, repeats]

    def take_state(self, floats: int) -> int:
        """Set aside the next part of each sequence's recurrent state, and return where it begins."""
        offset, self._state_taken = self._state_taken, self._state_taken + floats
        if 4 * self._state_taken > self.batch.shape.state_bytes or self.rows != ALL_ROWS:
            raise ValueError("a recurrence cannot run here: the state is used up, or some rows have been dropped")
        return offset

    @contextmanager
    def repeating_rows(self, repeats: int, count: NDArray[np.int64]) -> Iterator[None]:
        """Give the row-by-row operations inside so many rows for each. An earlier operation writes their `count`."""
        self._repeats = repeats, count
        yield
        self._repeats = None

    @contextmanager
    def together(self) -> Iterator[None]:
        """Mark the operations inside as independent, so that threads need not wait between them."""
        self._together_from = len(self)
        yield
        self._together_from = None

    def look_up(self, table: Matrix, y: Buffer, *, by_position: bool = False) -> None:
        """y = the table's row for each token, or for each position."""
        require_same(table.depth, y.width)
        if table.outputs < (self.batch.context if by_position else self.batch.vocabulary):
            raise ValueError(f"{table} has too few rows")
        index = self.batch.rows[:, layout.POSITION if by_position else layout.TOKEN]
        self.append(f"look_up_{table.kind}", Split(self.rows), index, y, table.data, table.depth)

    def in_form(self, x: Buffer, form: str) -> Buffer:
        """Return x as matrices of that `input_form` take it."""
        repeats = self._repeats[0] if self._repeats else 1
        if form == "lines":
            require_same(x.width % GROUP, 0)
            self.scratch = max(self.scratch, SLICE * SPREAD * target().panel * 4)
            self.rowwise("quantise", x, lines := self.temporary(form, x.width // GROUP * LINE, repeats), x.width)
            return lines
        if form == "pairs":
            self.rowwise(f"round_{PAIRS}", x, pairs := self.temporary(form, x.width // 2, repeats), pairs.width)
            return pairs
        return x

    def job_edges(self, panels: int, later: int) -> NDArray[np.int64]:
        """Cut a matrix's panels into jobs, with `later` more panels in its stage.

        A long job reads memory faster, and short ones at the end let the threads finish together.
        """
        edges = [0]
        while left := panels - edges[-1]:
            size = min(left, layout.MOST_JOB_PANELS, max(1, (left + later) // (2 * self.threads)))
            edges.append(edges[-1] + (size - size % layout.PANELS_AT_ONCE or size))
        return np.array(edges, np.int64)

    def linear(self, x: Buffer, *products: tuple[Matrix, Buffer]) -> None:
        """y = x @ w for each pair (w, y)."""
        given = {form: self.in_form(x, form) for form in sorted({input_form(w) for w, _ in products})}
        with self.together():
            for n, (w, y) in enumerate(products, 1):
                require_same(x.width, w.depth)
                require_same(y.width * y.padded, w.outputs)
                edges = self.job_edges(w.panels, sum(other.panels for other, _ in products[n:]))
                split = Split(self.rows, layout.JOB_ROWS, len(edges) - 1)
                arguments = given[input_form(w)], y, w.data, w.panel_bytes, edges, w.depth
                self.append(f"linear_{kernels_for(w.kind)}", split, self.count, *arguments)

    def scale(self, x: Buffer, factor: float) -> None:
        if factor != 1:
            self.rowwise("scale", x, x.width, bits(factor))

    def add(self, x: Buffer | Floats, y: Buffer) -> None:
        """y += x, where x is a buffer or one row for all."""
        if isinstance(x, Buffer):
            require_same(x.width, y.width)
            self.rowwise("add", x, y, y.width)
        else:
            self.rowwise("add", vector(x, y.width), 0, y, y.width)

    def normalise(self, x: Buffer, weight: Floats, y: Buffer, epsilon: float, *, centre: bool) -> None:
        """y = norm(x) * weight. A narrower weight normalises each piece of its width, such as a head, alone."""
        require_same(x.width, y.width)
        require_same(x.width % len(weight), 0)
        shape = vector(weight, len(weight)), len(weight), x.width // len(weight)
        self.rowwise("normalise", x, y, *shape, bits(epsilon), centre)

    def activate(self, function: str, x: Buffer, times: Buffer | None = None) -> None:
        """x = function(x), times another buffer if one is given."""
        require_same(x.width, (times or x).width)
        self.rowwise(function, x, times or x, x.width, times is not None)

    def select(self, x: Buffer, columns: Sequence[int], y: Buffer) -> None:
        """y = these columns of x, which is another buffer."""
        require_same(len(columns), y.width)
        if not 0 <= min(columns) <= max(columns) < x.width:
            raise ValueError(f"a column lies outside {x.width}")
        self.rowwise("select", x, y, np.array(columns, np.int64), y.width)

    def rotate(self, x: Buffer, rope: Buffer, size: int) -> None:
        require_same(x.width % size, rope.width % 2, max(0, rope.width - size), 0)
        self.rowwise("rotate", x, rope, x.width // size, size, rope.width // 2)

    def remember(self, place: int, k: Buffer, v: Buffer) -> None:
        """Add k and v to the cache. `place` counts the layers that have a part of each page."""
        shape = self.batch.shape
        groups, size, _ = shape.layers[place]
        require_same(k.width, v.width, groups * size)
        require_same(k.stride, v.stride)
        require_same(self.rows, ALL_ROWS)
        split = Split(ALL_ROWS, layout.JOB_ROWS, groups)
        self.append(f"remember_{shape.kind}", split, self.count, self.batch.rows, k.values, v, *self._in_page(place))

    def attend(self, place: int, q: Buffer, y: Buffer, scale: float, sinks: Floats | None = None) -> None:
        """y = each query's mix of the values that it can see, among those remembered at `place`.

        A head's sink is one more score in its softmax, which has no value.
        """
        batch, (groups, size, window) = self.batch, self.batch.shape.layers[place]
        share = q.width // (groups * size)
        require_same(q.width, y.width, share * groups * size)
        require_same(q.stride, y.stride)
        if window is not None and window < 1:
            raise ValueError(f"attention cannot have a window of {window}")
        heads, line = share * groups, batch.context + 256  # floats: one head's scores, with room to spare
        self.scratch = max(self.scratch, 4 * batch.bundle * (share * line + heads * round_up(size, 32)))
        if heads not in self._scores:
            self._scores[heads] = Buffer(layout.MOST_STAGED_ROWS, heads * line)
        counted = BUNDLES if self.rows == ALL_ROWS else WANTED_BUNDLES
        tables = (batch.bundles, batch.rows) if counted == BUNDLES else (batch.wanted_bundles, batch.wanted_rows)
        sinks = np.full(heads, -np.inf, np.float32) if sinks is None else vector(sinks, heads)
        given: list[Argument] = [*tables, q.values, y, *self._in_page(place), share, bits(scale)]
        given += window or batch.context, sinks, batch.capture, self._scores[heads]
        self._heads[len(self)] = heads
        staged, strips = counted - BUNDLES + STAGED_BUNDLES, groups * -(-size // target().panel)
        for step, count, parts in (
            (layout.ALL_STEPS, counted, groups),
            (layout.SCORE, staged, 2 * self.threads),
            (layout.WEIGH, staged, min(heads, 2 * self.threads)),
            (layout.MIX, staged, min(strips, 2 * self.threads)),
        ):
            self.append(f"attend_{batch.shape.kind}", Split(count, 1, parts), step, parts, batch.counts[count:], *given)

    def _in_page(self, place: int) -> tuple[int, ...]:
        shape = self.batch.shape
        groups, size, window = shape.layers[place]
        return layout.WINDOW_PARTS if window else layout.PAGES, shape.offset(place), groups, size, shape.slots

    def keep_wanted(self, *buffers: Buffer) -> None:
        """From here on, compute the rows whose logits are wanted and no others."""
        self.rows = WANTED_ROWS
        with self.together():
            for x in buffers:
                self.append("keep", Split(ONE), self.count, self.batch.wanted, x, x.width)

    def operations(self) -> NDArray[np.int64]:
        """Return the table, with each operation's number of jobs for the batch as last loaded."""
        if self._table is None:
            self._table = np.array(self._operations, np.int64), np.array(self._splits, np.int64).T.copy()
        operations, (counted, per_job, across, most) = self._table
        operations[:, layout.JOBS] = np.minimum(across * -(-self.batch.counts[counted] // per_job), most)
        return operations

    def run(self, pool: ThreadPool, start: int = 0, stop: int | None = None) -> None:
        """Run operations `start` to `stop` on the batch as last loaded."""
        if len(pool.scratch) < self.scratch:
            raise ValueError("the pool has too little scratch memory for this program")
        pool.run(self.operations()[start:stop])

    def run_watching(self, pool: ThreadPool, start: int, stop: int) -> Floats:
        """Run operations among which is one attention at most, and return its weights: [rows, heads, positions]."""
        batch, heads = self.batch, [count for place, count in self._heads.items() if start <= place < stop]
        require_same(len(heads[1:]), 0)
        rows = batch.rows[: batch.counts[ALL_ROWS]]
        positions = int(rows[:, layout.POSITION].max()) + 1
        weights = np.zeros((len(rows), sum(heads), positions), np.float32)
        try:
            batch.capture[:] = weights.ctypes.data, positions
            self.run(pool, start, stop)
        finally:
            batch.capture[:] = 0
        return weights

    @property
    def count(self) -> NDArray[np.int64]:
        """Where a kernel finds how many rows the next operation computes."""
        return self.batch.counts[self.rows :]

    def rowwise(self, kernel: str, *arguments: Argument) -> None:
        repeats, count = self._repeats or (1, self.count)
        if any(isinstance(a, Buffer) and len(a.values) < repeats * self.batch.capacity for a in arguments):
            raise ValueError("a buffer has too few rows")
        self.append(kernel, Split(self.rows, layout.SMALL_JOB_ROWS, repeats), count, *arguments)

    def append(self, kernel: str, split: Split, *arguments: Argument) -> None:
        """Add an operation whose shapes the caller has checked."""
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
