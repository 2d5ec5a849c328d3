"""Granite: four scale factors."""

from dataclasses import replace
from itertools import repeat

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import Family, gguf_naming
from tokenglass.models.families.gguf import Gguf, Restating, unsupported
from tokenglass.models.families.llama import read_llama

_KEYS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


def _read(config: Config) -> Architecture:
    return replace(
        read_llama(config).with_attention(scale=repeat(config.number("attention_multiplier", 1))),
        embedding_scale=config.number("embedding_multiplier", 1),
        residual_scale=config.number("residual_multiplier", 1),
        logit_scale=1 / config.number("logits_scaling", 1),
    )


def _restate(r: Restating) -> None:
    if not (rotates := r.left.get("rope.scaling.finetuned", True)):  # to the other families, this key means nothing
        raise unsupported("granite", "rope.scaling.finetuned", rotates)


GRANITE = Family(_read, Gguf("granite", gguf_naming(paired=True), _KEYS, _restate))
