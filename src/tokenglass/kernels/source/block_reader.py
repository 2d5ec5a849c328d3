"""Reading the fields of a block, for LANES outputs at a time.

A panel interleaves its outputs' blocks word by word: [words][PANEL] uint32, then [halves][PANEL] float16, or the
exponents. So one load gives every lane four codes of its own output, and the file's bit layout works unchanged.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tokenglass.kernels.blocks import BLOCKS, GROUP, Block
from tokenglass.kernels.source.language import i32, i64
from tokenglass.kernels.source.vectors import FLOATS, LANES, PANEL, VNNI, Vectors, each

EACH_BYTE = 0x01010101


def signed(block: Block) -> bool:
    """Whether codes stay signed. 8-bit ones do without VNNI, or a pair of products would overflow 16 bits."""
    return block.bits == 8 and not VNNI


@dataclass(frozen=True)
class Unpacked:
    """A weight is scale * (code - zero) + minimum."""

    codes: Callable[[int], Any]  # n to weights 4n to 4n + 3, a byte each; `signed` ones have no zero to take away
    scales: list[Any]  # one for the group, or one for each half of it
    minimums: list[Any] = field(default_factory=list)  # likewise, if the type has them


class Reader:
    def __init__(self, v: Vectors, kind: str, w: Any, group: Any, half: int) -> None:
        self.v, self.b, self.block, self.half = v, v.b, BLOCKS[kind], half
        groups = i64(self.block.weights // GROUP)
        self.start = v.at(w, (v.b.udiv(group, groups), PANEL * self.block.bytes))
        self.group = v.b.urem(group, groups)

    def word(self, index: int, *more: tuple[Any, int]) -> Any:
        terms = [(value, 4 * PANEL * words) for value, words in ((1, index), *more)]
        return self.v.load(self.v.at(self.start, *terms, (self.half, 4 * LANES)), each(0).type)

    def after_words(self, index: int, size: int = 2) -> Any:
        """The address of a half, or with a size of 1 of the exponent."""
        return self.v.at(self.start, (PANEL, 4 * self.block.words + size * index), (self.half, size * LANES))

    def scale(self, index: int) -> Any:
        return self.v.load_float16(self.after_words(index))

    def number(self, width: int, bit: int, *more: tuple[Any, int]) -> Any:
        """`width` bits that lie in one word, from `bit + sum(value * bits)` on."""
        b, at = self.b, i64(bit)
        for value, bits in more:
            at = b.add(at, b.mul(value, i64(bits)))
        return self.field(self.word(0, (b.lshr(at, i64(5)), 1)), self.shift(b.and_(at, i64(31)), 1), 2**width - 1)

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
