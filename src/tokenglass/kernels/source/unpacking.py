"""How each block type holds its codes and scales."""

from typing import Any

from llvmlite import ir

from tokenglass.kernels.blocks import BLOCKS, GROUP, SPREAD
from tokenglass.kernels.source.block_reader import EACH_BYTE, Reader, Unpacked, signed
from tokenglass.kernels.source.grids import GRIDS
from tokenglass.kernels.source.language import i8, i64
from tokenglass.kernels.source.vectors import FLOATS, HALVES, LANES, PANEL, WORDS, Vectors, each

NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)  # what IQ4's nibbles stand for
DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12)  # MXFP4's, with a sign in the fourth bit


def _nibbles(r: Reader, n: int, first: int = 0, *more: tuple[Any, int]) -> Any:
    """Weights 4n to 4n + 3, from four words that have weights 0 to 15 in their low nibbles."""
    return r.field(r.word(first + n % 4, *more), n // 4 * 4, 15 * EACH_BYTE)


def _small(r: Reader) -> Unpacked:
    """Unpack a block of 32 weights. Packing has moved weight 4n + j's fifth bit to 8j + n."""
    fifth = r.block.bits == 5

    def codes(n: int) -> Any:
        if r.block.bits == 8:
            return r.word(n)
        low = _nibbles(r, n, fifth)
        return r.b.or_(low, r.field(r.word(0), n, EACH_BYTE, to=4)) if fifth else low

    return Unpacked(codes, [r.scale(0)], [] if r.block.zero else [r.scale(1)])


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

    return Unpacked(codes, [r.times(r.scale(0), scale)], [b.fneg(r.times(r.scale(1), minimum))])


def _six(r: Reader) -> Unpacked:
    """Unpack Q6_K. Each half has 16 words of nibbles and 8 of bit pairs; 16 signed bytes of scale follow."""
    b, late = r.b, r.digit(4, 2)
    pair = b.lshr(r.word(48, (r.digit(2, 4), 1)), r.shift(r.digit(1, 2), 16))

    def codes(n: int) -> Any:
        low = r.field(r.word(n, (late, 16), (r.digit(1, 2), 8)), r.shift(r.digit(2, 2), 4), 15 * EACH_BYTE)
        return b.or_(low, r.field(r.word(32 + n, (late, 8)), r.shift(r.digit(1, 4), 2), 3 * EACH_BYTE, to=4))

    return Unpacked(codes, [r.times(r.scale(0), b.ashr(b.shl(pair, each(up)), each(24))) for up in (24, 16)])


def _pairs(r: Reader, n: int, first: int) -> Any:
    """Weights 4n to 4n + 3, from 16 words in which four groups take turns with two bits."""
    return r.field(r.word(first + n, (r.digit(4, 2), 8)), r.shift(r.digit(1, 4), 2), 3 * EACH_BYTE)


def _two(r: Reader) -> Unpacked:
    """Unpack Q2_K. 16 bytes come first, each with a scale and a minimum."""
    scales, minimums = ([r.times(r.scale(n), r.number(4, at + 4 * n, (r.group, 16))) for at in (0, 8)] for n in (0, 1))
    return Unpacked(lambda n: _pairs(r, n, 4), scales, [*map(r.b.fneg, minimums)])


def _three(r: Reader) -> Unpacked:
    """Unpack Q3_K: 8 words of third bits, 16 of pairs, 2 with the scales' low nibbles, and one with their top bits."""
    b = r.b

    def codes(n: int) -> Any:
        return b.or_(_pairs(r, n, 8), r.field(r.word(n), r.shift(r.group, 1), EACH_BYTE, to=2))

    def scale(at: int) -> Any:
        low = r.number(4, 24 * 32 + at, (r.digit(1, 4), 16), (r.digit(4, 2), 4))
        high = r.number(2, 26 * 32 + at, (r.digit(1, 2), 16), (r.digit(2, 4), 2))
        return r.times(r.scale(0), b.sub(b.or_(low, b.shl(high, each(4))), each(32)))

    return Unpacked(codes, [scale(0), scale(8)])


def _nonlinear_codes(r: Reader, nibbles: Any) -> Any:
    return r.v.translate(nibbles, NONLINEAR if signed(r.block) else [value + r.block.zero for value in NONLINEAR])


def _nonlinear(r: Reader) -> Unpacked:
    return Unpacked(lambda n: _nonlinear_codes(r, _nibbles(r, n)), [r.scale(0)])


def _nonlinear_small_scales(r: Reader) -> Unpacked:
    """Unpack IQ4_XS. The first word has the scales' low nibbles, and the second half their top bits."""
    b = r.b
    high = r.field(b.zext(r.v.load(r.after_words(1), HALVES), WORDS), r.shift(r.group, 2), 3, to=4)
    scale = r.times(r.scale(0), b.sub(b.or_(r.number(4, 0, (r.group, 4)), high), each(32)))
    return Unpacked(lambda n: _nonlinear_codes(r, _nibbles(r, n, 1, (r.group, 4))), [scale])


def _mxfp4(r: Reader) -> Unpacked:
    """The values are doubled to be whole, so the scale is 2 ** (exponent - 128), which may be denormal."""
    b, table = r.b, [r.block.zero + sign * value for sign in (1, -1) for value in DOUBLED_FP4]
    exponent = b.zext(r.v.load(r.after_words(0, 1), ir.VectorType(i8, LANES)), WORDS)
    denormal, normal = b.shl(b.add(exponent, each(1)), each(21)), b.shl(b.sub(exponent, each(1)), each(23))
    scale = b.select(b.icmp_unsigned("<", exponent, each(2)), denormal, normal)
    return Unpacked(lambda n: r.v.translate(_nibbles(r, n), table), [b.bitcast(scale, FLOATS)])


_UNPACKERS = {"Q2_K": _two, "Q3_K": _three, "Q4_K": _k, "Q5_K": _k, "Q6_K": _six, **GRIDS}
_UNPACKERS |= {"IQ4_NL": _nonlinear, "IQ4_XS": _nonlinear_small_scales, "MXFP4": _mxfp4}


def unpack(v: Vectors, kind: str, w: Any, group: Any, half: int) -> Unpacked:
    """Group number `group` of one half of the panel at `w`."""
    return _UNPACKERS.get(kind, _small)(Reader(v, kind, w, group, half))


def read_spread(v: Vectors, kind: str, w: Any, group: Any, half: int) -> Unpacked:
    """The same, from a panel that has been spread out as [groups][SPREAD][PANEL]."""
    block = BLOCKS[kind]

    def entry(n: int, of: Any = WORDS) -> Any:
        return v.load(v.at(w, (group, 4 * SPREAD * PANEL), (n, 4 * PANEL), (half, 4 * LANES)), of)

    scales, minimums = ([entry(first + piece, FLOATS) for piece in range(GROUP // block.span)] for first in (8, 10))
    return Unpacked(entry, scales, [] if block.zero else minimums)
