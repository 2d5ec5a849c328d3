"""Qwen2: biases on queries, keys and values, and a sliding window that the config switches on."""

from dataclasses import replace

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.llama import QKV, Family, gguf_naming, read_llama
from tokenglass.models.families.mistral import sliding_layers, window


def switched_windows(config: Config, by_default: list[bool]) -> tuple[int | None, ...]:
    size = window(config) if config.flag("use_sliding_window", False) else None
    return tuple(size if slides else None for slides in sliding_layers(config, by_default))


def _read(config: Config) -> Architecture:
    a, first = read_llama(config), config.count("max_window_layers", 28, low=0)
    return replace(a, windows=switched_windows(config, [layer >= first for layer in range(a.layers)]))


_DEFAULTS = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096}
QWEN2 = Family(_read, _DEFAULTS, fixed={"biased": frozenset(QKV)}, gguf=gguf_naming({}))
