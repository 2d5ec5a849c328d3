"""The one random step. The number depends on the seed, the choice and the step, and on nothing that came before."""

import hashlib

import numpy as np

from tokenglass.kernels import sums
from tokenglass.kernels.elementary import Doubles


def draw(seed: int, choice: int, step: int) -> float:
    """Uniform in [0, 1): the first 53 bits of SHA-256 of "seed choice step"."""
    digest = hashlib.sha256(f"{seed} {choice} {step}".encode()).digest()
    return (int.from_bytes(digest[:8], "big") >> 11) / 2**53


def edges_of(weights: Doubles, total: float = 1.0, most: int | None = None) -> Doubles:
    """Where each token's interval ends: 0.7, 0.2, 0.1 gives 0.7, 0.9, 1. A probability of 0 gets an empty one.

    With `most`, just the first so many edges.
    """
    edges = sums.running_totals(weights[:most], total)
    last = len(weights) - 1 if weights[-1] else int(np.flatnonzero(weights)[-1])
    edges[min(last, int(np.searchsorted(edges, 1.0))) :] = 1.0
    return edges


def land(edges: Doubles, number: float) -> int:
    """The place of the half-open interval that holds `number`."""
    return int(np.searchsorted(edges, number, side="right"))
