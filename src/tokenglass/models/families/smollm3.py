"""SmolLM3: some layers have no rotary positions."""

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import Family, gguf_naming
from tokenglass.models.families.gguf import Gguf
from tokenglass.models.families.llama import read_llama
from tokenglass.models.families.qwen2 import switched_windows


def _read(config: Config) -> Architecture:
    a, interval = read_llama(config), config.count("no_rope_layer_interval", 4)
    rotated = config.per_layer("no_rope_layers", (0, 1), [(layer + 1) % interval != 0 for layer in a.attention])
    return a.with_attention(
        rotary=[a.attention[0].rotary if rotates else None for rotates in rotated],  # despite the key's name, 1 rotates
        window=switched_windows(config, [not rotates for rotates in rotated]),
    )


SMOLLM3 = Family(
    _read,
    Gguf("smollm3", gguf_naming(paired=True), {"attention.rope_pattern": "no_rope_layers"}),
    {"num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": True},
)
