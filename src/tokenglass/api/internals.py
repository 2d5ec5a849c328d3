"""A loaded model's parts: its shape, weights, counts and activations."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenglass.api.model import EngineSequence, Model, transformer_of
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.engine.loop import LOGIT_ROWS
from tokenglass.engine.task import NOT_A_NUMBER
from tokenglass.kernels.machine import available_memory
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.program import Floats
from tokenglass.kernels.sites import Activations, SiteKey
from tokenglass.models.architecture import Architecture
from tokenglass.models.ngram import Ngram
from tokenglass.models.transformer import Transformer
from tokenglass.sampling.sampler import Distribution, TokenScore, Top, distribution_of, score_token, top_logprobs

T = TypeVar("T")


def architecture_of(model: Model) -> Architecture | None:
    return network.architecture if isinstance(network := model.engine.network, Transformer) else None


def count_model(model: Model) -> Ngram | None:
    return network if isinstance(network := model.engine.network, Ngram) else None


def _matrices(model: Model) -> Mapping[tuple[str, int | None], Matrix]:
    return network.weights.matrices if isinstance(network := model.engine.network, Transformer) else {}


def bytes_held(model: Model) -> tuple[int, int]:
    """Return the bytes of the matrices, and of a page of the cache. A finer quantisation has more."""
    return sum(len(matrix.data) for matrix in _matrices(model).values()), model.engine.cache.shape.bytes


def layer_shapes(model: Model) -> object:
    return {key: (matrix.depth, matrix.outputs) for key, matrix in _matrices(model).items() if key[1] is not None}


def require_cache_memory(model: Model, positions: int) -> None:
    """Refuse to read so many positions if the cache would outgrow the memory that is free."""
    cache = model.engine.cache
    needed = min(positions // cache.shape.slots * cache.shape.bytes, cache.limit_bytes)
    if (size := needed - cache.used_bytes) > available_memory() // 2:
        raise InputError(
            f"Looking at position {positions:,} takes {size / 1e9:.1f} GB more for the cache. Free some memory."
        )


def residual_sites(model: Model) -> list[SiteKey]:
    """Name the stream at the input, and after each layer."""
    return [("resid_pre", 0), *(key for key in transformer_of(model).sites if key[0] == "resid_post")]


def read_sites(
    model: Model, sequence: EngineSequence, keys: Sequence[SiteKey], start: int, stop: int
) -> dict[SiteKey, NDArray[Any]]:
    """Compute sites at some positions of a sequence: [rows, width] each, and for attention [rows, heads, positions]."""
    sites, rows = transformer_of(model).sites, stop - start
    shapes = {key: (sites[key].heads, stop) if key[0] == "attention" else (sites[key].width,) for key in keys}
    if (size := 4 * rows * sum(map(math.prod, shapes.values()))) > available_memory() // 3:
        raise InputError(
            f"What the model computes at {rows:,} positions takes {size / 1e9:.1f} GB. "
            "Give a later start, a shorter text, or fewer sites or layers."
        )
    require_cache_memory(model, stop)
    arrays = {key: np.zeros((rows, *shape), sites[key].values.dtype) for key, shape in shapes.items()}
    sequence.capture(Activations(start, arrays), stop)
    return arrays


def matrix_rows(model: Model, role: str, layer: int | None = None, outputs: Sequence[int] | None = None) -> Floats:
    with model.engine.exclusive():
        return transformer_of(model).rows(role, layer, outputs)


def _through_head(model: Model, states: Floats, read: Callable[[Distribution | None], T]) -> list[T]:
    """Apply the final norm and the head to hidden states, a few at a time, and `read` each distribution."""
    found = list[T]()
    for start in range(0, len(states), LOGIT_ROWS):
        with model.engine.exclusive():
            if not np.isfinite(logits := transformer_of(model).logit_lens(states[start : start + LOGIT_ROWS])).all():
                raise TokenglassError(NOT_A_NUMBER)
            found += (read(distribution_of(row, model.token_ids)) for row in logits)
    return found


def logit_lens(model: Model, states: Floats, count: int) -> list[Top]:
    """Return the best tokens that the final norm and the head make of each hidden state."""
    return _through_head(model, states, lambda distribution: top_logprobs(distribution, count))


def lens_scores(model: Model, states: Floats, token: int | None) -> list[TokenScore]:
    """Return how each hidden state scores a token, or else its own best one."""
    return _through_head(
        model, states, lambda d: score_token(d, top_logprobs(d, 1)[0][0] if token is None else token, 1)
    )
