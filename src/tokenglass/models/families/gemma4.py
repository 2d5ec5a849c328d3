"""Gemma 4: Gemma 3's layers with heads of two sizes, shared keys and values, per-layer embeddings, and experts."""

import math
from dataclasses import replace
from typing import Any

from tokenglass.models.architecture import OUTPUT_NORMS, Architecture, Layer
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.families import gemma3
from tokenglass.models.families.family import NOT_TEXT, QKV, WRAPPED, Family, gguf_naming, naming
from tokenglass.models.families.gguf import EXPERT_KEYS, FULL, SLIDING, WINDOW_KEYS, Gguf, Restating, rotary_by_kind
from tokenglass.models.families.llama import read_activation, read_attention, read_experts, read_llama
from tokenglass.models.families.mistral import sliding_layers
from tokenglass.models.layers.attention import Attention
from tokenglass.models.layers.layer_embedding import LayerEmbedding
from tokenglass.models.layers.mlp import Dense, ParallelExperts

_DEFAULTS = {
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
    "max_position_embeddings": 131072,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 256,
}
_ROTARY = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
}
_TENSORS = gemma3.TENSORS | {
    "layer_scale": ("layers.{}.layer_scalar", "blk.{}.layer_output_scale"),
    "layer_embedding": ("embed_tokens_per_layer", "per_layer_token_embd"),
    "layer_embedding_input": ("per_layer_model_projection", "per_layer_model_proj"),
    "layer_embedding_norm": ("per_layer_projection_norm", "per_layer_proj_norm"),
    "embedded_gate": ("layers.{}.per_layer_input_gate", "blk.{}.inp_gate"),
    "embedded_output": ("layers.{}.per_layer_projection", "blk.{}.proj"),
    "embedded_norm": ("layers.{}.post_per_layer_input_norm", "blk.{}.post_norm"),
    "router": ("layers.{}.router.proj", "blk.{}.ffn_gate_inp"),
    "router_norm": ("layers.{}.router.scale", "blk.{}.ffn_gate_inp.scale"),
    "expert_scale": ("layers.{}.router.per_expert_scale", "blk.{}.ffn_down_exps.scale"),
    "expert_gate": ("layers.{}.experts.gate_up_proj", "blk.{}.ffn_gate_exps"),
    "expert_up": ("layers.{}.experts.gate_up_proj", "blk.{}.ffn_up_exps"),
    "expert_down": ("layers.{}.experts.down_proj", "blk.{}.ffn_down_exps"),
    "expert_norm": ("layers.{}.pre_feedforward_layernorm_2", "blk.{}.pre_ffw_norm_2"),
    "dense_output_norm": ("layers.{}.post_feedforward_layernorm_1", "blk.{}.post_ffw_norm_1"),
    "expert_output_norm": ("layers.{}.post_feedforward_layernorm_2", "blk.{}.post_ffw_norm_2"),
}
_KEYS = WINDOW_KEYS | EXPERT_KEYS | {"expert_used_count": "top_k_experts"}
_KEYS |= {"attention.shared_kv_layers": "num_kv_shared_layers", "final_logit_softcapping": "final_logit_softcapping"}
_BY_LAYER = ("head_dim", "num_key_value_heads", "intermediate_size")  # what `per_layer_config` may change


def _own_settings(config: Config, sliding: list[bool]) -> list[Config]:
    """Return each layer's config. What differs is in `per_layer_config`, or, in an older config, in keys of its own."""
    own: dict[str, Any] = dict(config.section("per_layer_config").values)
    if "per_layer_config" not in config.values:
        full = {"head_dim": config.count("global_head_dim", 512)}
        if config.flag("attention_k_eq_v", False) and config.get("num_global_key_value_heads"):
            full["num_key_value_heads"] = config.count("num_global_key_value_heads")
        own = {str(n): full for n, slides in enumerate(sliding) if not slides}
    by_layer, found = Config({str(key).lstrip("0") or "0": value for key, value in own.items()}), []
    for n, slides in enumerate(sliding):
        changes = by_layer.section(str(n))
        for key in sorted(changes.values.keys() - set(_BY_LAYER)):
            changes.among(key, (None,))
        rotary = Config(config.section("rope_parameters").values or _ROTARY).get(SLIDING if slides else FULL)
        found.append(Config({**config.values, **changes.values, "rope_parameters": rotary, "rope_scaling": None}))
    return found


