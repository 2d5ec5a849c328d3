"""Kernels on bfloat16 weights whose inputs are rounded to bfloat16 too.

A word holds two neighbours along the sum, the earlier in its high half, and the words lie as float32 weights do.
"""

from typing import Any

from llvmlite import ir

from tokenglass.kernels.blocks import LEAST_PAIRED, PAIRS
from tokenglass.kernels.layout import ROW
from tokenglass.kernels.source.language import Bytes, Floats, Ints, call_llvm, export, inner, words
from tokenglass.kernels.source.limits import define_multiply
from tokenglass.kernels.source.products import define_linear
from tokenglass.kernels.source.rowwise import rows_of
from tokenglass.kernels.source.tiles import ROWS, STREAMS, tile
from tokenglass.kernels.source.vectors import FLOATS, LANES, PANEL, WORDS, Vectors, each
from tokenglass.kernels.target import target

MAGNITUDE, INFINITY, NAN = 0x7FFF, 0x7F80, 0x7FC0


def _two_multiply_adds(v: Vectors, x: Any, w: Any, total: Any) -> Any:
    b = v.b
    for take, bits in ((b.and_, -65536), (b.shl, 16)):  # the high half, then the low one
        inputs, weights = (b.bitcast(take(b.bitcast(pair, WORDS), each(bits)), FLOATS) for pair in (x, w))
        total = v.fma(inputs, weights, total)
    return total


class _Bfloat(ir.Type):  # type: ignore[misc]
    """LLVM's type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


BFLOATS = ir.VectorType(_Bfloat(), 2 * LANES)


def _dot_instruction(v: Vectors, x: Any, w: Any, total: Any) -> Any:
    pairs = (v.b.bitcast(pair, BFLOATS) for pair in (w, x))
    return call_llvm(v.b, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *pairs)


def _define_product(name: str, multiply: Any, rows: int) -> None:
    tall = tile(PAIRS, 1, rows, multiply=multiply)
    define_linear(name, tall, tile(PAIRS, STREAMS, 1, multiply=multiply), rows, STREAMS)
    define_multiply(f"multiply_{name}", multiply, 2)


_define_product(PAIRS, _two_multiply_adds, 2 * ROWS // 3)  # the halves need registers too
if target().bfloat16_dot:
    _define_product(f"native_{PAIRS}", _dot_instruction, ROWS)


@inner
def pair(earlier: int, later: int) -> int:
    high, low = earlier * (earlier & MAGNITUDE >= LEAST_PAIRED), later * (later & MAGNITUDE >= LEAST_PAIRED)
    return high << 16 | low


@inner
def rounded(bits: int) -> int:
    """A float32's bits as a bfloat16's: the nearest, and of two the even one."""
    return NAN if bits & 0x7FFFFFFF > INFINITY << 16 else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@export(f"round_{PAIRS}")
def round_rows(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int, pairs: int
) -> int:
    for r in rows_of(job, count):
        row, out = words(x + r * x_stride), words(y + r * y_stride)
        for j in range(pairs):
            out[j] = pair(rounded(row[2 * j]), rounded(row[2 * j + 1]))
    return 0


@export(f"arrange_{PAIRS}")
def arrange(stored: Bytes, pairs: int, arranged: Bytes) -> int:
    source, out = words(stored), words(arranged)
    for j in range(pairs):
        out[j] = pair(source[j] & 0xFFFF, source[j] >> 16)
    return 0


@export(f"look_up_{PAIRS}")
def look_up(job: int, scratch: Floats, index: Ints, y: Floats, y_stride: int, w: Bytes, depth: int) -> int:
    output, out = index[job * ROW], words(y + job * y_stride)
    column = words(w) + (output // PANEL * (depth // 2) * PANEL + output % PANEL)
    for k in range(depth // 2):
        out[2 * k], out[2 * k + 1] = column[k * PANEL] & 0xFFFF0000, column[k * PANEL] << 16
    return 0
