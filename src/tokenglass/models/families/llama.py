"""Llama, from whose reading of a config most other families start."""

import math

from tokenglass.models.architecture import Architecture, Layer
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.families.family import QKV, Family, gguf_naming
from tokenglass.models.families.gguf import Gguf
from tokenglass.models.layers.attention import Attention
from tokenglass.models.layers.mlp import Dense, Experts
from tokenglass.models.layers.writer import Norm
from tokenglass.models.rotary import read_rotary, rotary_settings

ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "gelu_fast": "gelu"}
MOST_EXPERTS = 4096


def read_activation(config: Config) -> str:
    return ACTIVATIONS[config.among("hidden_act", ACTIVATIONS, "silu")]


def read_attention(config: Config, *, partial_rotary: bool = False) -> Attention:
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    key_heads, size = config.count("num_key_value_heads", heads), config.count("head_dim", width // heads, 4096)
    if heads % key_heads:
        raise config.wrong("num_key_value_heads", f"a divisor of num_attention_heads ({heads})")
    config.among("rope_interleaved", (False,), False)
    rotary = read_rotary(rotary_settings(config), size, partial=partial_rotary)
    return Attention(heads, key_heads, size, 1 / math.sqrt(size), rotary)


def read_experts(config: Config, used: str = "num_experts_per_tok") -> Experts:
    count = config.count("num_local_experts" if config.get("num_local_experts") else "num_experts", limit=MOST_EXPERTS)
    return Experts(
        count, config.count(used, limit=count), config.count("moe_intermediate_size"), read_activation(config)
    )


def read_llama(config: Config, *, partial_rotary: bool = False) -> Architecture:
    attention = read_attention(config, partial_rotary=partial_rotary)
    layer = Layer(attention, Dense(config.count("intermediate_size"), read_activation(config)))
    biased = [*QKV, "output"] if config.flag("attention_bias", False) else []
    biased += ["gate", "up", "down"] if config.flag("mlp_bias", False) else []
    assert attention.rotary
    context = max(config.count("max_position_embeddings", 2048), attention.rotary.stretched)
    return Architecture(
        vocabulary=config.count("vocab_size"),
        context=min(context, attention.rotary.reach or context),
        width=config.count("hidden_size"),
        layers=(layer,) * config.count("num_hidden_layers", limit=LAYER_LIMIT),
        norm=Norm(config.number("rms_norm_eps", 1e-6)),
        default_head="embedding" if config.flag("tie_word_embeddings", False) else None,
        biased=frozenset(biased),
    )


LLAMA = Family(read_llama, Gguf("llama", gguf_naming(paired=True)))
