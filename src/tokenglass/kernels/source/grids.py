"""How IQ2 and IQ3 are read. An index picks the sizes of four or eight weights from a grid, and each has a sign bit.

The grids come from the gguf package, when a type is compiled.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numba.core import cgutils

from tokenglass.kernels.source.block_reader import EACH_BYTE, Reader, Unpacked
from tokenglass.kernels.source.vectors import BYTES, FLOATS, LANES, WORDS, each

Field = Callable[[int], Any]  # from its place in the group to its value in each lane


def _grid(r: Reader, kind: str) -> tuple[Any, int]:
    """Return the grid, as a constant of the module, and the bytes in one of its entries."""
    quant = getattr(import_module("gguf.quants"), kind)
    quant.init_grid()
    data = cgutils.make_bytearray(quant.grid.astype(np.uint8).tobytes())
    return r.b.module.globals.get(kind) or cgutils.global_constant(r.b, kind, data), quant.grid_shape[1]


def _unpacked(r: Reader, kind: str, index: Field, signs: Field, scales: list[Any], unit: float) -> Unpacked:
    """`signs` gives those of eight weights. A small scale s stands for (2s + 1) * unit."""
    b, (grid, size), zero = r.b, _grid(r, kind), BYTES([r.block.zero] * 4 * LANES)

    def codes(n: int) -> Any:
        sizes = b.bitcast(r.v.gather(r.v.at(grid, (1, 4 * n % size)), index(4 * n // size), size), BYTES)
        bits = b.and_(b.mul(r.field(signs(n // 2), n % 2 * 4, 15), each(0x00204081)), each(EACH_BYTE))  # one a byte
        positive = b.icmp_unsigned("==", b.bitcast(bits, BYTES), BYTES(None))
        return b.bitcast(b.select(positive, b.add(zero, sizes), b.sub(zero, sizes)), WORDS)

    step = b.fmul(r.scale(0), FLOATS([unit] * LANES))
    return Unpacked(codes, [r.times(step, b.add(b.add(scale, scale), each(1))) for scale in scales])


def _seven_signs(r: Reader, first: int, per_group: int, apart: int) -> Field:
    """The eighth sign is not stored: it makes the count of negative ones even."""

    def signs(k: int) -> Any:
        seven = parity = r.number(7, first + apart * k, (r.group, per_group))
        for shift in (4, 2, 1):
            parity = r.b.xor(parity, r.b.lshr(parity, each(shift)))
        return r.b.or_(seven, r.field(parity, 0, 1, to=7))

    return signs


def _run(r: Reader, width: int, word: int, count: int) -> Field:
    """Fields of `width` bits that follow each other from `word` on, `count` for each group."""
    return lambda k: r.number(width, 32 * word + width * k, (r.group, width * count))


def _joined(r: Reader, low: Field, high: Field) -> Field:
    return lambda k: r.b.or_(low(k), r.b.shl(high(k), each(8)))


def _iq2_xxs(r: Reader) -> Unpacked:
    """A group has a word of indices, and one of signs with the scale on top."""
    scale = r.number(4, 60, (r.group, 64))
    return _unpacked(r, "IQ2_XXS", _run(r, 8, 0, 8), _seven_signs(r, 32, 64, 7), [scale], 1 / 8)


def _iq2_xs(r: Reader) -> Unpacked:
    """Each 16 bits are an index and signs. The scales come last."""
    scales, signs = [*map(_run(r, 4, 16, 2), (0, 1))], _seven_signs(r, 9, 64, 16)
    return _unpacked(r, "IQ2_XS", lambda k: r.number(9, 16 * k, (r.group, 64)), signs, scales, 1 / 8)


def _iq2_s(r: Reader) -> Unpacked:
    """The indices' low bytes, the signs, the indices' top bits, and the scales."""
    index, scales = _joined(r, _run(r, 8, 0, 4), _run(r, 2, 16, 4)), [*map(_run(r, 4, 18, 2), (0, 1))]
    return _unpacked(r, "IQ2_S", index, _run(r, 8, 8, 4), scales, 1 / 8)


def _iq3_xxs(r: Reader) -> Unpacked:
    """The indices, and then for each group a word of signs with the scale on top."""
    scale = r.number(4, 16 * 32 + 28, (r.group, 32))
    return _unpacked(r, "IQ3_XXS", _run(r, 8, 0, 8), _seven_signs(r, 16 * 32, 32, 7), [scale], 1 / 4)


def _iq3_s(r: Reader) -> Unpacked:
    """The indices' low bytes, their top bits, the signs, and the scales."""
    index = _joined(r, _run(r, 8, 0, 8), _run(r, 1, 16, 8))
    return _unpacked(r, "IQ3_S", index, _run(r, 8, 18, 4), [_run(r, 4, 26, 1)(0)], 1)


GRIDS = {"IQ2_XXS": _iq2_xxs, "IQ2_XS": _iq2_xs, "IQ2_S": _iq2_s, "IQ3_XXS": _iq3_xxs, "IQ3_S": _iq3_s}
