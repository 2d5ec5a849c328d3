"""A GGUF file's metadata, restated as the `config.json` of the same model."""

from collections.abc import Mapping
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.kernels.blocks import FLOAT_BYTES

ARCHITECTURES = ("llama", "qwen2", "qwen3", "smollm3", "granite", "phi3", "gemma3", "gpt2")

_SHARED = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
}
_KEYS = {
    "granite": _SHARED
    | {
        "attention.scale": "attention_multiplier",
        "embedding_scale": "embedding_multiplier",
        "residual_scale": "residual_multiplier",
        "logit_scale": "logits_scaling",
    },
    "smollm3": _SHARED | {"attention.rope_pattern": "no_rope_layers"},
    "phi3": _SHARED | {"attention.sliding_window": "sliding_window"},
    "gemma3": _SHARED
    | {
        "attention.sliding_window": "sliding_window",
        "attention.sliding_window_pattern": "sliding_window_pattern",
        "rope.freq_base_swa": "rope_local_base_freq",
    },
    "gpt2": {
        "context_length": "n_positions",
        "embedding_length": "n_embd",
        "feed_forward_length": "n_inner",
        "block_count": "n_layer",
        "attention.head_count": "n_head",
        "attention.layer_norm_epsilon": "layer_norm_epsilon",
    },
}


def _factors(tensors: Mapping[str, Tensor], name: str) -> list[float] | None:
    tensor = tensors.get(f"{name}.weight")
    if tensor and (tensor.kind not in FLOAT_BYTES or tensor.size > 1 << 16):
        raise ModelError(f"{tensor.name} in {tensor.path} is not a short row of floats. Download the file again.")
    return tensor.floats().ravel().tolist() if tensor else None


def _rotary(own: dict[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    kind, factor = own.pop("rope.scaling.type", "none"), own.pop("rope.scaling.factor", None)
    if long := _factors(tensors, "rope_factors_long"):
        short, magnitude = _factors(tensors, "rope_factors_short"), own.pop("rope.scaling.attn_factor", None)
        return {"rope_type": "longrope", "long_factor": long, "short_factor": short, "attention_factor": magnitude}
    if kind != "none":
        return {"rope_type": kind, "factor": factor}
    divisors = _factors(tensors, "rope_freqs")
    return {"rope_type": "divided", "divisors": divisors} if divisors else {}


def config_of(metadata: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Build the config. An unknown key of the architecture that is on may change the mathematics, and is refused."""
    kind = metadata.get("general.architecture")
    if kind not in ARCHITECTURES:
        raise ModelError(
            f"The GGUF architecture {kind!r:.80} is not supported. Use one of: {', '.join(ARCHITECTURES)}."
        )
    if "token_embd.weight" not in tensors:
        raise ModelError("The tensor token_embd.weight is missing. Use a GGUF file that holds a whole model.")
    own = {key.removeprefix(f"{kind}."): value for key, value in metadata.items() if key.startswith(f"{kind}.")}
    config = {ours: own.pop(theirs) for theirs, ours in _KEYS.get(str(kind), _SHARED).items() if theirs in own}
    width, heads = config.get("hidden_size"), config.get("num_attention_heads")
    implied = width // heads if type(width) is int and type(heads) is int and heads else None
    head_size = config.setdefault("head_dim", implied)
    config |= {
        "model_type": kind,
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": True,  # a head that is stored is used
        "num_key_value_heads": config.get("num_key_value_heads"),
        "sliding_window": config.get("sliding_window") or None,
        "attention_bias": "blk.0.attn_output.bias" in tensors,
        "mlp_bias": "blk.0.ffn_down.bias" in tensors,
        "rope_scaling": _rotary(own, tensors),
    }
    if type(rotated := own.pop("rope.dimension_count", head_size)) is int and type(head_size) is int and head_size:
        config["rotary_dim"] = rotated
    if kind == "gemma3":  # the file does not state the attention scale; of the Gemmas, the 62-layer one differs
        config["query_pre_attn_scalar"] = implied if config.get("num_hidden_layers") == 62 else head_size
        if isinstance(pattern := config.get("sliding_window_pattern"), list):
            config["layer_types"] = ["sliding_attention" if slides else "full_attention" for slides in pattern]
            del config["sliding_window_pattern"]
    expected = {"attention.value_length": head_size, "attention.causal": True, "rope.scaling.finetuned": True}
    # Granite uses "finetuned" to switch its rotary positions on; to the others it means nothing.
    harmless = ("vocab_size", "pooling_type", *(["rope.scaling.finetuned"] if kind != "granite" else []))
    for key, value in own.items():
        if key not in harmless and value != expected.get(key, 0):
            raise ModelError(f"The GGUF file sets {kind}.{key} to {value!r:.80}, which is not supported. Use another.")
    return config
