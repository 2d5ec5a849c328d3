"""Where a tensor lies in a file. It is read in pieces, on demand, and never widened as a whole."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.errors import ModelError
from tokenglass.kernels.blocks import FLOAT_BYTES


def incomplete(path: Path, expected: int, actual: int) -> ModelError:
    return ModelError(
        f"{path} is incomplete: {expected:,} bytes expected, {actual:,} found. Download it again, or restore it."
    )


def widen(bits: NDArray[Any], kind: str) -> NDArray[np.float32]:
    wide = np.left_shift(bits, 16, dtype=np.uint32).view(np.float32) if kind == "bfloat16" else bits.view(kind)
    return np.asarray(wide, np.float32)


@dataclass(frozen=True)
class Tensor:
    name: str
    kind: str  # one of the kernels' KINDS, or the file's own word for a type that cannot be run
    shape: tuple[int, ...]
    path: Path
    offset: int
    size: int
    stat: os.stat_result | None = field(default=None, compare=False)  # of the file, when its header was read

    def _replaced(self, now: os.stat_result) -> bool:
        """Whether the file was replaced, as in training. A new inode is not enough: some file systems change them."""
        return bool(self.stat and self.stat.st_ino != now.st_ino and self.stat.st_mtime_ns != now.st_mtime_ns)

    def untouched(self) -> bool:
        """Whether nothing has written to its file since the header was read."""
        with suppress(OSError):
            return all(part.stat and part.stat.st_mtime_ns == part.path.stat().st_mtime_ns for part in self.parts)
        return False

    def read(self, start: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset + start)
                if file.readinto(data.data) == size and not self._replaced(os.fstat(file.fileno())):
                    return data
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}. Check the file.") from None
        raise ModelError(f"{self.path} changed while it was being read. Load the model again.")

    @property
    def parts(self) -> tuple["Tensor", ...]:
        """What it is stored as in the file."""
        return (self,)

    @property
    def row_bytes(self) -> int:
        """A row is the last dimension, so those of a stack of matrices run on from one to the next."""
        return self.size // math.prod(self.shape[:-1])

    def rows(self, first: int, count: int) -> NDArray[Any]:
        """The stored bits of some rows: floats as unsigned integers, and blocks as bytes."""
        row = self.row_bytes
        return self.read(first * row, count * row).view(f"<u{FLOAT_BYTES.get(self.kind, 1)}").reshape(count, -1)

    def floats(self) -> NDArray[np.float32]:
        return widen(self.rows(0, math.prod(self.shape[:-1])), self.kind).reshape(self.shape)


@dataclass(frozen=True, kw_only=True)
class SplitMxfp4(Tensor):
    """MXFP4 as safetensors has it, with the codes and the scales in a tensor each. Its rows read as GGUF's blocks."""

    codes: Tensor  # [..., blocks, 16] bytes; each holds two neighbouring weights, the first in its low half
    scales: Tensor  # [..., blocks] bytes

    @classmethod
    def of(cls, codes: Tensor, scales: Tensor) -> Self:
        count, shape = math.prod(scales.shape), scales.shape
        fits = (codes.kind, scales.kind, codes.size, scales.size) == ("U8", "U8", 16 * count, count)
        if not (fits and shape and codes.shape == (*shape, 16)):
            raise ModelError(f"{codes.name} and its scales are not blocks of MXFP4. Download the model again.")
        whole = *shape[:-1], 32 * shape[-1]
        return cls(codes.name, "MXFP4", whole, codes.path, codes.offset, 17 * count, codes=codes, scales=scales)

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return self.codes, self.scales

    def rows(self, first: int, count: int) -> NDArray[Any]:
        """A block is its scale, then 16 bytes with weights 0 to 15 in their low halves and the rest in their high."""
        start, blocks = (rows * self.shape[-1] // 32 for rows in (first, count))
        halves = self.codes.read(16 * start, 16 * blocks).reshape(blocks, 2, 8)
        early, late, out = halves[:, 0], halves[:, 1], np.empty((blocks, 17), np.uint8)
        out[:, 0] = self.scales.read(start, blocks)
        out[:, 1::2], out[:, 2::2] = early & 0x0F | late << 4, early >> 4 | late & 0xF0
        return out.reshape(count, -1)
