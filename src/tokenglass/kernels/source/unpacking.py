"""How each block type is read, for LANES outputs at a time.

A panel interleaves its outputs' blocks word by word: [words][PANEL] uint32, then [halves][PANEL] float16. So one
load gives every lane four codes of its own output, and the file's bit layout works unchanged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tokenglass.kernels.blocks import BLOCKS, GROUP, SPREAD
from tokenglass.kernels.source.language import i32, i64
from tokenglass.kernels.source.vectors import FLOATS, LANES, PANEL, WORDS, Vectors, each

EACH_BYTE = 0x01010101


@dataclass(frozen=True)
class Unpacked:
    """A weight is scale * (code - zero) + minimum."""

    codes: Callable[[int], Any]  # n to weights 4n to 4n + 3, a byte each; Q8_0's are signed, as stored
    scales: list[Any]  # one for the group, or one for each half of it
    minimum: Any = None


class Reader:
    def __init__(self, v: Vectors, kind: str, w: Any, group: Any, half: int) -> None:
        self.v, self.b, self.block, self.half = v, v.b, BLOCKS[kind], half
        groups = i64(self.block.weights // GROUP)
        self.start = v.at(w, (v.b.udiv(group, groups), PANEL * self.block.bytes))
        self.group = v.b.urem(group, groups)

    def word(self, index: int, *more: tuple[Any, int]) -> Any:
        terms = [(value, 4 * PANEL * words) for value, words in ((1, index), *more)]
        return self.v.load(self.v.at(self.start, *terms, (self.half, 4 * LANES)), each(0).type)

    def scale(self, index: int) -> Any:
        place = 4 * PANEL * self.block.words + 2 * PANEL * index + 2 * LANES * self.half
        return self.v.load_float16(self.v.at(self.start, (1, place)))

    def digit(self, every: int, modulo: int) -> Any:
        """group // every % modulo"""
        return self.b.urem(self.b.udiv(self.group, i64(every)), i64(modulo))

    def shift(self, count: Any, bits: int) -> Any:
        return self.v.splat(self.b.trunc(self.b.mul(count, i64(bits)), i32))

    def field(self, word: Any, shift: Any, mask: int, to: int = 0) -> Any:
        shifted = self.b.lshr(word, each(shift) if isinstance(shift, int) else shift)
        return self.b.shl(self.b.and_(shifted, each(mask)), each(to))

    def times(self, scale: Any, whole: Any) -> Any:
        return self.b.fmul(scale, self.b.sitofp(whole, FLOATS))


def _small(r: Reader) -> Unpacked:
    """Unpack 32 weights, 0 to 15 from the low nibbles. Packing has moved weight 4n + j's fifth bit to 8j + n."""
    fifth = r.block.bits == 5

    def codes(n: int) -> Any:
        if r.block.bits == 8:
            return r.word(n)
        low = r.field(r.word(fifth + n % 4), n // 4 * 4, 15 * EACH_BYTE)
        return r.b.or_(low, r.field(r.word(0), n, EACH_BYTE, to=4)) if fifth else low

    return Unpacked(codes, [r.scale(0)], None if r.block.zero else r.scale(1))


def _k(r: Reader) -> Unpacked:
    """Unpack Q4_K or Q5_K. Three words hold eight pairs of 6-bit numbers; the last four borrow the others' top bits."""
    b, fifth = r.b, r.block.bits == 5
    own_scale, own_minimum, shared = (b.lshr(r.word(n), r.shift(r.digit(1, 4), 8)) for n in range(3))
    early = b.icmp_unsigned("<", r.group, i64(4))
    scale, minimum = (
        b.select(early, r.field(own, 0, 63), b.or_(r.field(shared, nibble, 15), r.field(own, 6, 3, to=4)))
        for own, nibble in ((own_scale, 0), (own_minimum, 4))
    )

    def codes(n: int) -> Any:
        low = r.field(r.word(3 + 8 * fifth + n, (r.digit(2, 4), 8)), r.shift(r.digit(1, 2), 4), 15 * EACH_BYTE)
        return b.or_(low, r.field(r.word(3 + n), r.shift(r.group, 1), EACH_BYTE, to=4)) if fifth else low

    return Unpacked(codes, [r.times(r.scale(0), scale)], b.fneg(r.times(r.scale(1), minimum)))


def _six(r: Reader) -> Unpacked:
    """Unpack Q6_K. Each half has 16 words of nibbles and 8 of bit pairs; 16 signed bytes of scale follow."""
    b, late = r.b, r.digit(4, 2)
    pair = b.lshr(r.word(48, (r.digit(2, 4), 1)), r.shift(r.digit(1, 2), 16))

    def codes(n: int) -> Any:
        low = r.field(r.word(n, (late, 16), (r.digit(1, 2), 8)), r.shift(r.digit(2, 2), 4), 15 * EACH_BYTE)
        return b.or_(low, r.field(r.word(32 + n, (late, 8)), r.shift(r.digit(1, 4), 2), 3 * EACH_BYTE, to=4))

    return Unpacked(codes, [r.times(r.scale(0), b.ashr(b.shl(pair, each(up)), each(24))) for up in (24, 16)])


def unpack(v: Vectors, kind: str, w: Any, group: Any, half: int) -> Unpacked:
    """Group number `group` of one half of the panel at `w`."""
    return {"Q4_K": _k, "Q5_K": _k, "Q6_K": _six}.get(kind, _small)(Reader(v, kind, w, group, half))


def read_spread(v: Vectors, kind: str, w: Any, group: Any, half: int) -> Unpacked:
    """The same, from a panel that has been spread out as [groups][SPREAD][PANEL]."""
    block = BLOCKS[kind]

    def entry(n: int, of: Any = WORDS) -> Any:
        return v.load(v.at(w, (group, 4 * SPREAD * PANEL), (n, 4 * PANEL), (half, 4 * LANES)), of)

    scales = [entry(8 + piece, FLOATS) for piece in range(2 if kind == "Q6_K" else 1)]
    return Unpacked(entry, scales, None if block.zero else entry(10, FLOATS))
