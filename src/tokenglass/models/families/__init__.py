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
    gpt_oss,
    granite,
    lfm2,
    lfm3,
    llama,
    ministral3,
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
    "ministral": mistral.MISTRAL,
    "ministral3": ministral3.MINISTRAL3,
    "qwen2": qwen2.QWEN2,
    "qwen3": qwen3.QWEN3,
    "qwen3_moe": qwen3.QWEN3_MOE,
    "qwen3_5_text": qwen3_5.QWEN3_5,
    "qwen3_5_moe_text": qwen3_5.QWEN3_5_MOE,
    "smollm3": smollm3.SMOLLM3,
    "granite": granite.GRANITE,
    "granitemoehybrid": granite.GRANITE4,
    "phi3": phi3.PHI3,
    "gemma3_text": gemma3.GEMMA3,
    "gemma4_text": gemma4.GEMMA4,
    "gemma4_unified_text": gemma4.GEMMA4_UNIFIED,
    "lfm2": lfm2.LFM2,
    "lfm3": lfm3.LFM3,
    "gpt_oss": gpt_oss.GPT_OSS,
    "gpt2": gpt2.GPT2,
}
# Models that also read images or sound, with the families that their `text_config` may name, the usual one first.
WRAPPERS: dict[str, tuple[str, ...]] = {kind[:-5]: (kind,) for kind in TEXT_FAMILIES if kind.endswith("_text")}
WRAPPERS |= {"lfm2_vl": ("lfm2",), "lfm3_vl": ("lfm3",), "mistral3": ("mistral", "ministral3")}
FAMILIES = TEXT_FAMILIES | {wrapper: TEXT_FAMILIES[kinds[0]] for wrapper, kinds in WRAPPERS.items()}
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
    text = config.section("text_config") if kind in WRAPPERS else Config({})
    family = FAMILIES[text.among("model_type", (kind, *WRAPPERS.get(kind, ())), kind)]
    if not family.packed or config.section("quantization_config").get("quant_method") != family.packed:
        config.among("quantization_config", (None,))
    wrapper_ties = config.get("tie_word_embeddings", kind == "mistral3") is True
    tied = {"tie_word_embeddings": True} if wrapper_ties else {}  # either config may say so
    architecture = family.read(Config({**family.defaults, **values, **text.values, **tied, "rotary_factors": rotary}))
    if not architecture.attention:
        raise ModelError("The model's config gives it no layer of attention. Use a model that has one.")
    return family, architecture
