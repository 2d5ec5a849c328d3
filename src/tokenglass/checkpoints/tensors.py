"""Where a tensor lies in a file. It is read in pieces, on demand, and never widened as a whole."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.errors import ModelError
from tokenglass.kernels.layout import WEIGHT_BYTES


@dataclass(frozen=True)
class Tensor:
    name: str
    kind: str  # a key of WEIGHT_BYTES, or the file's own word for a type that cannot be run
    shape: tuple[int, ...]
    path: Path
    offset: int
    size: int

    def read(self, start: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset + start)
                if file.readinto(data.data) == size:
                    return data
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}. Check the file.") from None
        raise ModelError(f"{self.path} changed while it was being read. Load the model again.")

    def rows(self, first: int, count: int) -> NDArray[Any]:
        """The stored bits of some rows, as unsigned integers."""
        row = self.size // self.shape[0]
        bits = self.read(first * row, count * row).view(f"<u{WEIGHT_BYTES[self.kind]}")
        return bits.reshape(count, math.prod(self.shape[1:]))

    def floats(self) -> NDArray[np.float32]:
        bits = self.rows(0, self.shape[0]).reshape(self.shape)
        if self.kind == "bfloat16":
            return (bits.astype(np.uint32) << 16).view(np.float32)
        return bits.view(self.kind).astype(np.float32)
