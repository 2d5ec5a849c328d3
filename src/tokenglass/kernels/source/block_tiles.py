"""Register tiles for quantised weights.

For each group of 32 inputs in order: an exact integer dot, then one fused multiply-add with the product of the two
scales, then one more for a type that has a minimum. The instruction that gets the dot cannot change a bit.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tokenglass.kernels.blocks import BLOCKS, CORRECTIONS, GROUP, LINE, SCALE, SCALED_SUM, Block
from tokenglass.kernels.source.block_reader import signed
from tokenglass.kernels.source.language import call_llvm, i16, i32, i64, instruction
from tokenglass.kernels.source.tiles import PREFETCH, by_rows
from tokenglass.kernels.source.unpacking import read_spread, unpack
from tokenglass.kernels.source.vectors import BYTES, FLOATS, LANES, PANEL, VNNI, WORDS, Vectors, each, f32
from tokenglass.kernels.target import target

ROOMY = target().tile_rows == 12  # with fewer registers, a tile takes half a panel at a time
BLOCK_ROWS = 6 if ROOMY else 4  # each output needs an integer sum beside its float one
SPREAD_ROWS = 6 if ROOMY else 3  # with nothing to unpack, a whole panel fits
PAIRS = ir.VectorType(i16, 2 * LANES)


def _pinned(b: Any, value: Any) -> Any:
    """The value, computed here and now. Left free to reorder integer sums, LLVM spills most of a tile to memory."""
    return b.asm(ir.FunctionType(value.type, [value.type]), "", "=v,0", [value], side_effect=True)


class Dot:
    """Per lane, a running total of four codes times four inputs."""

    def __init__(self, b: Any, block: Block, start: Any) -> None:
        self.b, self.block, self._total = b, block, start
        self._pairs: list[Any] = []

    def add(self, codes: Any, inputs: Any) -> None:
        b, w, x = self.b, self.b.bitcast(codes, BYTES), self.b.bitcast(inputs, BYTES)
        if VNNI:
            self._total = call_llvm(b, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", WORDS, self._total, w, x)
        elif LANES >= 8:
            self._add_pairs(w, x)
        elif target().has("dotprod"):
            self._total = call_llvm(b, "llvm.aarch64.neon.sdot.v4i32.v16i8", WORDS, self._total, w, x)
        else:
            wide = ir.VectorType(i32, 4 * LANES)
            products = b.mul(b.sext(w, wide), b.sext(x, wide))
            for j in range(4):
                self._total = b.add(self._total, b.shuffle_vector(products, products, WORDS([*range(j, 4 * LANES, 4)])))

    def _add_pairs(self, w: Any, x: Any) -> None:
        """Add products in 16-bit pairs. With narrow codes, several add up before they are widened."""
        b = self.b
        if signed(self.block):
            if LANES == 8:
                x = call_llvm(b, "llvm.x86.avx2.psign.b", BYTES, x, w)
            else:
                x = b.select(b.icmp_signed("<", w, BYTES(None)), b.sub(BYTES(None), x), x)
            w = call_llvm(b, f"llvm.abs.v{4 * LANES}i8", BYTES, w, ir.IntType(1)(0))
        name = "llvm.x86.avx2.pmadd.ub.sw" if LANES == 8 else "llvm.x86.avx512.pmaddubs.w.512"
        pairs = call_llvm(b, name, PAIRS, w, x)
        self._pairs.append(_pinned(b, b.add(self._pairs[-1], pairs) if self._pairs else pairs))
        if len(self._pairs) == 32767 // (2 * 127 * min(128, 2**self.block.bits - 1)):
            self.total()

    def total(self) -> Any:
        if self._pairs:
            name = "llvm.x86.avx2.pmadd.wd" if LANES == 8 else "llvm.x86.avx512.pmaddw.d.512"
            widened = call_llvm(self.b, name, WORDS, self._pairs[-1], PAIRS([1] * 2 * LANES))
            self._total, self._pairs = _pinned(self.b, self.b.add(self._total, widened)), []
        return self._total


def _group_bytes(block: Block) -> int:
    return PANEL * block.bytes * GROUP // block.weights


def _entry(v: Vectors, line: Any, index: int, of: Any = i32) -> Any:
    return v.splat(v.load(v.at(line, (index, 4)), of))


def _correction(v: Vectors, line: Any, zero: int, span: int, piece: int) -> Any:
    """-zero * the sum of a span's inputs. A line holds that for some zeros, and a shift gives it for the others."""
    held = 32 if span < GROUP else zero if zero in CORRECTIONS else 16
    value, more = _entry(v, line, CORRECTIONS[held] + piece), zero.bit_length() - held.bit_length()
    return v.b.shl(value, each(more)) if more >= 0 else v.b.ashr(value, each(-more))


