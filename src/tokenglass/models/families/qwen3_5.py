"""Qwen3.5 and 3.6: gated DeltaNet in most layers and gated attention in the others, with or without experts."""

from dataclasses import replace

import numpy as np

from tokenglass.kernels.elementary import exp
from tokenglass.kernels.program import Floats
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families import family
from tokenglass.models.families.family import EACH_EXPERT, NOT_TEXT, WRAPPED, Family, Tensors, gguf_naming, naming
from tokenglass.models.families.gguf import EXPERT_KEYS, FULL, Gguf, Restating
from tokenglass.models.families.lfm2 import MOST_TAPS
from tokenglass.models.families.llama import read_experts, read_llama
from tokenglass.models.layers.delta_net import DeltaNet
from tokenglass.models.layers.mlp import Dense, SharedExpert
from tokenglass.models.weight_map import Naming

LINEAR = "linear_attention"
_DEFAULTS = {"head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25}
_MOE_DEFAULTS = {"num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512}
_TENSORS = {
    "delta_input": ("layers.{}.linear_attn.in_proj_qkv", "blk.{}.attn_qkv"),
    "delta_gate": ("layers.{}.linear_attn.in_proj_z", "blk.{}.attn_gate"),
    "delta_strength": ("layers.{}.linear_attn.in_proj_b", "blk.{}.ssm_beta"),
    "delta_step": ("layers.{}.linear_attn.in_proj_a", "blk.{}.ssm_alpha"),
    "delta_filter": ("layers.{}.linear_attn.conv1d", "blk.{}.ssm_conv1d"),
    "delta_step_bias": ("layers.{}.linear_attn.dt_bias", "blk.{}.ssm_dt.bias"),
    "delta_rate": ("layers.{}.linear_attn.A_log", "blk.{}.ssm_a"),
    "delta_norm": ("layers.{}.linear_attn.norm", "blk.{}.ssm_norm"),
    "delta_output": ("layers.{}.linear_attn.out_proj", "blk.{}.ssm_out"),
    "mlp_norm": ("layers.{}.post_attention_layernorm", "blk.{}.post_attention_norm"),
}
_MOE_TENSORS = _TENSORS | {
    **{r: (f"layers.{{}}.mlp.shared_expert.{r}_proj", f"blk.{{}}.ffn_{r}_shexp") for r in ("gate", "up", "down")},
    "shared_weight": ("layers.{}.mlp.shared_expert_gate", "blk.{}.ffn_gate_inp_shexp"),
}
_FUSED = (
    dict.fromkeys(("delta_input", "delta_gate"), "blk.{}.attn_qkv_gate"),
    dict.fromkeys(("delta_strength", "delta_step"), "blk.{}.ssm_beta_alpha"),
)
_KEYS = {
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
    "full_attention_interval": "full_attention_interval",
}
_MOE_KEYS = _KEYS | EXPERT_KEYS | {"expert_shared_feed_forward_length": "shared_expert_intermediate_size"}


def _delta_net(config: Config) -> DeltaNet:
    heads, key_heads = config.count("linear_num_value_heads", 32), config.count("linear_num_key_heads", 16)
    if heads % key_heads:
        raise config.wrong("linear_num_key_heads", f"a divisor of linear_num_value_heads ({heads})")
    size, key_size = config.count("linear_value_head_dim", 128, 4096), config.count("linear_key_head_dim", 128, 4096)
    run = 1 if config.flag("value_heads_alternate", False) else heads // key_heads
    return DeltaNet(heads, key_heads, size, key_size, config.count("linear_conv_kernel_dim", 4, MOST_TAPS, low=2), run)


def _read(config: Config) -> Architecture:
    """Its rotary positions have sections for time, height and width. In a text all three are the position."""
    config.among("hidden_act", ("silu", "swish"), "silu")
    config.among("attn_output_gate", (True,), True)
    a, interval = read_llama(config, partial_rotary=True), config.count("full_attention_interval", 4)
    kinds = config.per_layer(
        "layer_types", (LINEAR, FULL), [LINEAR if (n + 1) % interval else FULL for n in a.attention]
    )
    mixers = {LINEAR: _delta_net(config), FULL: replace(a.attention[0], normed=("query", "key"), gate="feature")}
    return a.with_layers(mixer=map(mixers.get, kinds))


def _read_moe(config: Config) -> Architecture:
    shared = Dense(config.count("shared_expert_intermediate_size", 512), "silu")
    a = _read(Config({**config.values, "intermediate_size": shared.inner_width}))
    return a.with_layers(mlp=[SharedExpert(read_experts(config), shared)] * len(a.layers))


def _restate(r: Restating) -> None:
    config, stated = r.config, Config(r.config)
    config["num_hidden_layers"] = stated.count("num_hidden_layers") - r.count("nextn_predict_layers", 0, low=0)
    config["linear_value_head_dim"] = r.count("ssm.inner_size") // stated.count("linear_num_value_heads")
    config["value_heads_alternate"] = True  # the converter deals them out to the key heads in turn
    if (recurrent := r.left.pop("attention.recurrent_layers", None)) is not None:
        config["layer_types"] = [LINEAR if it else FULL for it in r.each_layer("attention.recurrent_layers", recurrent)]
    r.left.pop("rope.dimension_sections", None)


def _rate(logarithms: Floats) -> Floats:
    return -exp(logarithms).astype(np.float32)


def _naming(tensors: Tensors) -> Naming:
    mends = family.stored_less_one() | {"delta_rate": _rate}
    return naming(tensors, prefixes=WRAPPED, alternatives=(EACH_EXPERT,), mends=mends, not_text=NOT_TEXT)


QWEN3_5 = Family(
    _read,
    Gguf("qwen35", gguf_naming(_TENSORS, *_FUSED), _KEYS, _restate),
    _DEFAULTS | {"num_key_value_heads": 4},
    _naming(_TENSORS),
)
QWEN3_5_MOE = Family(
    _read_moe,
    Gguf("qwen35moe", gguf_naming(_MOE_TENSORS, *_FUSED), _MOE_KEYS, _restate),
    _DEFAULTS | _MOE_DEFAULTS,
    _naming(_MOE_TENSORS),
)
