"""The sampler's arithmetic: float64, with every sum taken in order."""

import struct

import numpy as np

from tokenglass.kernels.elementary import Doubles
from tokenglass.kernels.library import call


def _map(kernel: str, values: Doubles, number: float) -> tuple[Doubles, float]:
    if values.ndim != 1:
        raise ValueError(f"{kernel} takes one row, not shape {values.shape}")
    x = np.ascontiguousarray(values, np.float64)
    y = np.empty_like(x)
    bits = call(kernel, x.ctypes.data, len(x), *struct.unpack("q", struct.pack("d", number)), y.ctypes.data)
    return y, struct.unpack("d", struct.pack("q", bits))[0]


def weigh(scores: Doubles, best: float) -> tuple[Doubles, float]:
    """exp(score - best) for each, which is exactly 0 for minus infinity, and their total."""
    return _map("weigh_scores", scores, best)


def running_totals(values: Doubles, divisor: float = 1.0) -> Doubles:
    """Each value is divided before it is added."""
    return _map("running_totals", values, divisor)[0]


def total(values: Doubles) -> float:
    return float(running_totals(values)[-1]) if len(values) else 0.0
