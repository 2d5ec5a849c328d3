"""GPT-2: learned positions, layer norm, biases, and an MLP without a gate."""

import math

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.families.llama import ACTIVATIONS, QKV, Family, gguf_naming
from tokenglass.models.weight_map import Naming

_NAMING = Naming(
    {
        "embedding": "wte",
        "positions": "wpe",
        "attention_norm": "h.{}.ln_1",
        **dict.fromkeys(QKV, "h.{}.attn.c_attn"),
        "output": "h.{}.attn.c_proj",
        "mlp_norm": "h.{}.ln_2",
        "up": "h.{}.mlp.c_fc",
        "down": "h.{}.mlp.c_proj",
        "final_norm": "ln_f",
        "head": "lm_head",
    },
    prefixes=("transformer.", ""),
    transposed=True,
    not_weights=(".attn.bias", ".masked_bias"),
)
_GGUF = gguf_naming(dict.fromkeys(QKV, "blk.{}.attn_qkv") | {"positions": "position_embd"})


def _read(config: Config) -> Architecture:
    width, heads = config.count("n_embd", 768), config.count("n_head", 12)
    layers = config.count("n_layer", 12, LAYER_LIMIT)
    if width % heads:
        raise config.wrong("n_head", f"a divisor of n_embd ({width})")
    config.among("scale_attn_by_inverse_layer_idx", (False,), False)
    config.among("add_cross_attention", (False,), False)
    return Architecture(
        vocabulary=config.count("vocab_size", 50257),
        context=config.count("n_positions", 1024),
        width=width,
        heads=heads,
        key_heads=heads,
        head_size=width // heads,
        inner_width=config.count("n_inner", 4 * width),
        epsilon=config.number("layer_norm_epsilon", 1e-5),
        attention_scale=1 / math.sqrt(width // heads) if config.flag("scale_attn_weights", True) else 1,
        rotaries=(None,) * layers,
        windows=(None,) * layers,
        activation=ACTIVATIONS[config.among("activation_function", ACTIVATIONS, "gelu_new")],
        tied=config.flag("tie_word_embeddings", True),
        learned_positions=True,
        gated=False,
        layer_norm=True,
        biased=frozenset(_NAMING.names) - {"embedding", "positions", "head"},
    )


GPT2 = Family(_read, naming=_NAMING, gguf=_GGUF)
