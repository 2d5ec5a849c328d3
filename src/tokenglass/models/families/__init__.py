"""The model families, a file each, by the `model_type` of their config."""

from collections.abc import Mapping
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families import (
    gemma3,
    gemma4,
    gpt2,
    granite,
    lfm2,
    lfm3,
    llama,
    mistral,
    phi3,
    qwen2,
    qwen3,
    qwen3_5,
    smollm3,
)
from tokenglass.models.families.family import Family
from tokenglass.models.families.gguf import restated

TEXT_FAMILIES = {
    "llama": llama.LLAMA,
    "mistral": mistral.MISTRAL,
    "qwen2": qwen2.QWEN2,
    "qwen3": qwen3.QWEN3,
    "qwen3_moe": qwen3.QWEN3_MOE,
    "qwen3_5_text": qwen3_5.QWEN3_5,
    "qwen3_5_moe_text": qwen3_5.QWEN3_5_MOE,
    "smollm3": smollm3.SMOLLM3,
    "granite": granite.GRANITE,
    "phi3": phi3.PHI3,
    "gemma3_text": gemma3.GEMMA3,
    "gemma4_text": gemma4.GEMMA4,
    "gemma4_unified_text": gemma4.GEMMA4_UNIFIED,
    "lfm2": lfm2.LFM2,
    "lfm3": lfm3.LFM3,
    "gpt2": gpt2.GPT2,
}
# Models that also read images or sound, with the family of the text model that they hold under `text_config`.
WRAPPERS = {kind.removesuffix("_text"): kind for kind in TEXT_FAMILIES if kind.endswith("_text")}
WRAPPERS |= {"lfm2_vl": "lfm2", "lfm3_vl": "lfm3"}
FAMILIES = TEXT_FAMILIES | {wrapper: TEXT_FAMILIES[kind] for wrapper, kind in WRAPPERS.items()}
_BY_GGUF = {family.gguf.architecture: kind for kind, family in reversed(TEXT_FAMILIES.items())}  # the earliest wins


def config_of_gguf(keys: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Restate a GGUF file's own keys as a config that `identify` takes."""
    if not isinstance(name := keys["model_type"], str) or name not in _BY_GGUF:
        known = ", ".join(sorted(_BY_GGUF))
        raise ModelError(f"The GGUF architecture {name!r:.80} is not supported. Use one of: {known}.")
    return restated(FAMILIES[_BY_GGUF[name]].gguf, keys, tensors) | {"model_type": _BY_GGUF[name]}


def identify(values: Mapping[str, Any], rotary: str | None = None) -> tuple[Family, Architecture]:
    """Return a config's family and architecture. `rotary` picks the short or long factors, if the model has both."""
    config = Config(values)
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise ModelError(f"The model family {kind!r:.80} is not supported. Use one of: {', '.join(sorted(FAMILIES))}.")
    config.among("quantization_config", (None,))
    family, text = FAMILIES[kind], config.section("text_config") if kind in WRAPPERS else Config({})
    text.among("model_type", (None, kind, WRAPPERS.get(kind)))
    tied = {"tie_word_embeddings": True} if config.get("tie_word_embeddings") is True else {}  # either may say so
    architecture = family.read(Config({**family.defaults, **values, **text.values, **tied, "rotary_factors": rotary}))
    if not architecture.attention:
        raise ModelError("The model's config gives it no layer of attention. Use a model that has one.")
    return family, architecture
