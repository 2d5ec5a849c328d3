"""A sequence that is computed on pages of its own, so that it can be paused, forked and looked into.

Exactness makes its logits those of the engine's loop. The engine's tasks and cache are left as they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tokenglass.base.errors import TokenglassError
from tokenglass.engine.loop import LOGIT_ROWS, Engine
from tokenglass.engine.task import NOT_A_NUMBER, broken
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.pages import Page
from tokenglass.models.network import Logits


@dataclass
class Tape:
    engine: Engine
    ids: list[int] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)

    def feed(self, ids: Sequence[int], wanted: int) -> Feed:
        """Append the ids. The caller computes the feed."""
        start, shape = len(self.ids), self.engine.network.page_shape
        self.ids += ids
        while len(self.pages) * shape.slots < len(self.ids):
            self.pages.append(Page(shape))
        return Feed(self.ids, start, len(self.ids), wanted, self.pages)

    def skim(self, ids: Sequence[int]) -> "Tape":
        """Append ids whose logits nobody wants."""
        size = self.engine.network.capacity
        for start in range(0, len(ids), size):
            with self.engine.exclusive():
                self.engine.network.forward([self.feed(ids[start : start + size], 0)])
        return self

    def read(self, ids: Sequence[int]) -> Iterator[Logits]:
        """Append ids, and yield the logits that follow each. A few rows are held at a time."""
        size = min(self.engine.network.capacity, LOGIT_ROWS)
        for start in range(0, len(ids), size):
            chunk = ids[start : start + size]
            yield from _forward(self.engine, [self.feed(chunk, len(chunk))])

    def fork(self) -> "Tape":
        """Full pages never change, so they are shared. A page that is still filling is copied."""
        shape, pages = self.engine.network.page_shape, list(self.pages)
        if len(self.ids) % shape.slots:
            pages[-1] = Page(shape)
            pages[-1].data[:] = self.pages[-1].data
        return Tape(self.engine, list(self.ids), pages)


def _forward(engine: Engine, feeds: Sequence[Feed]) -> Logits:
    with engine.exclusive():
        rows = engine.network.forward(feeds).copy()
    if broken(float(rows.max())):
        raise TokenglassError(NOT_A_NUMBER)
    return rows


def read_together(engine: Engine, steps: Sequence[tuple[Tape, int]]) -> Iterator[Logits]:
    """Append one id to each tape, in shared passes, and yield the logits that follow each."""
    size = min(engine.network.capacity, LOGIT_ROWS)
    for start in range(0, len(steps), size):
        yield from _forward(engine, [tape.feed([token], 1) for tape, token in steps[start : start + size]])
