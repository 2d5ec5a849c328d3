"""Ministral 3: Mistral with YaRN, and with queries that grow once a text is longer than it was trained on."""

from dataclasses import replace
from itertools import repeat

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import Family, gguf_naming
from tokenglass.models.families.gguf import Gguf
from tokenglass.models.families.mistral import MISTRAL, read_mistral
from tokenglass.models.rotary import rotary_settings

_GROWTH = "llama_4_scaling_beta"
_YARN = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "original_max_position_embeddings": 16384}
_YARN |= {"mscale": 1.0, "mscale_all_dim": 1.0, _GROWTH: 0.1}
_DEFAULTS = {"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5}


def _read(config: Config) -> Architecture:
    a, settings = read_mistral(config), rotary_settings(config)
    if not settings.get(_GROWTH) or not (rotary := a.attention[0].rotary):
        return a
    growth = settings.number(_GROWTH), settings.count("original_max_position_embeddings")
    return a.with_attention(query_rotary=repeat(replace(rotary, growth=growth)))


MINISTRAL3 = Family(
    _read,
    Gguf("mistral3", gguf_naming(paired=True), {"attention.temperature_scale": _GROWTH}),
    _DEFAULTS | {"rope_parameters": _YARN},
    MISTRAL.naming,
)
