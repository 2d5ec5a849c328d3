"""Kernels on a weight matrix, one set for each stored type. A matrix is [panels][depth][PANEL]."""

from tokenglass.kernels.layout import JOB_PANELS, JOB_ROWS, ROW, WEIGHT_BYTES
from tokenglass.kernels.source.language import Bytes, Floats, Ints, export, halves, words
from tokenglass.kernels.source.tiles import ROWS, tile, widen
from tokenglass.kernels.source.vectors import LANES, PANEL


def _define(kind: str) -> None:
    step = PANEL * WEIGHT_BYTES[kind]
    tall, wide, widen_panel = tile(kind), tile(kind, JOB_PANELS, 1), widen(kind)
    elements, paired = words if kind == "float32" else halves, kind == "bfloat16"

    @export(f"linear_{kind}")
    def linear(
        job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
        w: Bytes, panels: int, depth: int,
    ) -> int:  # fmt: skip
        """y = x @ w, for one block of rows and one group of panels."""
        blocks = (count[0] + JOB_ROWS - 1) // JOB_ROWS
        first_row, first_panel = job % blocks * JOB_ROWS, job // blocks * JOB_PANELS
        rows, panels = min(JOB_ROWS, count[0] - first_row), min(JOB_PANELS, panels - first_panel)
        x, y = x + first_row * x_stride, y + (first_row * y_stride + first_panel * PANEL)
        w = w + first_panel * depth * step
        if rows == 1 and panels == JOB_PANELS:
            wide(1, x, x_stride, w, depth * step, y, y_stride, depth)
            return 0
        for r in range(0, rows, ROWS):
            for p in range(panels):
                out = y + (r * y_stride + p * PANEL)
                tall(min(ROWS, rows - r), x + r * x_stride, x_stride, w + p * depth * step, 0, out, y_stride, depth)
        return 0

    @export(f"look_up_{kind}")
    def look_up(job: int, scratch: Floats, index: Ints, y: Floats, y_stride: int, w: Bytes, depth: int) -> int:
        """Row `job` of y becomes the weights of one output: an embedding."""
        output = index[job * ROW]
        for k in range(depth):
            widen_panel(w + (output // PANEL * depth + k) * step, scratch)
            y[job * y_stride + k] = scratch[output % PANEL]
        return 0

    @export(f"pack_{kind}")
    def pack(stored: Bytes, output_stride: int, depth_stride: int, outputs: int, depth: int, packed: Bytes) -> int:
        """Lay out stored[outputs, depth] as panels, bit for bit."""
        source, panels = elements(stored), elements(packed)
        for first in range(0, outputs, PANEL):
            for begin in range(0, depth, 64):  # 64 lines of a panel stay in the first cache while they fill
                for j in range(min(PANEL, outputs - first)):
                    row = source + ((first + j) * output_stride + begin * depth_stride)
                    column = panels + (first * depth + begin * PANEL + (j % LANES * 2 + j // LANES if paired else j))
                    for k in range(min(64, depth - begin)):
                        column[k * PANEL] = row[k * depth_stride]
        return 0


for _kind in WEIGHT_BYTES:
    _define(_kind)
