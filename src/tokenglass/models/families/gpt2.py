"""GPT-2: learned positions, layer norm, biases, and an MLP without a gate."""

import math

from tokenglass.models.architecture import Architecture, Layer
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.families.family import QKV, Family, gguf_naming, naming
from tokenglass.models.families.gguf import Gguf
from tokenglass.models.families.llama import ACTIVATIONS
from tokenglass.models.layers.attention import Attention
from tokenglass.models.layers.mlp import Dense
from tokenglass.models.layers.writer import Norm

_TENSORS = {
    "embedding": ("wte", "token_embd"),
    "positions": ("wpe", "position_embd"),
    "mixer_norm": ("h.{}.ln_1", "blk.{}.attn_norm"),
    **dict.fromkeys(QKV, ("h.{}.attn.c_attn", "blk.{}.attn_qkv")),
    "output": ("h.{}.attn.c_proj", "blk.{}.attn_output"),
    "mlp_norm": ("h.{}.ln_2", "blk.{}.ffn_norm"),
    "up": ("h.{}.mlp.c_fc", "blk.{}.ffn_up"),
    "down": ("h.{}.mlp.c_proj", "blk.{}.ffn_down"),
    "final_norm": ("ln_f", "output_norm"),
}
_KEYS = {
    "context_length": "n_positions",
    "embedding_length": "n_embd",
    "feed_forward_length": "n_inner",
    "block_count": "n_layer",
    "attention.head_count": "n_head",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
}


def _read(config: Config) -> Architecture:
    width, heads, context = config.count("n_embd", 768), config.count("n_head", 12), config.count("n_positions", 1024)
    if width % heads:
        raise config.wrong("n_head", f"a divisor of n_embd ({width})")
    config.among("scale_attn_by_inverse_layer_idx", (False,), False)
    config.among("add_cross_attention", (False,), False)
    scale = 1 / math.sqrt(width // heads) if config.flag("scale_attn_weights", True) else 1
    activation = ACTIVATIONS[config.among("activation_function", ACTIVATIONS, "gelu_new")]
    mlp = Dense(config.count("n_inner", 4 * width), activation, inputs=("up",))
    return Architecture(
        vocabulary=config.count("vocab_size", 50257),
        context=context,
        width=width,
        layers=(Layer(Attention(heads, heads, width // heads, scale), mlp),) * config.count("n_layer", 12, LAYER_LIMIT),
        norm=Norm(config.number("layer_norm_epsilon", 1e-5), "layer"),
        default_head="embedding" if config.flag("tie_word_embeddings", True) else None,
        biased=frozenset(_TENSORS) - {"embedding", "positions"},
        learned_positions=context,
    )


GPT2 = Family(
    _read,
    Gguf("gpt2", gguf_naming(_TENSORS), _KEYS),
    naming=naming(
        _TENSORS,
        prefixes=("transformer.", ""),
        transposed=(*QKV, "output", "up", "down"),
        not_weights=(".attn.bias", ".masked_bias"),
    ),
)
