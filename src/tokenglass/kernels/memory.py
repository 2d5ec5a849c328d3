"""Memory that suits the kernels: aligned, zeroed, and taken from the system as it is touched."""

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

HUGE_PAGE = 2 << 20


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def allocate(size: int, *, huge: bool = False) -> NDArray[np.uint8]:
    """Map `size` bytes. `huge` pages suit memory that will be filled and then streamed."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        block = mmap.mmap(-1, max(1, size) + huge * HUGE_PAGE, **private)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"the system refused {size:,} bytes") from error
    data = np.frombuffer(block, np.uint8)
    start = -data.ctypes.data % HUGE_PAGE if huge else 0
    if huge and size >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel built without them
            block.madvise(mmap.MADV_HUGEPAGE, start, size - size % HUGE_PAGE)  # none may reach past the end
    return data[start:][:size]


def return_freed_memory() -> None:
    """Have glibc give back what has been freed, such as the work of building a tokenizer. It would keep it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Arena:
    """Hands out pieces of a few large blocks, so that small matrices and cache pages share huge pages."""

    def __init__(self, block: int = 256 << 20, first: NDArray[np.uint8] | None = None) -> None:
        self._block, self._free = block, np.empty(0, np.uint8) if first is None else first

    def take(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._free):
            self._free = allocate(max(size, self._block), huge=True)
        piece, self._free = self._free[:size], self._free[round_up(size, 64) :]
        return piece

    def lend(self, size: int, owner: object) -> NDArray[np.uint8]:
        """Take a piece that goes back to the system with its owner. An arena either lends or gives, never both."""
        if not (size and hasattr(mmap, "MADV_HUGEPAGE")):
            return allocate(size)
        piece = self.take(round_up(size, mmap.PAGESIZE))
        weakref.finalize(owner, _give_back, piece).atexit = False
        return piece[:size]


def _give_back(piece: NDArray[np.uint8]) -> None:
    whole: Any = piece.base
    for advice in (mmap.MADV_NOHUGEPAGE, mmap.MADV_DONTNEED):  # or Linux would fill the hole to make a huge page
        with suppress(OSError):  # a kernel built without huge pages
            whole.base.obj.madvise(advice, piece.ctypes.data - whole.ctypes.data, len(piece))
