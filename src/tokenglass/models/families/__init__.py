"""The model families, a file each, by the `model_type` of their config."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families import gemma3, gpt2, granite, mistral, phi3, qwen2, qwen3, smollm3
from tokenglass.models.families.llama import Family

FAMILIES = {
    "llama": Family(),
    "mistral": mistral.MISTRAL,
    "qwen2": qwen2.QWEN2,
    "qwen3": qwen3.QWEN3,
    "smollm3": smollm3.SMOLLM3,
    "granite": granite.GRANITE,
    "phi3": phi3.PHI3,
    "gemma3": gemma3.GEMMA3,
    "gemma3_text": gemma3.GEMMA3_TEXT,
    "gpt2": gpt2.GPT2,
}


def identify(values: Mapping[str, Any], rotary: str | None = None) -> tuple[Family, Architecture]:
    """Return a config's family and architecture. `rotary` picks the short or long factors, if the model has both."""
    config = Config(values)
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise ModelError(f"The model family {kind!r:.80} is not supported. Use one of: {', '.join(FAMILIES)}.")
    config.among("quantization_config", (None,))
    family = FAMILIES[kind]
    text = config.section(family.section).values if family.section else {}
    architecture = family.read(Config({**family.defaults, **values, **text, "rotary_factors": rotary}))
    return family, replace(architecture, **family.fixed)
