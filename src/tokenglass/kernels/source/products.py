"""How a matrix product is cut into jobs and tiles, whatever the weights' type."""

from typing import Any

from tokenglass.kernels.layout import JOB_PANELS, JOB_ROWS
from tokenglass.kernels.source.language import Bytes, Floats, Ints, export
from tokenglass.kernels.source.vectors import PANEL


def define_linear(kind: str, tall: Any, wide: Any, most_rows: int, streams: int) -> None:
    """`tall` takes up to `most_rows` rows of one panel; `wide` takes one row of `streams` panels."""

    @export(f"linear_{kind}")
    def linear(
        job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
        w: Bytes, w_stride: int, panels: int, depth: int,
    ) -> int:  # fmt: skip
        """y = x @ w, for one block of rows and one group of panels."""
        blocks = (count[0] + JOB_ROWS - 1) // JOB_ROWS
        first_row, first_panel = job % blocks * JOB_ROWS, job // blocks * JOB_PANELS
        rows, panels = min(JOB_ROWS, count[0] - first_row), min(JOB_PANELS, panels - first_panel)
        x, y = x + first_row * x_stride, y + (first_row * y_stride + first_panel * PANEL)
        w = w + first_panel * w_stride
        while rows == 1 and panels >= streams:
            wide(1, x, x_stride, w, w_stride, y, y_stride, depth)
            w, y, panels = w + streams * w_stride, y + streams * PANEL, panels - streams
        for r in range(0, rows, most_rows):
            for p in range(panels):
                out = y + (r * y_stride + p * PANEL)
                tall(min(most_rows, rows - r), x + r * x_stride, x_stride, w + p * w_stride, 0, out, y_stride, depth)
        return 0
