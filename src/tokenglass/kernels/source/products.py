"""How a matrix product is cut into jobs and tiles, whatever the weights' type."""

from typing import Any

from tokenglass.kernels.layout import JOB_ROWS, PANELS_AT_ONCE
from tokenglass.kernels.source.language import Bytes, Floats, Ints, export, inner
from tokenglass.kernels.source.vectors import PANEL


@inner
def no_bulk(*_: Any) -> bool:
    return False


def define_linear(kind: str, tall: Any, wide: Any, most_rows: int, streams: int, bulk: Any = no_bulk) -> None:
    """Export a product. `tall` takes up to `most_rows` rows of one panel, and `wide` one row of `streams` panels.

    `bulk` may do some panels in a way of its own, and returns whether it did.
    """

    @export(f"linear_{kind}")
    def linear(
        job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
        w: Bytes, w_stride: int, edges: Ints, depth: int,
    ) -> int:  # fmt: skip
        """y = x @ w, for one block of rows and the panels between two of the `edges`."""
        blocks = (count[0] + JOB_ROWS - 1) // JOB_ROWS
        first_row, panel, end = job % blocks * JOB_ROWS, edges[job // blocks], edges[job // blocks + 1]
        rows, x, y = min(JOB_ROWS, count[0] - first_row), x + first_row * x_stride, y + first_row * y_stride
        while rows == 1 and end - panel >= streams:
            wide(1, x, x_stride, w + panel * w_stride, w_stride, y + panel * PANEL, y_stride, depth)
            panel += streams
        for first in range(panel, end, PANELS_AT_ONCE):
            panels, r = min(PANELS_AT_ONCE, end - first), 0
            if bulk(
                scratch, rows, panels, x, x_stride, w + first * w_stride, w_stride, y + first * PANEL, y_stride, depth
            ):
                continue
            for tiles_left in range((rows + most_rows - 1) // most_rows, 0, -1):
                # 8 rows go as 4 and 4: a tile of 2 waits on its own sums.
                height = (rows - r + tiles_left - 1) // tiles_left
                for p in range(first, first + panels):
                    out = y + (r * y_stride + p * PANEL)
                    tall(height, x + r * x_stride, x_stride, w + p * w_stride, 0, out, y_stride, depth)
                r += height
        return 0
