"""The model families: how each one's config reads, and what it calls its tensors."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tokenglass.errors import ModelError
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.rotary import read_rotary

ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "gelu_fast": "gelu"}


@dataclass(frozen=True)
class Family:
    read: Callable[[Config], Architecture]
    names: Mapping[str, str]  # role to tensor, with {} for the layer; roles that share a tensor are stacked in it
    prefix: str  # may stand before each name
    transposed: bool = False  # the layers' matrices are stored [inputs, outputs]
    not_weights: tuple[str, ...] = ("rotary_emb.inv_freq",)  # endings of tensors that follow from the config


def _llama(config: Config) -> Architecture:
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    key_heads, head_size = config.count("num_key_value_heads", heads), config.count("head_dim", width // heads, 4096)
    if heads % key_heads:
        raise config.wrong("num_key_value_heads", f"a divisor of num_attention_heads ({heads})")
    config.among("rope_interleaved", (False,), False)
    biased = ["query", "key", "value", "output"] * config.flag("attention_bias", False)
    biased += ["gate", "up", "down"] * config.flag("mlp_bias", False)
    return Architecture(
        vocabulary=config.count("vocab_size"),
        context=config.count("max_position_embeddings", 2048),
        layers=config.count("num_hidden_layers", limit=LAYER_LIMIT),
        width=width,
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        inner_width=config.count("intermediate_size"),
        epsilon=config.number("rms_norm_eps", 1e-6),
        attention_scale=1 / math.sqrt(head_size),
        rotary=read_rotary(config, head_size),
        activation=ACTIVATIONS[config.among("hidden_act", ACTIVATIONS, "silu")],
        tied=config.flag("tie_word_embeddings", False),
        biased=frozenset(biased),
    )


def _gpt2(config: Config) -> Architecture:
    width, heads = config.count("n_embd", 768), config.count("n_head", 12)
    if width % heads:
        raise config.wrong("n_head", f"a divisor of n_embd ({width})")
    config.among("scale_attn_by_inverse_layer_idx", (False,), False)
    config.among("add_cross_attention", (False,), False)
    return Architecture(
        vocabulary=config.count("vocab_size", 50257),
        context=config.count("n_positions", 1024),
        layers=config.count("n_layer", 12, LAYER_LIMIT),
        width=width,
        heads=heads,
        key_heads=heads,
        head_size=width // heads,
        inner_width=config.count("n_inner", 4 * width),
        epsilon=config.number("layer_norm_epsilon", 1e-5),
        attention_scale=1 / math.sqrt(width // heads) if config.flag("scale_attn_weights", True) else 1,
        rotary=None,
        activation=ACTIVATIONS[config.among("activation_function", ACTIVATIONS, "gelu_new")],
        tied=config.flag("tie_word_embeddings", True),
        gated=False,
        layer_norm=True,
        biased=frozenset(GPT2_NAMES) - {"embedding", "positions", "head"},
    )


LLAMA_NAMES = {
    "embedding": "embed_tokens",
    "attention_norm": "layers.{}.input_layernorm",
    "query": "layers.{}.self_attn.q_proj",
    "key": "layers.{}.self_attn.k_proj",
    "value": "layers.{}.self_attn.v_proj",
    "output": "layers.{}.self_attn.o_proj",
    "mlp_norm": "layers.{}.post_attention_layernorm",
    "gate": "layers.{}.mlp.gate_proj",
    "up": "layers.{}.mlp.up_proj",
    "down": "layers.{}.mlp.down_proj",
    "final_norm": "norm",
    "head": "lm_head",
}
GPT2_NAMES = {
    "embedding": "wte",
    "positions": "wpe",
    "attention_norm": "h.{}.ln_1",
    **dict.fromkeys(("query", "key", "value"), "h.{}.attn.c_attn"),
    "output": "h.{}.attn.c_proj",
    "mlp_norm": "h.{}.ln_2",
    "up": "h.{}.mlp.c_fc",
    "down": "h.{}.mlp.c_proj",
    "final_norm": "ln_f",
    "head": "lm_head",
}

FAMILIES = {
    "llama": Family(_llama, LLAMA_NAMES, "model."),
    "gpt2": Family(_gpt2, GPT2_NAMES, "transformer.", transposed=True, not_weights=(".attn.bias", ".masked_bias")),
}


def identify(values: Mapping[str, Any]) -> tuple[Family, Architecture]:
    config = Config(values)
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise ModelError(f"The model family {kind!r:.80} is not supported. Use one of: {', '.join(FAMILIES)}.")
    config.among("quantization_config", (None,))
    return FAMILIES[kind], FAMILIES[kind].read(config)
