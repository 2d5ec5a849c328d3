"""Float weights to Q8_0 or Q4_0 blocks, as llama.cpp makes them. A NaN weight makes its block's scale NaN."""

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.blocks import GROUP

f32 = np.float32


def quantise(rows: NDArray[np.float32], kind: str) -> NDArray[np.uint8]:
    """[rows, depth] to [rows, bytes]."""
    blocks = rows.reshape(-1, GROUP)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1)[:, None], axis=1)
    with np.errstate(all="ignore"):
        scales = np.abs(extreme) / f32(127) if kind == "Q8_0" else extreme / f32(-8)
        inverse = f32(1) / scales
        scaled = blocks * np.where(np.isfinite(inverse), inverse, f32(0))
        if not np.isfinite(scales).all():
            scaled[~np.isfinite(scaled)] = 0
        halves = scales.astype(np.float16)
    if kind == "Q8_0":
        codes = (scaled + np.copysign(f32(0.49999997), scaled)).astype(np.int8).view(np.uint8)  # halves go outward
    else:
        nibbles = np.minimum((scaled + f32(8.5)).astype(np.uint8), 15)
        codes = nibbles[:, : GROUP // 2] | nibbles[:, GROUP // 2 :] << 4
    return np.concatenate([halves.view(np.uint8), codes], axis=1).reshape(len(rows), -1)
