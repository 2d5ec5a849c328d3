"""The sampler's arithmetic: float64, with every sum taken in order."""

import struct

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.elementary import Doubles
from tokenglass.kernels.library import call

FEW = 128  # the best few are kept in order as they come; for more, sorting is quicker


def _map(kernel: str, values: Doubles, *numbers: float) -> tuple[Doubles, float]:
    if values.ndim != 1:
        raise ValueError(f"{kernel} takes one row, not shape {values.shape}")
    x = np.ascontiguousarray(values, np.float64)
    y = np.empty_like(x)
    words = struct.unpack("q" * len(numbers), struct.pack("d" * len(numbers), *numbers))
    bits = call(kernel, x.ctypes.data, len(x), *words, y.ctypes.data)
    return y, struct.unpack("d", struct.pack("q", bits))[0]


def weigh(scores: Doubles, best: float) -> tuple[Doubles, float]:
    """exp(score - best) for each, which is exactly 0 for minus infinity, and their total."""
    return _map("weigh_scores", scores, best)


def temper(scores: Doubles, best: float, temperature: float) -> Doubles:
    """(score - best) / temperature for each."""
    return _map("temper_scores", scores, best, temperature)[0]


def running_totals(values: Doubles, divisor: float = 1.0) -> Doubles:
    """The cumulative sums of value / divisor."""
    return _map("running_totals", values, divisor)[0]


def total(values: Doubles) -> float:
    return float(running_totals(values)[-1]) if len(values) else 0.0


def best_places(scores: Doubles, count: int) -> NDArray[np.intp]:
    """The places of the `count` highest scores, best to worst. Ties go to the lowest place."""
    if scores.ndim != 1 or not 0 <= count <= len(scores):
        raise ValueError(f"shape {scores.shape} is not a row of {count} scores or more")
    if count > FEW:
        places = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        return places[np.argsort(-scores[places], kind="stable")[:count]]
    x, places = np.ascontiguousarray(scores, np.float64), np.empty(count, np.int64)
    if count:
        call("best_places", x.ctypes.data, len(x), count, places.ctypes.data)
    return places
