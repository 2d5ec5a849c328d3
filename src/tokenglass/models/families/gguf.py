"""A GGUF file's keys, restated as the `config.json` of the same model. This is what all families share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.kernels.blocks import FLOAT_BYTES
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.weight_map import Naming

SLIDING, FULL = "sliding_attention", "full_attention"
NEVER_TURNS = 1e29  # a divisor of a rotary frequency from which on it stands for no rotation
KEYS = {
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
_WITHOUT_EFFECT = ("model_type", "vocab_size", "pooling_type", "rope.scaling.finetuned")
WINDOW_KEYS = {"attention.sliding_window": "sliding_window"}
_YARN_KEYS = {name: name for name in ("beta_fast", "beta_slow", "truncate")}
_YARN_KEYS |= {"attn_factor": "attention_factor", "log_multiplier": "mscale_all_dim"}
EXPERT_KEYS = {
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}


@dataclass(frozen=True)
class Restating:
    """A config in the making."""

    config: dict[str, Any]
    left: dict[str, Any]  # the file's keys that have not been taken yet, without the architecture's prefix
    tensors: Mapping[str, Tensor]

    def count(self, key: str, default: int | None = None, *, low: int = 1) -> int:
        """Take a key that is a whole number."""
        return Config({key: self.left.pop(key)} if key in self.left else {}).count(key, default, low=low)

    def each_layer(self, key: str, value: Any) -> list[Any]:
        """Return a value for each layer, from a key that holds one for all, or such a list."""
        layers = Config(self.config).count("num_hidden_layers", limit=LAYER_LIMIT)
        if isinstance(value, list) and len(value) < layers:
            raise Config({key: value}).wrong(key, f"a list with an entry for each of the {layers} layers")
        return value[:layers] if isinstance(value, list) else [value] * layers

    def take_sliding(self) -> list[bool]:
        """Take the key that says of each layer whether it has a sliding window."""
        key = "attention.sliding_window_pattern"
        if not isinstance(pattern := self.left.pop(key, None), list):
            raise Config({}).wrong(key, "a list with an entry for each layer")
        return [bool(slides) for slides in self.each_layer(key, pattern)]


@dataclass(frozen=True)
class Gguf:
    """How a family is written in GGUF."""

    architecture: str
    naming: Naming
    keys: Mapping[str, str] = field(default_factory=dict)  # beside KEYS: the file's, to those of the config
    restate: Callable[[Restating], None] = lambda _: None  # does what a table of keys cannot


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
    if kind == "yarn":
        yarn = {ours: own.pop(f"rope.scaling.yarn_{theirs}", None) for theirs, ours in _YARN_KEYS.items()}
        return {"rope_type": kind, "factor": factor, "mscale": 1.0, **{k: v for k, v in yarn.items() if v is not None}}
    if kind != "none":
        return {"rope_type": kind, "factor": factor}
    divisors = _factors(tensors, "rope_freqs") or []
    if (rest := divisors[divisors.count(1) :]) and min(rest) > NEVER_TURNS:
        return {"rope_type": "proportional", "turning_pairs": divisors.count(1)}
    return {"rope_type": "divided", "divisors": divisors} if divisors else {}


def rotary_by_kind(r: Restating) -> None:
    """Give the sliding layers their own rotary base, and leave any scaling to the full ones."""
    full = {"rope_theta": r.config.get("rope_theta"), **r.config.pop("rope_scaling")}
    r.config["rope_parameters"] = {FULL: full, SLIDING: {"rope_theta": r.left.pop("rope.freq_base_swa", 1e4)}}


def restated(gguf: Gguf, keys: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Build the config. An unknown key of the architecture that is on may change the mathematics, and is refused."""
    if "token_embd.weight" not in tensors:
        raise ModelError("The tensor token_embd.weight is missing. Use a GGUF file that holds a whole model.")
    own = dict(keys)
    config = {ours: own.pop(theirs) for theirs, ours in (KEYS | dict(gguf.keys)).items() if theirs in own}
    width, heads = config.get("hidden_size"), config.get("num_attention_heads")
    implied = width // heads if type(width) is int and type(heads) is int and heads else None
    head_size = config.setdefault("head_dim", implied)
    config |= {
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": True,  # a head that is stored is used
        "num_key_value_heads": config.get("num_key_value_heads"),
        "sliding_window": config.get("sliding_window") or None,
        "attention_bias": any(name.endswith(".attn_output.bias") for name in tensors),
        "mlp_bias": "blk.0.ffn_down.bias" in tensors,
        "rope_scaling": _rotary(own, tensors),
        "rope_parameters": None,  # and not the family's default
    }
    if type(rotated := own.pop("rope.dimension_count", head_size)) is int and type(head_size) is int and head_size:
        config["rotary_dim"] = rotated
    gguf.restate(Restating(config, own, tensors))
    expected = {"attention.value_length": head_size, "attention.causal": True}
    for key, value in own.items():
        if key not in _WITHOUT_EFFECT and value != expected.get(key, 0):
            raise unsupported(gguf.architecture, key, value)
    return config


def unsupported(architecture: str, key: str, value: Any) -> ModelError:
    return ModelError(f"The GGUF file sets {architecture}.{key} to {value!r:.80}, which is not supported. Use another.")
