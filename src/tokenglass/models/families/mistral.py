"""Mistral: sliding-window attention."""

from dataclasses import replace

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.llama import Family, read_llama

SLIDING, FULL = "sliding_attention", "full_attention"


def window(config: Config) -> int | None:
    return None if config.get("sliding_window") is None else config.count("sliding_window")


def sliding_layers(config: Config, by_default: list[bool]) -> list[bool]:
    default = [SLIDING if slides else FULL for slides in by_default]
    return [kind == SLIDING for kind in config.per_layer("layer_types", (SLIDING, FULL), default)]


def read_mistral(config: Config, *, partial_rotary: bool = False) -> Architecture:
    a = read_llama(config, partial_rotary=partial_rotary)
    return replace(a, windows=tuple(window(config) if s else None for s in sliding_layers(config, [True] * a.layers)))


MISTRAL = Family(read_mistral, {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})
