"""Reading mapped tensors into packed weights in memory, a slab at a time."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.errors import AlreadyQuantisedError, InputError, ModelError
from tokenglass.checkpoints.hashes import hash_of
from tokenglass.checkpoints.tensors import widen
from tokenglass.kernels.blocks import BLOCKS, GROUP, PAIRS, row_bytes
from tokenglass.kernels.library import cache_key, ieee_arithmetic
from tokenglass.kernels.machine import available_memory
from tokenglass.kernels.matrix import FILL_MULTIPLE, Matrix, packed_bytes
from tokenglass.kernels.memory import Arena, allocate, round_up
from tokenglass.kernels.quantising import quantise
from tokenglass.models import weight_cache
from tokenglass.models.roles import NEVER_QUANTISED, Key, Weights, is_matrix
from tokenglass.models.weight_map import Stored, WeightMap

SLAB = 1 << 19  # bytes read and packed at a time: they stay in the CPU's cache in between
SKIP_MEMORY_CHECK = "TOKENGLASS_SKIP_MEMORY_CHECK"
QUANTISATIONS = {"q8": "Q8_0", "q4": "Q4_0"}


def require_memory(size: int) -> None:
    if os.environ.get(SKIP_MEMORY_CHECK) != "1" and size > (available := available_memory()):
        raise ModelError(
            f"The model needs {size / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB is available. "
            "Use a smaller or quantised model, or free some memory. To load it anyway, add --skip-memory-check "
            f"(in Python, skip_memory_check=True), or set {SKIP_MEMORY_CHECK}=1 for any command."
        )


def kinds_in_memory(found: WeightMap, quantize: str | None) -> dict[Key, str]:
    """Choose each matrix's type. The embedding and head suffer most from 4 bits, so keep 8. Rows are whole blocks."""
    matrices = {key: stored for key, stored in found.weights.items() if is_matrix(key[0], stored.shape)}
    kinds = {key: stored.tensor.kind for key, stored in matrices.items()}
    if quantize is None:
        return kinds
    if BLOCKS.keys() & set(kinds.values()):
        raise AlreadyQuantisedError("This model is already quantised. Leave quantize out.")
    changed = [key for key in kinds if key[0] not in NEVER_QUANTISED]
    if odd := [matrices[key] for key in changed if matrices[key].shape[-1] % GROUP]:
        raise InputError(
            f"{odd[0].tensor.name} has rows of {odd[0].shape[-1]}, and quantising needs a multiple of {GROUP}. "
            "Leave quantize out."
        )
    return kinds | {key: "Q8_0" if key[1] is None else QUANTISATIONS[quantize] for key in changed}


def paired(found: WeightMap, kinds: Mapping[Key, str]) -> dict[Key, str]:
    """Hold the bfloat16 matrices so that they take bfloat16 activations."""
    if not (changed := [key for key, kind in kinds.items() if kind == "bfloat16"]):
        raise InputError("bfloat16 activations need bfloat16 weights, and this model has none. Leave activations out.")
    if odd := [found.weights[key] for key in changed if found.weights[key].shape[-1] % 2]:
        raise InputError(
            f"{odd[0].tensor.name} has rows of {odd[0].shape[-1]}, and bfloat16 activations need an even number. "
            "Leave activations out."
        )
    return {**kinds, **dict.fromkeys(changed, PAIRS)}


def bytes_in_memory(found: WeightMap, kinds: Mapping[Key, str]) -> int:
    shapes = {key: found.weights[key].shape for key in kinds}
    return sum(math.prod(outputs) * row_bytes(kinds[key], depth) for key, (*outputs, depth) in shapes.items())