def _scaled_sum(v: Vectors, line: Any, span: int, piece: int) -> Any:
    if span == GROUP:
        return _entry(v, line, SCALED_SUM, f32)
    return v.b.fmul(_entry(v, line, SCALE, f32), v.b.sitofp(v.b.neg(_correction(v, line, 1, span, piece)), FLOATS))


def _group(
    v: Vectors, kind: str, w: Any, group: Any, which: range, lines: list[Any], sums: list[list[Any]], soon: Any
) -> None:
    """One group, for some halves of one panel. `lines` and `sums` have an entry for each row.

    `soon` lies one block on. A group's worth of later weights is asked for bit by bit: a burst stalls the loads.
    With no `soon`, the panel has been spread out.
    """
    b, block = v.b, BLOCKS[kind]
    halves = [(read_spread if soon is None else unpack)(v, kind, w, group, half) for half in which]
    pieces, wanted = len(halves[0].scales), range(0, 0 if which.start or soon is None else _group_bytes(block), 64)
    for piece in range(pieces):
        corrected = block.zero and not signed(block)
        starts = [_correction(v, line, block.zero, block.span, piece) if corrected else each(0) for line in lines]
        dots = [[Dot(b, block, start) for _ in halves] for start in starts]
        for n in range(piece * 8 // pieces, (piece + 1) * 8 // pieces):
            for offset in wanted[n * len(wanted) // 8 : (n + 1) * len(wanted) // 8]:
                v.prefetch(v.at(soon, (1, offset + PANEL * block.bytes + PREFETCH)))
                if len(lines) == 1 and block.weights > GROUP:  # a large block is not read front to back
                    v.prefetch(v.at(soon, (1, offset)), nearest=True)
            codes = [half.codes(n) for half in halves]
            for line, row in zip(lines, dots, strict=True):
                inputs = _entry(v, line, n)
                for dot, four in zip(row, codes, strict=True):
                    dot.add(four, inputs)
        for line, row, totals in zip(lines, dots, sums, strict=True):
            for half, dot, total in zip(halves, row, totals[which.start : which.stop], strict=True):
                scale = b.fmul(half.scales[piece], _entry(v, line, SCALE, f32))
                value = v.fma(b.sitofp(dot.total(), FLOATS), scale, b.load(total))
                if half.minimums:
                    value = v.fma(half.minimums[piece], _scaled_sum(v, line, block.span, piece), value)
                b.store(value, total)


def _emit(builder: Any, kind: str, rows: int, arguments: tuple[Any, ...], *, spread_out: bool) -> None:
    x, x_stride, w, carried, y, y_stride, depth = arguments
    v, block = Vectors(builder), BLOCKS[kind]
    sums = [[cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(2)] for _ in range(rows)]
    outputs = [(v.at(y, (4 * r, y_stride), (n, 4 * LANES)), sums[r][n]) for r in range(rows) for n in range(2)]
    if spread_out:
        with builder.if_then(cgutils.is_not_null(builder, carried)):
            for output, total in outputs:
                builder.store(v.load(output, FLOATS), total)
    with cgutils.for_range(builder, builder.udiv(depth, i64(GROUP))) as loop:
        along = v.opaque(builder.mul(loop.index, i64(4 * LINE)))
        lines = [v.at(x, (4 * r, x_stride), (along, 1)) for r in range(rows)]
        soon = None if spread_out else v.at(w, (loop.index, _group_bytes(block)), (PANEL, block.bytes))
        for which in [range(2)] if ROOMY or rows == 1 or spread_out else [range(1), range(1, 2)]:
            _group(v, kind, w, loop.index, which, lines, sums, soon)
    for output, total in outputs:
        v.store(output, builder.load(total))


def block_tile(kind: str) -> Any:
    """Called like `tiles.tile`, on one panel, with quantised lines as x."""
    return by_rows(BLOCK_ROWS, lambda builder, rows, arguments: _emit(builder, kind, rows, arguments, spread_out=False))


def spread_tile(kind: str) -> Any:
    """The same for a panel that has been spread out. In place of `w_stride`, it takes whether to go on from y."""
    return by_rows(SPREAD_ROWS, lambda builder, rows, arguments: _emit(builder, kind, rows, arguments, spread_out=True))


def spread(kind: str) -> Any:
    """`spread(w, group, out)`: out[SPREAD][PANEL] = one group of the panel at `w`."""

    def emit(builder: Any, w: Any, group: Any, out: Any) -> None:
        v = Vectors(builder)
        for half in (0, 1):
            found = unpack(v, kind, w, group, half)
            factors = found.scales, found.minimums or [FLOATS([-0.0] * LANES)]
            for n, values in enumerate([*map(found.codes, range(8)), *(f[end] for f in factors for end in (0, -1))]):
                v.store(v.at(out, (n, 4 * PANEL), (half, 4 * LANES)), values)

    return instruction(types.void, emit)
