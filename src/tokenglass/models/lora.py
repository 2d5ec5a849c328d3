"""A LoRA adapter, as PEFT saves it. It is never merged: y = W x + scale * B (A x)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.kernels.matrix import Matrix
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.weight_map import Key, Naming, Stored, check_tensor, places
from tokenglass.models.weights import load_matrices

# Settings of PEFT that change the mathematics at inference, and must be off.
UNSUPPORTED = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "alpha_pattern",
    "layer_replication",
    "modules_to_save",
    "trainable_token_indices",
    "alora_invocation_tokens",
    "arrow_config",
)


@dataclass(frozen=True)
class LowRank:
    a: Matrix
    b: Matrix
    scale: float


def check_adapter(values: Mapping[str, Any]) -> None:
    Config(values).among("peft_type", ("LORA",))
    Config(values).number("lora_alpha")
    for key in UNSUPPORTED:
        Config({key: values.get(key) or None}).among(key, (None,))


def load_adapter(
    values: Mapping[str, Any], tensors: Mapping[str, Tensor], naming: Naming, architecture: Architecture, threads: int
) -> dict[Key, LowRank]:
    """Load each adapted role's matrices. `naming` is the family's own, whatever file the base model came from."""
    config, a, b = Config(values), dict[Key, Stored](), dict[Key, Stored]()
    for place in places(naming, architecture):
        for stem in (f"base_model.model.{prefix}{place.name}" for prefix in naming.prefixes):
            down, up = tensors.get(f"{stem}.lora_A.weight"), tensors.get(f"{stem}.lora_B.weight")
            if down and up and len(place.shape) == 2 and place.key[0] not in ("embedding", "positions"):
                rank = max(1, down.shape[0]) if down.shape else 1
                check_tensor(down, (rank, place.shape[1]))
                check_tensor(up, (place.outputs, rank))
                a[place.key] = Stored(down, 0, down.shape)
                b[place.key] = Stored(up, place.first, (place.shape[0], rank))
    spare = sorted(tensors.keys() - {stored.tensor.name for stored in (*a.values(), *b.values())})
    if spare or not a:
        cause = f"no place for its tensor {spare[0]}" if spare else "nothing to take from it"
        raise ModelError(f"The adapter does not fit: the model has {cause}. Use the model that it was trained on.")
    downs, ups = (load_matrices(half, {k: s.tensor.kind for k, s in half.items()}, threads) for half in (a, b))
    shrink = math.sqrt if config.flag("use_rslora", False) else float
    return {key: LowRank(downs[key], ups[key], config.number("lora_alpha") / shrink(ups[key].depth)) for key in a}
