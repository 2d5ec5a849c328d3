"""Llama, and the `Family` record in which every other family states how it differs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.rotary import read_rotary, rotary_settings
from tokenglass.models.weight_map import Naming

ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "gelu_fast": "gelu"}
QKV = ("query", "key", "value")
_TENSORS = {  # each role's name in transformers, and in GGUF
    "embedding": ("embed_tokens", "token_embd"),
    "attention_norm": ("layers.{}.input_layernorm", "blk.{}.attn_norm"),
    "query": ("layers.{}.self_attn.q_proj", "blk.{}.attn_q"),
    "key": ("layers.{}.self_attn.k_proj", "blk.{}.attn_k"),
    "value": ("layers.{}.self_attn.v_proj", "blk.{}.attn_v"),
    "query_norm": ("layers.{}.self_attn.q_norm", "blk.{}.attn_q_norm"),
    "key_norm": ("layers.{}.self_attn.k_norm", "blk.{}.attn_k_norm"),
    "output": ("layers.{}.self_attn.o_proj", "blk.{}.attn_output"),
    "mlp_norm": ("layers.{}.post_attention_layernorm", "blk.{}.ffn_norm"),
    "gate": ("layers.{}.mlp.gate_proj", "blk.{}.ffn_gate"),
    "up": ("layers.{}.mlp.up_proj", "blk.{}.ffn_up"),
    "down": ("layers.{}.mlp.down_proj", "blk.{}.ffn_down"),
    "final_norm": ("norm", "output_norm"),
    "head": ("lm_head", "output"),
}
NAMES, _GGUF_NAMES = ({role: names[n] for role, names in _TENSORS.items()} for n in (0, 1))


def gguf_naming(changed: dict[str, str], *, paired: bool = False) -> Naming:
    """GGUF's names, with some changed. The converter has already transposed matrices and added norm offsets."""
    in_config = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
    return Naming(_GGUF_NAMES | changed, prefixes=("",), paired=paired, not_weights=in_config)


def read_llama(config: Config, *, partial_rotary: bool = False) -> Architecture:
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    key_heads, head_size = config.count("num_key_value_heads", heads), config.count("head_dim", width // heads, 4096)
    if heads % key_heads:
        raise config.wrong("num_key_value_heads", f"a divisor of num_attention_heads ({heads})")
    config.among("rope_interleaved", (False,), False)
    biased = [*QKV, "output"] if config.flag("attention_bias", False) else []
    biased += ["gate", "up", "down"] if config.flag("mlp_bias", False) else []
    layers = config.count("num_hidden_layers", limit=LAYER_LIMIT)
    context = config.count("max_position_embeddings", 2048)
    rotary = read_rotary(rotary_settings(config), head_size, partial=partial_rotary)
    return Architecture(
        vocabulary=config.count("vocab_size"),
        context=min(context, rotary.reach or context),
        width=width,
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        inner_width=config.count("intermediate_size"),
        epsilon=config.number("rms_norm_eps", 1e-6),
        attention_scale=1 / math.sqrt(head_size),
        rotaries=(rotary,) * layers,
        windows=(None,) * layers,
        activation=ACTIVATIONS[config.among("hidden_act", ACTIVATIONS, "silu")],
        tied=config.flag("tie_word_embeddings", False),
        biased=frozenset(biased),
    )


_NAMING, _GGUF = Naming(NAMES), gguf_naming({}, paired=True)


@dataclass(frozen=True)
class Family:
    read: Callable[[Config], Architecture] = read_llama
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for absent keys, as in transformers
    fixed: Mapping[str, Any] = field(default_factory=dict)  # fields of Architecture that no config changes
    naming: Naming = _NAMING
    gguf: Naming = _GGUF
    section: str | None = None  # the key under which the text model's config is nested
