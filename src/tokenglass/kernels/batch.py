"""The rows of one forward pass, from any number of sequences, as the tables that kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels import layout
from tokenglass.kernels.pages import Page, PageShape

ALL_ROWS, WANTED_ROWS, BUNDLES, ONE = range(4)  # what an operation's jobs are counted by


@dataclass(frozen=True, eq=False)
class Activations:
    """Buffers for what passes compute on their way, with a row for each position from `start` on."""

    start: int
    hidden: NDArray[np.float32]  # [layers + 1, rows, width]: the embedding, then the state after each layer
    attention: NDArray[np.float32]  # [layers, heads, rows, positions]


@dataclass(frozen=True)
class Feed:
    """One sequence's share of a pass: compute ids[start:stop], and give logits for the last `wanted` of them."""

    ids: Sequence[int]
    start: int
    stop: int
    wanted: int
    pages: Sequence[Page]
    capture: Activations | None = None  # filled in for the wanted rows


class Batch:
    def __init__(self, capacity: int, vocabulary: int, context: int, shape: PageShape, bundle: int) -> None:
        self.capacity, self.vocabulary, self.context = capacity, vocabulary, context
        self.shape, self.bundle = shape, bundle
        self.counts = np.array([0, 0, 0, 1], np.int64)
        self.rows = np.zeros((capacity, layout.ROW), np.int64)
        self.wanted = np.zeros(capacity, np.int64)
        self.bundles = np.zeros((capacity, layout.BUNDLE), np.int64)
        self.capture = np.zeros(2, np.int64)
        self._in_use: list[object] = []  # what `rows` points at must stay alive

    def load(self, feeds: Sequence[Feed]) -> None:
        self.unload()
        rows: list[tuple[int, int, int]] = []
        wanted: list[int] = []
        bundles: list[tuple[int, int]] = []
        for feed in feeds:
            self._check(feed)
            addresses = np.array([page.address for page in feed.pages], np.int64)
            self._in_use += [addresses, *feed.pages]
            table, end = addresses.ctypes.data, len(rows) + feed.stop - feed.start
            bundles += [(row, min(self.bundle, end - row)) for row in range(len(rows), end, self.bundle)]
            wanted += range(end - feed.wanted, end)
            rows += [(feed.ids[position], position, table) for position in range(feed.start, feed.stop)]
        if not 0 < len(rows) <= self.capacity:
            raise ValueError(f"a pass takes 1 to {self.capacity} rows, not {len(rows)}")
        self.rows[: len(rows)], self.wanted[: len(wanted)], self.bundles[: len(bundles)] = rows, wanted, bundles
        self.counts[:ONE] = len(rows), len(wanted), len(bundles)

    def unload(self) -> None:
        self.counts[:ONE] = self.capture[:] = 0
        self._in_use.clear()

    def want(self, rows: int) -> None:
        """Load no tokens, but this many rows for the operations after `keep_wanted`."""
        if not 0 <= rows <= self.capacity:
            raise ValueError(f"a pass takes up to {self.capacity} rows, not {rows}")
        self.unload()
        self.counts[WANTED_ROWS] = rows

    def _check(self, feed: Feed) -> None:
        if not 0 <= feed.start < feed.stop <= min(len(feed.ids), self.context, len(feed.pages) * self.shape.slots):
            raise ValueError(f"positions {feed.start} to {feed.stop} lie outside the ids, the context or the pages")
        if not 0 <= feed.wanted <= feed.stop - feed.start:
            raise ValueError(f"logits are wanted for {feed.wanted} of {feed.stop - feed.start} rows")
        if not all(0 <= token < self.vocabulary for token in feed.ids[feed.start : feed.stop]):
            raise ValueError(f"an id lies outside 0 to {self.vocabulary - 1}")
        if any(page.shape is not self.shape for page in feed.pages):
            raise ValueError("a page belongs to another model")
