"""Which kernel multiplies pairs of bfloat16: the CPU's own instruction, if it gives the bits of the plain chain."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.notices import announce
from tokenglass.kernels.blocks import PAIRS
from tokenglass.kernels.library import call, ieee_arithmetic
from tokenglass.kernels.target import target

ROWS, DEPTH = 24, 256  # of the product that is tried


def arranged(rows: NDArray[np.uint16]) -> NDArray[np.uint32]:
    """Turn rows of stored bfloat16 into rows of pairs."""
    rows = np.ascontiguousarray(rows)
    pairs = np.empty((len(rows), rows.shape[1] // 2), np.uint32)
    call(f"arrange_{PAIRS}", rows.ctypes.data, pairs.size, pairs.ctypes.data)
    return pairs


def _trial(kernel: str) -> bytes:
    """Multiply numbers of both signs and 16 exponents, so that another order or rounding would show."""
    panel, count, edges = target().panel, np.array([ROWS], np.int64), np.array([0, 1], np.int64)
    mixed = np.arange((ROWS + panel) * DEPTH, dtype=np.uint32) ** 2 * np.uint32(2654435761) >> 16
    pairs = arranged((mixed & 0x87FF | 0x3800).astype(np.uint16).reshape(-1, DEPTH))
    x, w, y = pairs[:ROWS], pairs[ROWS:], np.empty((ROWS, panel), np.float32)
    with ieee_arithmetic():
        buffers = count.ctypes.data, x.ctypes.data, DEPTH // 2, y.ctypes.data, panel
        call(f"linear_{kernel}", 0, 0, *buffers, w.ctypes.data, w.nbytes, edges.ctypes.data, DEPTH)
    return y.tobytes()


@cache
def _pair_kernels() -> str:
    if not target().bfloat16_dot:
        announce("This CPU has no bfloat16 instruction that tokenglass uses, so bfloat16 activations are no faster.")
    elif _trial(native := f"native_{PAIRS}") == _trial(PAIRS):
        return native
    else:
        announce("This CPU's bfloat16 instruction rounds in a way of its own, so bfloat16 activations are no faster.")
    return PAIRS


def kernels_for(kind: str) -> str:
    """Return the ending of the names of the kernels that multiply weights of this type."""
    return _pair_kernels() if kind == PAIRS else kind
