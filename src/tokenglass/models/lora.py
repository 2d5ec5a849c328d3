"""A LoRA adapter, as PEFT saves it. It is never merged: y = W x + scale * B (A x)."""

import math
from collections.abc import Mapping
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.layers.delta_net import DeltaNet
from tokenglass.models.roles import Key, LowRank, is_matrix
from tokenglass.models.weight_map import Naming, Stored, check_tensor, places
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


def check_adapter(values: Mapping[str, Any]) -> None:
    Config(values).among("peft_type", ("LORA",))
    Config(values).number("lora_alpha")
    for key in UNSUPPORTED:
        Config({key: values.get(key) or None}).among(key, (None,))


def _can_change(role: str, shape: tuple[int, ...]) -> bool:
    """Whether a role is one matrix that is multiplied: not a table, a filter or a stack of experts."""
    return len(shape) == 2 and is_matrix(role, shape) and role not in ("embedding", "positions", "layer_embedding")


def load_adapter(
    values: Mapping[str, Any], tensors: Mapping[str, Tensor], naming: Naming, architecture: Architecture, threads: int
) -> dict[Key, LowRank]:
    """Load each adapted role's matrices. `naming` is the family's own, whatever file the base model came from."""
    config, a, b = Config(values), dict[Key, Stored](), dict[Key, Stored]()
    for place in places(naming, architecture):
        for stem in (f"base_model.model.{prefix}{place.name}" for prefix in naming.prefixes):
            down, up = tensors.get(f"{stem}.lora_A.weight"), tensors.get(f"{stem}.lora_B.weight")
            if down and up and _can_change(place.key[0], place.shape):
                rank = max(1, down.shape[0]) if down.shape else 1
                check_tensor(down, (rank, place.shape[1]))
                check_tensor(up, (place.outputs, rank))
                a[place.key] = Stored(down, 0, down.shape)
                b[place.key] = Stored(up, place.first, (place.shape[0], rank))
    spare = sorted(tensors.keys() - {stored.tensor.name for stored in (*a.values(), *b.values())})
    if spare or not a:
        cause = f"no place for its tensor {spare[0]}" if spare else "nothing to take from it"
        raise ModelError(f"The adapter does not fit: the model has {cause}. Use the model that it was trained on.")
    mixers = (architecture.layers[layer or 0].mixer for role, layer in a if role.startswith("delta"))
    if any(isinstance(mixer, DeltaNet) and mixer.run != mixer.heads // mixer.key_heads for mixer in mixers):
        raise ModelError(
            "The adapter does not fit: the GGUF file has reordered its heads. Use the model's safetensors."
        )
    downs, ups = (load_matrices(half, {k: s.tensor.kind for k, s in half.items()}, threads) for half in (a, b))
    shrink = math.sqrt if config.flag("use_rslora", False) else float
    return {key: LowRank(downs[key], ups[key], config.number("lora_alpha") / shrink(ups[key].depth)) for key in a}
