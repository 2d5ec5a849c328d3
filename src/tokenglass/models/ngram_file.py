"""A count model's folder: config.json, a tokenizer, and its levels as integer tensors in a safetensors file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.finding import AnyCheckpoint
from tokenglass.checkpoints.folder import Checkpoint
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.models.ngram import FORMAT, MODEL_TYPE, Level, NgramConfig

TYPES = {"keys": ("I64", "<i8"), "counts": ("U32", "<u4")}


def is_ngram(checkpoint: AnyCheckpoint) -> bool:
    return isinstance(checkpoint, Checkpoint) and checkpoint.config.get("model_type") == MODEL_TYPE


def write_levels(path: Path, levels: Sequence[Level]) -> None:
    from safetensors.numpy import save_file

    arrays = {
        f"{n}-grams.{part}": np.ascontiguousarray(getattr(level, part), layout)
        for part, (_, layout) in TYPES.items()
        for n, level in enumerate(levels, 1)
    }
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(arrays, path)
    except Exception as error:  # the library's own kind, for a full disk too
        cause = re.search(r"I/O error: (.*) \(os error (\d+)\)", str(error))
        raise (OSError(int(cause[2]), cause[1]) if cause else error) from None
    path.chmod(mode)  # the library's file is private to its owner


def _damaged(name: str, cause: str) -> ModelError:
    return ModelError(f"{name} is not a sound count model: {cause}. Train it again, or get a fresh copy.")


def _array(tensors: Mapping[str, Tensor], n: int, part: str, name: str) -> NDArray[Any]:
    tensor, (kind, layout) = tensors.get(f"{n}-grams.{part}"), TYPES[part]
    if (
        not tensor
        or tensor.kind != kind
        or [size * np.dtype(layout).itemsize for size in tensor.shape] != [tensor.size]
    ):
        raise _damaged(name, f"the {part} of its {n}-grams are missing or of the wrong type")
    return tensor.read(0, tensor.size).view(layout)


def _config(checkpoint: AnyCheckpoint) -> NgramConfig:
    name = checkpoint.name
    if checkpoint.config.get("format") != FORMAT:
        raise ModelError(
            f"{name} is not a count model of format {FORMAT}, which this release reads. Upgrade tokenglass."
        )
    try:
        config = msgspec.convert(checkpoint.config, NgramConfig)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _damaged(name, f"in config.json, {error}") from None
    sound = [all(0 <= d <= most for most, d in enumerate(three, 1)) for three in config.discounts]
    if sound != ([True] * config.order if config.smoothing == "kneser-ney" else []):
        raise _damaged(name, "its discounts do not fit its order and smoothing")
    if config.vocab_size < 2 or (config.bos_token_id or 0) not in range(config.vocab_size):
        raise _damaged(name, "its vocab_size is too small")
    return config


def read_ngram(checkpoint: AnyCheckpoint) -> tuple[NgramConfig, list[Level]]:
    config, levels, contexts = _config(checkpoint), [], 1
    for n in range(1, config.order + 1):
        keys, counts = (_array(checkpoint.tensors, n, part, checkpoint.name) for part in TYPES)
        inside = not len(keys) or (keys[0] >= 0 and int(keys[-1]) < contexts * config.vocab_size)
        whole = len(keys) == len(counts) and (n > 1 or len(keys) == config.vocab_size)
        if not (inside and whole and (keys[1:] > keys[:-1]).all()):
            raise _damaged(checkpoint.name, f"its {n}-grams are out of order or out of range")
        levels.append(Level(keys, counts))
        contexts = len(keys)
    return config, levels
