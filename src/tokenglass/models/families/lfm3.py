"""LFM3: LFM2 with sliding layers, a gate on each head of attention, and norms on what the layers add."""

from itertools import repeat

from tokenglass.models.architecture import OUTPUT_NORMS, Architecture
from tokenglass.models.config import Config
from tokenglass.models.families import lfm2
from tokenglass.models.families.family import NOT_TEXT, WRAPPED, Family, gguf_naming, naming
from tokenglass.models.families.gguf import FULL, SLIDING, WINDOW_KEYS, Gguf, Restating, rotary_by_kind
from tokenglass.models.families.lfm2 import CONVOLUTION
from tokenglass.models.families.mistral import window
from tokenglass.models.rotary import read_rotary

_DEFAULTS = lfm2.DEFAULTS | {"num_key_value_heads": 4, "head_dim": 128, "conv_L_cache": 7, "sliding_window": 256}
_ROTARY = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
}
_TENSORS = lfm2.TENSORS | {
    "head_gate": ("layers.{}.self_attn.g_proj", "blk.{}.attn_gate"),
    "output_norm": ("layers.{}.post_operator_norm", "blk.{}.post_attention_norm"),
    "down_norm": ("layers.{}.post_ffn_norm", "blk.{}.post_ffw_norm"),
    "final_norm": ("embedding_norm", "output_norm"),
}
_PUBLISHED = {"head_gate": "layers.{}.self_attn.gate_proj"}


def _read(config: Config) -> Architecture:
    a = lfm2.read_as_llama(Config({**config.values, "rope_parameters": None}))
    by_default = [FULL if n % 4 == 2 else SLIDING if n and n % 4 == 0 else CONVOLUTION for n in a.attention]
    kinds = config.per_layer("layer_types", (FULL, SLIDING, CONVOLUTION), by_default)
    stated, size = config.section("rope_parameters").values or _ROTARY, a.attention[0].size
    settings = {kind: Config({"rope_theta": 1e6, **Config(stated).section(kind).values}) for kind in _ROTARY}
    rotaries = {kind: read_rotary(settings[kind], size) for kind in _ROTARY if kind in kinds}
    a = a.with_attention(
        rotary=map(rotaries.get, kinds),
        window=[window(config) if kind == SLIDING else None for kind in kinds],
        gate=repeat("head" if config.flag("use_attention_gate", True) else None),
    )
    a = a.with_layers(extras=repeat(OUTPUT_NORMS if config.flag("use_sandwich_norm", True) else ()))
    return lfm2.with_convolutions(a, config, kinds)


def _restate(r: Restating) -> None:
    lfm2.restate(r)
    kinds = zip(r.config["layer_types"], r.take_sliding(), strict=True)
    r.config["layer_types"] = [SLIDING if slides and kind == FULL else kind for kind, slides in kinds]
    r.config["use_attention_gate"] = any(name.endswith(".attn_gate.weight") for name in r.tensors)
    r.config["use_sandwich_norm"] = "blk.0.post_ffw_norm.weight" in r.tensors
    rotary_by_kind(r)


LFM3 = Family(
    _read,
    Gguf("lfm3", gguf_naming(_TENSORS), lfm2.KEYS | WINDOW_KEYS, _restate),
    _DEFAULTS,
    naming(_TENSORS, prefixes=WRAPPED, alternatives=(_PUBLISHED,), not_text=NOT_TEXT),
)
