"""A loaded model's parts: its shape, weights, counts and activations."""

from collections.abc import Mapping, Sequence

import numpy as np

from tokenglass.api.model import EngineSequence, Model
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.engine.task import NOT_A_NUMBER
from tokenglass.kernels.batch import Activations
from tokenglass.kernels.machine import available_memory
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.program import Floats
from tokenglass.models.architecture import Architecture
from tokenglass.models.ngram import Ngram
from tokenglass.models.transformer import Transformer
from tokenglass.sampling.sampler import Top, distribution_of, top_logprobs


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


def transformer_of(model: Model) -> Transformer:
    if not isinstance(network := model.engine.network, Transformer):
        raise InputError(
            f"{model.identity.name} is not a transformer, so it has no layers to look into. Use one that is."
        )
    return network


def capture(model: Model, sequence: EngineSequence, start: int, stop: int) -> Activations:
    """Compute the hidden states, attention and choice of experts at some positions of a sequence."""
    a, rows = transformer_of(model).architecture, stop - start
    layers, heads = len(a.layers), max(mixer.heads for mixer in a.attention.values())
    if (size := 4 * rows * ((layers + 1) * a.width + layers * heads * stop)) > available_memory() // 3:
        raise InputError(
            f"The states and attention of {rows:,} positions take {size / 1e9:.1f} GB. Give a later start."
        )
    require_cache_memory(model, stop)
    chosen = layers, rows, max((experts.used for experts in a.experts.values()), default=0)
    hidden, attention = (
        np.empty((layers + 1, rows, a.width), np.float32),
        np.zeros((layers, heads, rows, stop), np.float32),
    )
    found = Activations(start, hidden, attention, np.full(chosen, -1, np.int64), np.zeros(chosen, np.float32))
    sequence.capture(found, stop)
    return found


def embeddings(model: Model, ids: Sequence[int]) -> Floats:
    with model.engine.exclusive():
        return transformer_of(model).embeddings(ids).copy()


def logit_lens(model: Model, states: Floats, count: int) -> list[Top]:
    """Return the best tokens that the final norm and the head make of each hidden state."""
    with model.engine.exclusive():
        if not np.isfinite(logits := transformer_of(model).logit_lens(states)).all():
            raise TokenglassError(NOT_A_NUMBER)
        return [top_logprobs(distribution_of(row, model.token_ids), count) for row in logits]
