"""Gemma 3: local and global layers with their own rotary positions, and more norms."""

import math
from dataclasses import replace

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.llama import NAMES, Family, gguf_naming, read_llama
from tokenglass.models.families.mistral import FULL, SLIDING, sliding_layers, window
from tokenglass.models.rotary import read_rotary, rotary_settings
from tokenglass.models.weight_map import Naming

_DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "rope_theta": 1e6,
    "sliding_window": 4096,
}
_NAMING = Naming(
    NAMES
    | {
        "output_norm": "layers.{}.post_attention_layernorm",
        "mlp_norm": "layers.{}.pre_feedforward_layernorm",
        "down_norm": "layers.{}.post_feedforward_layernorm",
    },
    prefixes=("model.", "", "language_model.model.", "language_model.", "model.language_model."),
    norm_offset=1,
    not_text=("vision_tower.", "multi_modal_projector.", "model.vision_tower.", "model.multi_modal_projector."),
)
_GGUF = gguf_naming({"output_norm": "blk.{}.post_attention_norm", "down_norm": "blk.{}.post_ffw_norm"})


def _read(config: Config) -> Architecture:
    for key in ("final_logit_softcapping", "attn_logit_softcapping"):
        config.among(key, (None,))
    config.among("use_bidirectional_attention", (False,), False)
    nested, scaling = config.section("rope_parameters"), config.section("rope_scaling").values
    full = {"rope_parameters": {**nested.section(FULL).values, **scaling}, "rope_scaling": None}
    local = {"rope_parameters": nested.get(SLIDING), "rope_theta": config.get("rope_local_base_freq")}
    a = read_llama(Config({**config.values, **full, "hidden_act": config.get("hidden_activation")}))
    local_rotary = read_rotary(rotary_settings(Config(local)), a.head_size)
    pattern = config.count("sliding_window_pattern", 6)
    sliding = sliding_layers(config, [(layer + 1) % pattern != 0 for layer in range(a.layers)])
    return replace(
        a,
        rotaries=tuple(local_rotary if slides else a.rotaries[0] for slides in sliding),
        windows=tuple(window(config) if slides else None for slides in sliding),
        attention_scale=1 / math.sqrt(config.number("query_pre_attn_scalar", 256)),
        embedding_scale=math.sqrt(a.width),
        head_norms=True,
        output_norms=True,
    )


GEMMA3_TEXT = Family(_read, _DEFAULTS, naming=_NAMING, gguf=_GGUF)
GEMMA3 = replace(GEMMA3_TEXT, section="text_config")
