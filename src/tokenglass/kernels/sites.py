"""Named sites: the places in a program where it can pause, so that a buffer's rows are read or changed."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SiteKey = tuple[str, int]  # a site's name and its layer


@dataclass(frozen=True, eq=False)
class Activations:
    """Arrays to copy sites into, with a row for each position from `start` on.

    The site "attention" fills [rows, heads, positions], and any other [rows, width].
    """

    start: int
    arrays: Mapping[SiteKey, NDArray[np.float32] | NDArray[np.int64]]


@dataclass(frozen=True, eq=False)
class SiteEdit:
    """Sets some columns of a site to `values`, or adds those to them."""

    site: SiteKey
    columns: NDArray[np.intp]
    positions: Sequence[int]  # ascending
    values: NDArray[np.float32]  # [1, columns], or a row for each position
    adds: bool
    digest: bytes  # of all the above

    def apply(self, rows: NDArray[np.float32], start: int) -> None:
        """Change `rows`, which hold the site at the positions from `start` on."""
        first, last = (bisect_left(self.positions, edge) for edge in (start, start + len(rows)))
        cells = np.ix_(np.array(self.positions[first:last], np.intp) - start, self.columns)
        values = self.values if len(self.values) == 1 else self.values[first:last]
        with np.errstate(all="ignore"):  # an overflow shows in the logits, where it is reported
            rows[cells] = rows[cells] + values if self.adds else values