def _attention(config: Config, slides: bool) -> Attention:
    window, both = config.count("sliding_window") if slides else None, config.flag("attention_k_eq_v", False)
    values_from = "key" if both and not slides else "value"
    return replace(read_attention(config), scale=1, window=window, normed=QKV, values_from=values_from)


def _read(config: Config) -> Architecture:
    config.among("use_bidirectional_attention", (None, "vision"))  # the tokens of an image alone see ahead
    config = Config({**config.values, "hidden_act": config.get("hidden_activation")})
    count = config.count("num_hidden_layers", limit=LAYER_LIMIT)
    sliding = [*sliding_layers(config, [(n + 1) % 6 != 0 for n in range(count)])[:-1], False]
    settings, activation = _own_settings(config, sliding), read_activation(config)
    caching = count - config.count("num_kv_shared_layers", 0, count - 1, low=0)
    latest = {slides: n for n, slides in enumerate(sliding[:caching])}  # a later layer reads the last of its kind
    layers: list[Layer] = []
    for n, (own, slides) in enumerate(zip(settings, sliding, strict=True)):
        mixer, inner_width = _attention(own, slides), own.count("intermediate_size")
        if n >= caching:
            if slides not in latest or layers[latest[slides]].mixer != mixer:
                raise config.wrong("num_kv_shared_layers", f"low enough that layer {n} has an earlier one of its kind")
            mixer = replace(mixer, reads=latest[slides])
            inner_width *= 2 if config.flag("use_double_wide_mlp", False) else 1
        dense = Dense(inner_width, activation)
        routed = config.flag("enable_moe_block", False) and ParallelExperts(
            read_experts(config, "top_k_experts"), dense
        )
        layers.append(Layer(mixer, routed or dense, (*OUTPUT_NORMS, "layer_scale")))
    a = read_llama(settings[0])
    if size := config.count("hidden_size_per_layer_input", 0, low=0):
        rows = config.count("vocab_size_per_layer_input", 262144, low=a.vocabulary)
        a = replace(a, layer_embedding=LayerEmbedding(rows, size, activation))
    cap = None if config.get("final_logit_softcapping") is None else config.number("final_logit_softcapping")
    return replace(a, layers=tuple(layers), embedding_scale=math.sqrt(a.width), logit_cap=cap)


def _restate(r: Restating) -> None:
    config, sliding = r.config, r.take_sliding()
    sizes = {False: config["head_dim"], True: r.count("attention.key_length_swa")}
    for key in ("attention.value_length_swa", "rope.dimension_count_swa"):
        if r.left.get(key) == sizes[True]:
            del r.left[key]
    if config.get("rotary_dim") == sizes[False]:
        del config["rotary_dim"]
    key_heads = r.each_layer("attention.head_count_kv", config["num_key_value_heads"])
    widths = r.each_layer("feed_forward_length", config.get("intermediate_size"))
    own = zip(map(sizes.get, sliding), key_heads, widths, strict=True)
    config["per_layer_config"] = {str(n): dict(zip(_BY_LAYER, values, strict=True)) for n, values in enumerate(own)}
    config["layer_types"] = [SLIDING if slides else FULL for slides in sliding]
    first_full = f"blk.{[*sliding, False].index(False)}"
    config["attention_k_eq_v"] = not any(f"{first_full}.attn_{name}.weight" in r.tensors for name in ("v", "qkv"))
    config["enable_moe_block"] = bool(config.get("num_experts"))
    config["hidden_size_per_layer_input"] = r.count("embedding_length_per_layer_input", 0, low=0)
    if table := r.tensors.get("per_layer_token_embd.weight"):
        config["vocab_size_per_layer_input"] = table.shape[0]
    rotary_by_kind(r)


GEMMA4 = Family(
    _read,
    Gguf("gemma4", gguf_naming(_TENSORS), _KEYS, _restate),
    _DEFAULTS,
    naming(_TENSORS, prefixes=WRAPPED, not_text=NOT_TEXT),
)
_UNIFIED = {"max_position_embeddings": 262144, "sliding_window": 1024, "hidden_size_per_layer_input": 0}
GEMMA4_UNIFIED = replace(GEMMA4, defaults=_DEFAULTS | _UNIFIED)
