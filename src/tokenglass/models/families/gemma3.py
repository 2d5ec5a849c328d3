"""Gemma 3: local and global layers with their own rotary positions, and more norms."""

import math
from dataclasses import replace
from itertools import repeat

from tokenglass.models.architecture import OUTPUT_NORMS, Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import NOT_TEXT, WRAPPED, Family, gguf_naming, naming, stored_less_one
from tokenglass.models.families.gguf import FULL, SLIDING, WINDOW_KEYS, Gguf, Restating
from tokenglass.models.families.llama import read_llama
from tokenglass.models.families.mistral import sliding_layers, window
from tokenglass.models.rotary import read_rotary, rotary_settings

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
TENSORS = {
    "output_norm": ("layers.{}.post_attention_layernorm", "blk.{}.post_attention_norm"),
    "mlp_norm": ("layers.{}.pre_feedforward_layernorm", "blk.{}.ffn_norm"),
    "down_norm": ("layers.{}.post_feedforward_layernorm", "blk.{}.post_ffw_norm"),
}
_KEYS = {"attention.sliding_window_pattern": "sliding_window_pattern", "rope.freq_base_swa": "rope_local_base_freq"}
_OLLAMA_MEDIA = "v.", "mm."  # the tensors that read images


def _read(config: Config) -> Architecture:
    for key in ("final_logit_softcapping", "attn_logit_softcapping"):
        config.among(key, (None,))
    config.among("use_bidirectional_attention", (False,), False)
    nested, scaling = config.section("rope_parameters"), config.section("rope_scaling").values
    full = {"rope_parameters": {**nested.section(FULL).values, **scaling}, "rope_scaling": None}
    local = {"rope_parameters": nested.get(SLIDING), "rope_theta": config.get("rope_local_base_freq")}
    a = read_llama(Config({**config.values, **full, "hidden_act": config.get("hidden_activation")}))
    local_rotary = read_rotary(rotary_settings(Config(local)), a.attention[0].size)
    pattern = config.count("sliding_window_pattern", 6)
    sliding = sliding_layers(config, [(layer + 1) % pattern != 0 for layer in a.attention])
    a = a.with_attention(
        rotary=[local_rotary if slides else a.attention[0].rotary for slides in sliding],
        window=[window(config) if slides else None for slides in sliding],
        scale=repeat(1 / math.sqrt(config.number("query_pre_attn_scalar", 256))),
        normed=repeat(("query", "key")),
    )
    return replace(a.with_layers(extras=repeat(OUTPUT_NORMS)), embedding_scale=math.sqrt(a.width))


def _from_ollama(r: Restating) -> None:
    """Take the keys of Ollama's own converter. Its files for 4B and up may lack their rotary scaling."""
    own = [key for key in r.left if key.startswith(("vision.", "mm.", "rope.global.", "rope.local."))]
    if not (own or "rms_norm_eps" not in r.config or any(name.startswith(_OLLAMA_MEDIA) for name in r.tensors)):
        return
    taken = {key: r.left.pop(key) for key in own}
    r.left.pop("final_logit_softcapping", None)  # Gemma 3 has none, and Ollama does not apply it
    r.config.setdefault("rope_theta", taken.get("rope.global.freq_base", 1e6))
    r.config.setdefault("rope_local_base_freq", taken.get("rope.local.freq_base", 1e4))
    if not r.config["rope_scaling"] and Config(r.config).count("max_position_embeddings", 131072) >= 131072:
        r.config["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}


def _restate(r: Restating) -> None:
    _from_ollama(r)
    config, stated = r.config, Config(r.config)
    config["query_pre_attn_scalar"] = config["head_dim"]  # the file does not state it; the 62-layer model differs
    if config.get("num_hidden_layers") == 62:
        config["query_pre_attn_scalar"] = stated.count("hidden_size") // stated.count("num_attention_heads")
    if isinstance(config.get("sliding_window_pattern"), list):
        config["layer_types"] = [SLIDING if slides else FULL for slides in config.pop("sliding_window_pattern")]


GEMMA3 = Family(
    _read,
    Gguf("gemma3", replace(gguf_naming(TENSORS), not_text=_OLLAMA_MEDIA), WINDOW_KEYS | _KEYS, _restate),
    _DEFAULTS,
    naming(TENSORS, prefixes=WRAPPED, mends=stored_less_one(*OUTPUT_NORMS), not_text=NOT_TEXT),
)
