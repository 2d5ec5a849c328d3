"""Kernels that do nothing but read memory or multiply, to measure what this machine can do at best."""

from typing import Any

from numba import types
from numba.core import cgutils

from tokenglass.kernels.source.language import Bytes, Floats, export, instruction
from tokenglass.kernels.source.tiles import AHEAD, ROWS
from tokenglass.kernels.source.vectors import FLOATS, LANES, WORDS, Vectors


def _define_read(streams: int) -> None:
    def emit(builder: Any, data: Any, lines: Any, out: Any) -> None:
        v, seen = Vectors(builder), cgutils.alloca_once_value(builder, WORDS(None))
        with cgutils.for_range(builder, lines) as loop:
            for stream in range(streams):
                line = v.at(data, (64 * stream, lines), (loop.index, 64))
                v.prefetch(v.at(line, (1, AHEAD)))
                builder.store(builder.xor(builder.load(seen), v.load(line, WORDS)), seen)
        v.store(out, builder.load(seen))

    touch = instruction(types.void, emit)

    @export(f"read_{streams}")
    def read(job: int, scratch: Floats, data: Bytes, size: int) -> int:
        """Load every cache line of `size` bytes, in several streams at once."""
        touch(data + job * size, size // (64 * streams), scratch)
        return 0


for _streams in (1, 4, 8):
    _define_read(_streams)


def _emit_chains(builder: Any, rounds: Any, out: Any) -> None:
    v = Vectors(builder)
    places = [v.at(out, (n, 4 * LANES)) for n in range(2 * ROWS + 1)]
    factor, *starts = (v.load(place, FLOATS) for place in places)
    chains = [cgutils.alloca_once_value(builder, start) for start in starts]
    with cgutils.for_range(builder, rounds):
        for chain in chains:
            builder.store(v.fma(factor, factor, builder.load(chain)), chain)
    for place, chain in zip(places[1:], chains, strict=True):
        v.store(place, builder.load(chain))


chains = instruction(types.void, _emit_chains)


@export("multiply")
def multiply(job: int, scratch: Floats, rounds: int) -> int:
    """A tile's fused multiply-adds, `rounds` times, with nothing to load."""
    for j in range((2 * ROWS + 1) * LANES):
        scratch[j] = 1
    chains(rounds, scratch)
    return 0
