"""From a checkpoint's tensors to packed weights. Every role is filled and every tensor used, or the load fails."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenglass.checkpoints.hashes import hash_of_tensor
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.errors import ModelError
from tokenglass.kernels.layout import WEIGHT_BYTES
from tokenglass.kernels.machine import available_memory
from tokenglass.kernels.matrix import FILL_MULTIPLE, Matrix
from tokenglass.kernels.memory import Arena, round_up
from tokenglass.models.architecture import Architecture
from tokenglass.models.families import Family

SLAB = 1 << 20  # bytes read and packed at a time: they stay in the CPU's cache in between
Key = tuple[str, int | None]  # a role and its layer


@dataclass(frozen=True)
class Stored:
    """The outputs of one role inside a tensor."""

    tensor: Tensor
    first: int
    shape: tuple[int, ...]
    transposed: bool


@dataclass(frozen=True)
class Plan:
    weights: dict[Key, Stored]
    biases: dict[Key, Stored]

    @property
    def tensors(self) -> set[Tensor]:
        return {stored.tensor for stored in (*self.weights.values(), *self.biases.values())}


@dataclass(frozen=True)
class Weights:
    matrices: dict[Key, Matrix]
    norms: dict[Key, NDArray[np.float32]]
    biases: dict[Key, NDArray[np.float32]]


def parameter_count(family: Family, architecture: Architecture) -> int:
    shapes = {role: shape for role, shape in architecture.shapes().items() if role != "head" or not architecture.tied}
    return sum(math.prod(s) * (architecture.layers if "{}" in family.names[role] else 1) for role, s in shapes.items())


def require_memory(size: int) -> None:
    if size > (available := available_memory()):
        raise ModelError(
            f"The model needs {size / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB is available. "
            "Use a smaller model, or free some memory."
        )


def _check(tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.kind not in WEIGHT_BYTES:
        raise ModelError(f"{tensor.name} is stored as {tensor.kind}. Use a model in {', '.join(WEIGHT_BYTES)}.")
    if tensor.shape != shape:
        raise ModelError(
            f"{tensor.name} has shape {list(tensor.shape)}, but the config implies {list(shape)}. "
            "Use the config that belongs to these weights."
        )


def plan(family: Family, architecture: Architecture, tensors: Mapping[str, Tensor]) -> Plan:
    """Match roles to tensors, reading no weights."""
    shapes, found = architecture.shapes(), Plan({}, {})
    for role, shape in shapes.items():
        pattern = family.names[role]
        stack = [other for other in shapes if family.names[other] == pattern]
        first, outputs = (sum(shapes[other][0] for other in roles) for roles in (stack[: stack.index(role)], stack))
        for layer in range(architecture.layers) if "{}" in pattern else [None]:
            parts = [("weight", found.weights, shape), ("bias", found.biases, shape[:1])]
            for suffix, place, own in parts[: 1 + (role in architecture.biased)]:
                name = f"{pattern.format(layer)}.{suffix}"
                tensor = tensors.get(family.prefix + name) or tensors.get(name)
                if tensor is None and role == "head" and architecture.tied:
                    continue
                if tensor is None:
                    name = name if role == "head" else family.prefix + name
                    raise ModelError(f"The tensor {name} is missing. Use complete weights, with their own config.")
                transposed = family.transposed and layer is not None and len(own) == 2
                _check(tensor, (outputs, *own[1:])[:: -1 if transposed else 1])
                place[role, layer] = Stored(tensor, first, own, transposed)
    used = {tensor.name for tensor in found.tensors}
    if spare := sorted(name for name in tensors if name not in used and not name.endswith(family.not_weights)):
        raise ModelError(
            f"The config leaves no place for {len(spare)} of the tensors, such as {spare[0]}. "
            "Use the config that belongs to these weights."
        )
    head, embedding = found.weights.get(("head", None)), found.weights["embedding", None]
    if head and architecture.tied and hash_of_tensor(head.tensor) == hash_of_tensor(embedding.tensor):
        del found.weights["head", None]  # a tied head that was saved anyway; one that differs is used as stored
    return found


def _slabs(stored: Stored) -> Iterator[tuple[int, int]]:
    outputs = stored.shape[0]
    step = (
        outputs
        if stored.transposed
        else round_up(SLAB * stored.tensor.shape[0] // stored.tensor.size + 1, FILL_MULTIPLE)
    )
    return ((first, min(step, outputs - first)) for first in range(0, outputs, step))


def _fill(matrix: Matrix, stored: Stored, first: int, count: int) -> None:
    if stored.transposed:
        matrix.fill(first, stored.tensor.rows(0, matrix.depth).T[stored.first + first :][:count])
    else:
        matrix.fill(first, stored.tensor.rows(stored.first + first, count))


def _vector(stored: Stored) -> NDArray[np.float32]:
    return stored.tensor.floats()[stored.first :][: stored.shape[0]]


def load_weights(found: Plan, threads: int) -> Weights:
    require_memory(sum(tensor.size for tensor in found.tensors))
    arena = Arena()
    in_order = sorted(found.weights.items(), key=lambda item: item[0][1] or 0)  # as a pass will read them
    matrices = {key: Matrix(s.tensor.kind, s.shape[0], s.shape[1], arena) for key, s in in_order if len(s.shape) == 2}
    jobs = [
        (matrix, found.weights[key], *slab) for key, matrix in matrices.items() for slab in _slabs(found.weights[key])
    ]

    def fill_share(share: int) -> None:
        for job in jobs[share * len(jobs) // threads : (share + 1) * len(jobs) // threads]:
            _fill(*job)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill_share, range(threads)))
    matrices.setdefault(("head", None), matrices["embedding", None])
    norms = {key: _vector(stored) for key, stored in found.weights.items() if len(stored.shape) == 1}
    return Weights(matrices, norms, {key: _vector(stored) for key, stored in found.biases.items()})
