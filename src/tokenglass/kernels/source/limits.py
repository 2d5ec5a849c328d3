"""Kernels that do nothing but read memory or multiply, to measure what this machine can do at best."""

from dataclasses import replace
from typing import Any

from numba import types
from numba.core import cgutils

from tokenglass.kernels.blocks import BLOCKS, GROUP
from tokenglass.kernels.layout import WAYS_TO_READ
from tokenglass.kernels.source.block_tiles import ROOMY, Dot
from tokenglass.kernels.source.language import Bytes, Floats, export, i64, instruction
from tokenglass.kernels.source.tiles import ROWS, Multiply
from tokenglass.kernels.source.vectors import FLOATS, LANES, VNNI, WORDS, Vectors


def _define_read(streams: int, distance: int) -> None:
    def emit(builder: Any, data: Any, lines: Any, out: Any) -> None:
        v, seen = Vectors(builder), cgutils.alloca_once_value(builder, WORDS(None))
        with cgutils.for_range(builder, lines) as loop:
            for stream in range(streams):
                line = v.at(data, (64 * stream, lines), (loop.index, 64))
                v.prefetch(v.at(line, (1, distance)))
                builder.store(builder.xor(builder.load(seen), v.load(line, WORDS)), seen)
        v.store(out, builder.load(seen))

    touch = instruction(types.void, emit)

    @export(f"read_{streams}_{distance}")
    def read(job: int, scratch: Floats, data: Bytes, size: int) -> int:
        """Load every cache line of `size` bytes, in several streams at once."""
        touch(data + job * size, size // (64 * streams), scratch)
        return 0


for _way in WAYS_TO_READ:
    _define_read(*_way)


def define_multiply(name: str, multiply: Multiply, terms: int) -> None:
    """`multiply` adds so many terms to each lane."""

    def emit(builder: Any, rounds: Any, out: Any) -> None:
        v = Vectors(builder)
        places = [v.at(out, (n, 4 * LANES)) for n in range(2 * ROWS + 1)]
        factor, *starts = (v.load(place, FLOATS) for place in places)
        sums = [cgutils.alloca_once_value(builder, start) for start in starts]
        with cgutils.for_range(builder, rounds):
            for total in sums:
                builder.store(multiply(v, factor, factor, builder.load(total)), total)
        for place, total in zip(places[1:], sums, strict=True):
            v.store(place, builder.load(total))

    chains = instruction(types.void, emit)

    @export(name)
    def multiply_floats(job: int, scratch: Floats, rounds: int) -> int:
        """A tile's multiply-adds, `rounds` times, with nothing to load. Returns how many in a round."""
        for j in range((2 * ROWS + 1) * LANES):
            scratch[j] = 1
        chains(rounds, scratch)
        return 2 * ROWS * LANES * terms


define_multiply("multiply", Vectors.fma, 1)


def _define_dots(kind: str) -> None:
    block = replace(BLOCKS[kind], bits=min(7, BLOCKS[kind].bits))  # what an eighth bit costs is no part of the peak
    rows = 6 if ROOMY else 5 if VNNI else 2  # enough chains to keep the units busy, and none spilled

    def emit(builder: Any, rounds: Any, out: Any) -> None:
        v = Vectors(builder)
        inputs = [v.load(v.at(out, (r, 4 * LANES)), WORDS) for r in range(rows)]
        sums = [cgutils.alloca_once_value(builder, WORDS(None)) for _ in range(2 * rows)]
        with cgutils.for_range(builder, rounds) as loop:
            dots = [Dot(builder, block, builder.load(total)) for total in sums]
            for n in range(GROUP // 4):
                for half in (0, 1):  # the codes move, or the compiler would multiply them once
                    codes = v.load(v.at(out, (2 * n + half, 64), (builder.and_(loop.index, i64(1)), 1024)), WORDS)
                    for dot, four in zip(dots[half::2], inputs, strict=True):
                        dot.add(codes, four)
            for dot, total in zip(dots, sums, strict=True):
                builder.store(dot.total(), total)
        for n, total in enumerate(sums):
            v.store(v.at(out, (n, 4 * LANES)), builder.load(total))

    dots = instruction(types.void, emit)

    @export(f"multiply_{kind}")
    def multiply_codes(job: int, scratch: Floats, rounds: int) -> int:
        """Likewise the integer dots of this type's codes, with no unpacking and no scales."""
        dots(rounds, scratch)
        return 2 * rows * LANES * GROUP


for _kind in BLOCKS:
    _define_dots(_kind)
