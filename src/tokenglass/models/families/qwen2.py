"""Qwen2: biases on queries, keys and values, and a sliding window that the config switches on."""

from dataclasses import replace

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import QKV, Family, gguf_naming
from tokenglass.models.families.gguf import Gguf
from tokenglass.models.families.llama import read_llama
from tokenglass.models.families.mistral import sliding_layers, window


def switched_windows(config: Config, by_default: list[bool]) -> list[int | None]:
    size = window(config) if config.flag("use_sliding_window", False) else None
    return [size if slides else None for slides in sliding_layers(config, by_default)]


def read_windowed(config: Config) -> Architecture:
    a, first = read_llama(config), config.count("max_window_layers", 28, low=0)
    return a.with_attention(window=switched_windows(config, [layer >= first for layer in range(len(a.layers))]))


QWEN2 = Family(
    lambda config: replace(read_windowed(config), biased=frozenset(QKV)),
    Gguf("qwen2", gguf_naming()),
    {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096},
)
