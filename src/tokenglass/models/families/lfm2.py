"""LFM2: short convolutions in most layers, and attention with norms on its heads in the others."""

from dataclasses import replace
from itertools import repeat

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import NOT_TEXT, WRAPPED, Family, gguf_naming, naming
from tokenglass.models.families.gguf import FULL, Gguf, Restating
from tokenglass.models.families.llama import read_llama
from tokenglass.models.layers.convolution import ShortConvolution

CONVOLUTION, MOST_TAPS = "conv", 64
DEFAULTS = {"max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": True}
TENSORS = {
    "mixer_norm": ("layers.{}.operator_norm", "blk.{}.attn_norm"),
    "convolution_input": ("layers.{}.conv.in_proj", "blk.{}.shortconv.in_proj"),
    "convolution_filter": ("layers.{}.conv.conv", "blk.{}.shortconv.conv"),
    "convolution_output": ("layers.{}.conv.out_proj", "blk.{}.shortconv.out_proj"),
    "mlp_norm": ("layers.{}.ffn_norm", "blk.{}.ffn_norm"),
    "gate": ("layers.{}.feed_forward.w1", "blk.{}.ffn_gate"),
    "up": ("layers.{}.feed_forward.w3", "blk.{}.ffn_up"),
    "down": ("layers.{}.feed_forward.w2", "blk.{}.ffn_down"),
}
KEYS = {"shortconv.l_cache": "conv_L_cache", "attention.layer_norm_rms_epsilon": "norm_eps"}
_OWN_TENSORS = TENSORS | {
    "query_norm": ("layers.{}.self_attn.q_layernorm", "blk.{}.attn_q_norm"),
    "key_norm": ("layers.{}.self_attn.k_layernorm", "blk.{}.attn_k_norm"),
    "output": ("layers.{}.self_attn.out_proj", "blk.{}.attn_output"),
    "final_norm": ("embedding_norm", "token_embd_norm"),
}


def read_as_llama(config: Config) -> Architecture:
    """Read the model as if every layer had attention."""
    a = read_llama(Config({**config.values, "rms_norm_eps": config.number("norm_eps"), "hidden_act": "silu"}))
    return a.with_attention(normed=repeat(("query", "key")))


def with_convolutions(a: Architecture, config: Config, kinds: list[str]) -> Architecture:
    convolution = ShortConvolution(a.width, config.count("conv_L_cache", limit=MOST_TAPS, low=2))
    a = a.with_layers(mixer=[convolution if kind == CONVOLUTION else a.attention[n] for n, kind in enumerate(kinds)])
    return replace(a, biased=a.biased.union(convolution.shapes(a.width))) if config.flag("conv_bias", False) else a


def _inner_width(config: Config) -> int:
    width = config.count("block_ff_dim" if config.get("block_ff_dim") else "intermediate_size")
    if not config.flag("block_auto_adjust_ff_dim", True):
        return width
    if config.get("block_ffn_dim_multiplier") is None:
        return 2 * width // 3
    multiple = config.count("block_multiple_of", 256)
    return -(-int(config.number("block_ffn_dim_multiplier") * (2 * width // 3)) // multiple) * multiple


def _read(config: Config) -> Architecture:
    tied = config.get("tie_embedding", config.get("tie_word_embeddings"))
    a = read_as_llama(Config({**config.values, "intermediate_size": _inner_width(config), "tie_word_embeddings": tied}))
    if not isinstance(attending := config.get("full_attn_idxs", [*a.attention]), list):
        raise config.wrong("full_attn_idxs", "a list of layers")
    by_default = [FULL if layer in attending else CONVOLUTION for layer in a.attention]
    return with_convolutions(a, config, config.per_layer("layer_types", (FULL, CONVOLUTION), by_default))


def restate(r: Restating) -> None:
    """A layer without key heads is a convolution."""
    key_heads = r.each_layer("attention.head_count_kv", r.config["num_key_value_heads"])
    r.config["layer_types"] = [FULL if count else CONVOLUTION for count in key_heads]
    r.config["num_key_value_heads"] = next(filter(None, key_heads), None)
    r.config["conv_bias"] = any(name.endswith(".shortconv.conv.bias") for name in r.tensors)
    r.config["block_auto_adjust_ff_dim"] = False


LFM2 = Family(
    _read,
    Gguf("lfm2", gguf_naming(_OWN_TENSORS), KEYS, restate),
    DEFAULTS | {"num_key_value_heads": 8, "conv_L_cache": 3, "block_ffn_dim_multiplier": 1.0},
    naming(_OWN_TENSORS, prefixes=WRAPPED, not_text=NOT_TEXT),
)
