"""A program for an encoder. Its passes take whole texts, and it keeps no cache."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tokenglass.kernels.batch import ALL_ROWS, BUNDLES
from tokenglass.kernels.memory import round_up
from tokenglass.kernels.pages import PageShape
from tokenglass.kernels.program import Argument, Buffer, Floats, Program, Split, bits, require_same, vector


class EncoderProgram(Program):
    def __init__(self, capacity: int, context: int, heads: int, size: int) -> None:
        super().__init__(capacity, 0, context, PageShape((), 0))
        self._context, self._head_count, self._size = context, heads, size
        self.scratch = max(self.scratch, 4 * (2 * round_up(size, 32) + 16) * (context + 256))

    def load(self, lengths: Sequence[int]) -> None:
        """Say how the rows of the next pass divide into texts."""
        batch = self.batch
        if sum(lengths) > batch.capacity or not all(0 < length <= self._context for length in lengths):
            raise ValueError(f"texts of {lengths} tokens do not fit a pass")
        batch.bundles[: len(lengths)] = list(zip(accumulate(lengths, initial=0), lengths, strict=False))
        batch.counts[ALL_ROWS], batch.counts[BUNDLES] = sum(lengths), len(lengths)

    def erf_gelu(self, x: Buffer, bias: Floats) -> None:
        """x = gelu(x + bias), in the form with the error function."""
        self.rowwise("encoder_gelu", x, vector(bias, x.width), x.width)

    def attend_whole(self, q: Buffer, k: Buffer, v: Buffer, y: Buffer, scale: float, offsets: Floats | None) -> None:
        """y = each query's mix of all the values of its text.

        `offsets` is [heads, 2 * context + 1]: what is added to a score before scaling, by the key's distance.
        """
        require_same(q.width, k.width, v.width, y.width, self._head_count * self._size)
        if offsets is not None and offsets.shape != (self._head_count, 2 * self._context + 1):
            raise ValueError(f"offsets of shape {offsets.shape} do not fit the heads and the context")
        added: tuple[Argument, int] = (
            (0, 0) if offsets is None else (np.ascontiguousarray(offsets, np.float32), self._context)
        )
        arguments = self.batch.bundles, q.values, k.values, v.values, y, self._head_count, self._size, bits(scale)
        self.append("encoder_attend", Split(BUNDLES, 1, self._head_count), *arguments, *added)
