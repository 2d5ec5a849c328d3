"""gpt-oss: attention with sinks and a window in every other layer, and experts with biases, published in MXFP4."""

from dataclasses import replace
from itertools import repeat

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import Family, gguf_naming, naming
from tokenglass.models.families.gguf import EXPERT_KEYS, WINDOW_KEYS, Gguf, Restating
from tokenglass.models.families.llama import read_experts, read_llama
from tokenglass.models.families.mistral import sliding_layers, window
from tokenglass.models.layers.mlp import ClampedSwiglu

_YARN = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}
_DEFAULTS = {
    "num_key_value_heads": 8,
    "head_dim": 64,
    "num_experts": 128,
    "num_experts_per_tok": 4,
    "sliding_window": 128,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 150000.0,
    "rope_parameters": _YARN,
    "attention_bias": True,
}
_TENSORS = {
    "sinks": ("layers.{}.self_attn.sinks", "blk.{}.attn_sinks"),
    "mlp_norm": ("layers.{}.post_attention_layernorm", "blk.{}.post_attention_norm"),
    "router": ("layers.{}.mlp.router", "blk.{}.ffn_gate_inp"),
}
_EXPERT_ROLES = ("expert_gate", "expert_up", "expert_down")


def _read(config: Config) -> Architecture:
    a, swiglu = (
        read_llama(config),
        ClampedSwiglu(config.number("swiglu_alpha", 1.702), config.number("swiglu_limit", 7)),
    )
    experts = read_experts(Config({"moe_intermediate_size": config.get("intermediate_size"), **config.values}))
    sliding = sliding_layers(config, [layer % 2 == 0 for layer in a.attention])
    a = a.with_attention(window=[window(config) if slides else None for slides in sliding], extras=repeat(("sinks",)))
    a = a.with_layers(mlp=repeat(replace(experts, activation=swiglu)))
    return replace(a, biased=a.biased | {"router", *_EXPERT_ROLES})


def _restate(r: Restating) -> None:
    r.config["rope_scaling"].setdefault("truncate", False)  # the first files do not say so


GPT_OSS = Family(
    _read,
    Gguf("gpt-oss", gguf_naming(_TENSORS), EXPERT_KEYS | WINDOW_KEYS, _restate),
    _DEFAULTS,
    naming(_TENSORS, transposed=_EXPERT_ROLES, alternating=_EXPERT_ROLES),
    packed="mxfp4",
)
