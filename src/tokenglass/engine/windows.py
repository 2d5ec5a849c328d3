"""The parts of pages that hold sliding layers. A sequence holds those that it can still read, and lets the rest go.

Some of those stay a while, since a sequence can go on from a cached prefix only where a whole window lies before it.
"""

from collections import Counter
from collections.abc import Container, Sequence
from itertools import islice

from tokenglass.engine.block_table import BlockTable
from tokenglass.kernels.pages import Page, PageShape, WindowPart

# Without a window, the pages of full layers are of no use. A chat needs one before its last answer, and one after.
LEAST_IDLE_WINDOWS = 2


class WindowParts:
    def __init__(self, shape: PageShape, idle_bytes: int, chunk: int) -> None:
        self._shape, self._holders = shape, Counter[Page]()
        self.reach = shape.window and shape.pages(shape.window + chunk) + 1  # the most that one sequence holds
        least = LEAST_IDLE_WINDOWS * (shape.pages(shape.window) + 1) if shape.full_bytes else 0
        self.most_idle = max(idle_bytes // shape.window_bytes, least) if idle_bytes and shape.window else 0
        # Idle ones, the longest unused first. Those in the window of a mark or of a sequence's end are evicted later.
        self.passed, self.marked = dict[Page, None](), dict[Page, None]()

    @property
    def held_bytes(self) -> int:
        return len(self._holders) * self._shape.window_bytes

    @property
    def idle_bytes(self) -> int:
        return (len(self.passed) + len(self.marked)) * self._shape.window_bytes

    def _filled(self, page: Page) -> int:
        return page.window.filled if page.window else 0

    def covers(self, pages: Sequence[Page], length: int) -> bool:
        """Whether a sequence can go on from so many ids."""
        slots, needed = self._shape.slots, self._shape.in_window(length, length)
        return all(self._filled(pages[n]) >= min(slots, length - n * slots) for n in needed)

    def furthest(self, pages: Sequence[Page], length: int) -> int:
        """Return the most ids, up to `length`, from which a sequence can go on."""
        if self.covers(pages, length):
            return length
        ends = (min(length, n * self._shape.slots + self._filled(page)) for n, page in enumerate(pages) if page.window)
        return next((end for end in sorted(ends, reverse=True) if self.covers(pages, end)), 0)

    def hold_next(self, blocks: BlockTable) -> None:
        """Hold the part of the page after those that the table holds, and make it if it has none."""
        page = blocks.pages[blocks.windows.stop]
        page.window = page.window or WindowPart(self._shape)
        self.passed.pop(page, None)
        self.marked.pop(page, None)
        self._holders[page] += 1
        blocks.windows = range(blocks.windows.start, blocks.windows.stop + 1)

    def slide(self, blocks: BlockTable, computed: int) -> None:
        """Note what has been written, and let go of the parts that have left the window."""
        shape = self._shape
        for n in blocks.windows:
            part = blocks.pages[n].window
            assert part
            part.filled = max(part.filled, min(shape.slots, computed - n * shape.slots))
        for n in range(blocks.windows.start, shape.in_window(computed, computed).start):
            self._let_go(blocks, n, marked=any(n in shape.in_window(mark, mark) for mark in blocks.marks))
            blocks.windows = blocks.windows[1:]

    def release(self, blocks: BlockTable) -> None:
        for n in reversed(blocks.windows):  # so that a prefix outlives what followed it
            self._let_go(blocks, n, marked=True)
        blocks.windows = range(0)

    def _let_go(self, blocks: BlockTable, n: int, *, marked: bool) -> None:
        page = blocks.pages[n]
        if blocks.pin:
            blocks.pin.spared.add(page)
        self._holders[page] -= 1
        if not self._holders[page]:
            del self._holders[page]
            (self.marked if marked else self.passed)[page] = None

    def drop(self, page: Page) -> None:
        """Free a page's part, which nobody holds."""
        self.passed.pop(page, None)
        self.marked.pop(page, None)
        page.window = None

    def trim(self, spared: Container[object]) -> None:
        spare = [page for page in (*self.passed, *self.marked) if page not in spared]
        for page in islice(spare, max(0, len(spare) - self.most_idle)):
            self.drop(page)

    def check(self, tables: Sequence[BlockTable], pages: set[Page]) -> None:
        assert self._holders == Counter(blocks.pages[n] for blocks in tables for n in blocks.windows)
        assert all(len(blocks.windows) <= self.reach for blocks in tables)
        assert Counter([*self._holders, *self.passed, *self.marked]) == Counter(page for page in pages if page.window)