def _unpaired(rows: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Reorder each head's rows from rotary pairs to halves: 0 1 2 3 become 0 2 1 3."""
    if not head_size:
        return rows
    return rows.reshape(-1, head_size // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _slabs(stored: Stored) -> Iterator[tuple[int, int]]:
    outputs, rows = stored.shape[0], SLAB // stored.tensor.row_bytes + 1
    step = outputs if stored.transposed else round_up(rows, FILL_MULTIPLE * max(1, stored.paired_in))
    return ((first, min(step, outputs - first)) for first in range(0, outputs, step))


def _fill(matrix: Matrix, expert: int, stored: Stored, first: int, count: int) -> None:
    own = stored.outputs(first, count)
    if stored.transposed:
        rows = stored.tensor.rows(stored.start, matrix.depth).T[own]
    else:
        rows = stored.tensor.rows(stored.start + own.start, own.stop - own.start)[:: own.step]
        rows = _unpaired(rows, stored.paired_in)
    if matrix.kind not in (stored.tensor.kind, PAIRS):
        rows = quantise(widen(rows, stored.tensor.kind), matrix.kind)
    matrix.fill(first, rows, expert)


def _fill_all(matrices: Mapping[Key, Matrix], each: Mapping[Key, Sequence[Stored]], threads: int) -> None:
    jobs = [(matrices[key], n, one, *slab) for key in each for n, one in enumerate(each[key]) for slab in _slabs(one)]

    def fill_share(share: int) -> None:
        with ieee_arithmetic():
            for job in jobs[share * len(jobs) // threads : (share + 1) * len(jobs) // threads]:
                _fill(*job)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill_share, range(threads)))


def _packed_name(content: str, each: Mapping[Key, Sequence[Stored]], kinds: Mapping[Key, str]) -> str:
    """Hash the weights' content, the kernels, this code, and where each matrix comes from."""
    places = [
        (kinds[key], one.tensor.name, one.shape, one.start, one.first, one.step, one.transposed, one.paired_in)
        for key in each
        for one in each[key]
    ]
    return hash_of([content, cache_key(), Path(__file__).read_text(encoding="utf-8"), places])[:32]


def load_matrices(
    stored: Mapping[Key, Stored], kinds: Mapping[Key, str], threads: int, content: str | None = None
) -> dict[Key, Matrix]:
    """Pack the matrices. With `content`, the hash of their tensors, they may come from the weight cache or join it."""
    in_order = sorted(kinds, key=lambda key: key[1] or 0)  # as a pass will read them
    each = {key: stored[key].experts or (stored[key],) for key in in_order}
    shapes = {key: (kinds[key], one[0].shape[0], one[0].shape[1]) for key, one in each.items()}
    size = sum(packed_bytes(*shapes[key], len(each[key])) for key in each)
    name = _packed_name(content, each, kinds) if content and weight_cache.takes(size) else None
    kept = weight_cache.find(name, size, threads) if name else None
    arena = Arena(first=(block := allocate(size, huge=True) if kept is None else kept))
    matrices = {key: Matrix(*shapes[key], arena, len(each[key])) for key in each}
    if kept is None:
        _fill_all(matrices, each, threads)
        if name and all(one.tensor.untouched() for key in each for one in each[key]):
            weight_cache.keep(name, block, threads)
    return matrices


def _floats(stored: Stored) -> NDArray[np.float32]:
    if stored.transposed:  # a row of biases for each expert
        return stored.tensor.floats().reshape(stored.shape[0], -1)[:, stored.outputs(0, stored.shape[1])].copy()
    whole = stored.tensor.floats().reshape(-1, *stored.shape[1:])
    values = _unpaired(whole[stored.outputs(0, stored.shape[0])], stored.paired_in)
    return stored.mend(values) if stored.mend else values


def load_weights(found: WeightMap, kinds: Mapping[Key, str], threads: int, content: str) -> Weights:
    matrices = load_matrices(found.weights, kinds, threads, content)
    matrices.setdefault(("head", None), matrices["embedding", None])
    with ieee_arithmetic():
        floats = {key: _floats(stored) for key, stored in found.weights.items() if key not in kinds}
        return Weights(matrices, floats, {key: _floats(stored) for key, stored in found.biases.items()})
