"""Mistral and Ministral: sliding-window attention."""

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import NOT_TEXT, WRAPPED, Family, naming
from tokenglass.models.families.gguf import FULL, SLIDING
from tokenglass.models.families.llama import LLAMA, read_llama


def window(config: Config) -> int | None:
    return None if config.get("sliding_window") is None else config.count("sliding_window")


def sliding_layers(config: Config, by_default: list[bool]) -> list[bool]:
    default = [SLIDING if slides else FULL for slides in by_default]
    return [kind == SLIDING for kind in config.per_layer("layer_types", (SLIDING, FULL), default)]


def read_mistral(config: Config, *, partial_rotary: bool = False) -> Architecture:
    a = read_llama(config, partial_rotary=partial_rotary)
    return a.with_attention(
        window=[window(config) if s else None for s in sliding_layers(config, [True] * len(a.layers))]
    )


_DEFAULTS = {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}
MISTRAL = Family(read_mistral, LLAMA.gguf, _DEFAULTS, naming(prefixes=WRAPPED, not_text=NOT_TEXT))
