"""From the states of a text's tokens to one vector. All of it is float64, with every sum taken in order."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from tokenglass.checkpoints.sentence_modules import DenseModule
from tokenglass.kernels.elementary import Doubles, exp

Layer = Callable[[Doubles], Doubles]  # takes and gives [texts, dimensions]


def total(rows: NDArray[np.floating]) -> Doubles:
    """Sum over the first axis. `np.sum` and `@` choose their order by the CPU and the shape."""
    return np.asarray(np.cumsum(rows, axis=0, dtype=np.float64)[-1])


def _weighted_mean(rows: NDArray[np.float32], first: int) -> Doubles:
    weights = np.arange(first + 1, first + 1 + len(rows), dtype=np.float64)
    return total(rows * weights[:, None]) / total(weights)


POOLINGS: dict[str, Callable[[NDArray[np.float32], int], NDArray[np.floating]]] = {
    "cls": lambda rows, _: rows[0],
    "max": lambda rows, _: rows.max(axis=0) + 0.0,  # which of 0.0 and -0.0 wins depends on the CPU
    "mean": lambda rows, _: total(rows) / len(rows),
    "mean_sqrt_len_tokens": lambda rows, _: total(rows) / math.sqrt(len(rows)),
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows, _: rows[-1],
}
ACTIVATIONS: dict[str, Layer] = {
    "Identity": lambda x: x,
    "Tanh": lambda x: 1 - 2 / (exp(2 * x) + 1),
    "ReLU": lambda x: np.where(x <= 0, 0.0, x),
}


def pool(modes: Sequence[str], rows: NDArray[np.float32], first: int) -> Doubles:
    """Pool the states of the tokens from position `first` on. The results of several modes are joined."""
    return np.concatenate([POOLINGS[mode](rows, first) for mode in modes], dtype=np.float64)


def normalise(vectors: Doubles) -> Doubles:
    return np.asarray(vectors / np.maximum(np.sqrt(total((vectors * vectors).T)), 1e-12)[:, None])


def dense_layer(module: DenseModule) -> Layer:
    """Read a Dense module's weights, and return its function."""
    columns = np.ascontiguousarray(module.weight.floats().T)
    bias = module.bias.floats() if module.bias else np.zeros(columns.shape[1])

    def apply(vectors: Doubles) -> Doubles:
        outputs = np.tile(bias.astype(np.float64), (len(vectors), 1))
        for inputs, column in zip(vectors.T, columns, strict=True):
            outputs += inputs[:, None] * column
        return ACTIVATIONS[module.activation](outputs)

    return apply
