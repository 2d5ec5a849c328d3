"""Granite: four scale factors."""

from dataclasses import replace

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.llama import Family, read_llama


def _read(config: Config) -> Architecture:
    return replace(
        read_llama(config),
        attention_scale=config.number("attention_multiplier", 1),
        embedding_scale=config.number("embedding_multiplier", 1),
        residual_scale=config.number("residual_multiplier", 1),
        logit_scale=1 / config.number("logits_scaling", 1),
    )


GRANITE = Family(_read)
