"""The rows of one forward pass, from any number of sequences, as the tables that kernels read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels import layout
from tokenglass.kernels.pages import Page, PageShape, State
from tokenglass.kernels.sites import Activations, SiteEdit
from tokenglass.kernels.target import target

# What an operation's jobs are counted by. A pass counts its bundles as plain or as staged, and the others as 0.
ALL_ROWS, WANTED_ROWS, BUNDLES, WANTED_BUNDLES, STAGED_BUNDLES, STAGED_WANTED_BUNDLES, FEEDS, ONE = range(8)


@dataclass(frozen=True)
class Feed:
    """One sequence's share of a pass: compute ids[start:stop], and give logits for the last `wanted` of them."""

    ids: Sequence[int]
    start: int
    stop: int
    wanted: int
    pages: Sequence[Page]
    capture: Activations | None = None  # filled in for the wanted rows
    state: State | None = None  # as it is after ids[:start]; the pass moves it on to `stop`
    snapshots: Mapping[int, State] = field(default_factory=dict)  # each gets the state after so many ids
    edits: Sequence[SiteEdit] = ()


class Batch:
    def __init__(self, capacity: int, vocabulary: int, context: int, shape: PageShape, bundle: int) -> None:
        self.capacity, self.vocabulary, self.context = capacity, vocabulary, context
        self.shape, self.bundle = shape, bundle
        self.counts = np.array([0] * ONE + [1], np.int64)
        self.rows, self.wanted_rows = np.zeros((2, capacity, layout.ROW), np.int64)
        self.wanted = np.zeros(capacity, np.int64)
        self.bundles, self.wanted_bundles = np.zeros((2, capacity, layout.BUNDLE), np.int64)
        self.feeds = np.zeros((capacity, layout.FEED), np.int64)
        self.capture = np.zeros(2, np.int64)
        self._in_use: list[object] = []  # what `rows` points at must stay alive

    def load(self, feeds: Sequence[Feed]) -> None:
        self.unload()
        rows: list[tuple[int, ...]] = []
        wanted: list[int] = []
        bundles: list[tuple[int, int]] = []
        wanted_bundles: list[tuple[int, int]] = []
        spans: list[tuple[int, int, int]] = []
        for feed in feeds:
            self._check(feed)
            addresses = np.array([page.address for page in feed.pages], np.int64)
            parts = self._window_parts(feed)
            self._in_use += [addresses, parts, *feed.pages, feed.state, *feed.snapshots.values()]
            tables, tokens = (addresses.ctypes.data, parts.ctypes.data), feed.stop - feed.start
            kept = {length - 1: state.address for length, state in feed.snapshots.items()}
            spans.append((len(rows), tokens, feed.state.address if feed.state else 0))
            bundles += self._bundles(len(rows), tokens)
            wanted_bundles += self._bundles(len(wanted), feed.wanted)
            rows += [(feed.ids[n], n, *tables, kept.get(n, 0)) for n in range(feed.start, feed.stop)]
            wanted += range(len(rows) - feed.wanted, len(rows))
        if not 0 < len(rows) <= self.capacity:
            raise ValueError(f"a pass takes 1 to {self.capacity} rows, not {len(rows)}")
        self.rows[: len(rows)], self.bundles[: len(bundles)], self.feeds[: len(spans)] = rows, bundles, spans
        if wanted:
            self.wanted[: len(wanted)], self.wanted_rows[: len(wanted)] = wanted, self.rows[wanted]
            self.wanted_bundles[: len(wanted_bundles)] = wanted_bundles
        self.counts[[ALL_ROWS, WANTED_ROWS, FEEDS]] = len(rows), len(wanted), len(spans)
        first = STAGED_BUNDLES if self._worth_staging(feeds, len(rows)) else BUNDLES
        self.counts[first : first + 2] = len(bundles), len(wanted_bundles)

    def _worth_staging(self, feeds: Sequence[Feed], rows: int) -> bool:
        """Pages must be whole panels, or the padding of one job's scores would fall on another's."""
        long = max(feed.stop for feed in feeds) >= layout.LEAST_STAGED_POSITIONS
        return long and rows <= layout.MOST_STAGED_ROWS and not self.shape.slots % target().panel

    def _window_parts(self, feed: Feed) -> NDArray[np.int64]:
        addresses = np.zeros(len(feed.pages), np.int64)
        for n in self.shape.in_window(feed.start, feed.stop):
            if not (part := feed.pages[n].window):
                raise ValueError(f"page {n} lies in the window, and has lost its sliding layers")
            self._in_use.append(part)
            addresses[n] = part.address
        return addresses

    def _bundles(self, first: int, count: int) -> list[tuple[int, int]]:
        return [(first + n, min(self.bundle, count - n)) for n in range(0, count, self.bundle)]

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
        states = [*filter(None, [feed.state]), *feed.snapshots.values()]
        if any(page.shape is not self.shape for page in feed.pages) or any(s.shape is not self.shape for s in states):
            raise ValueError("a page or a state belongs to another model")
        if (self.shape.state_bytes and not feed.state) or not all(feed.start < n <= feed.stop for n in feed.snapshots):
            raise ValueError("the state is missing, or a snapshot lies outside the positions")
