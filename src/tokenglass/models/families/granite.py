"""Granite: four scale factors. Of 4.0, the models that have neither Mamba layers nor experts."""

from dataclasses import replace
from itertools import repeat

from tokenglass.models.architecture import Architecture
from tokenglass.models.config import Config
from tokenglass.models.families.family import Family, gguf_naming, naming
from tokenglass.models.families.gguf import FULL, Gguf, Restating, unsupported
from tokenglass.models.families.llama import read_llama

_KEYS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
_TENSORS_4 = {role: ("layers.{}.shared_mlp.input_linear", f"blk.{{}}.ffn_{role}") for role in ("gate", "up")}
_TENSORS_4["down"] = "layers.{}.shared_mlp.output_linear", "blk.{}.ffn_down"


def _read(config: Config) -> Architecture:
    return replace(
        read_llama(config).with_attention(scale=repeat(config.number("attention_multiplier", 1))),
        embedding_scale=config.number("embedding_multiplier", 1),
        residual_scale=config.number("residual_multiplier", 1),
        logit_scale=1 / config.number("logits_scaling", 1),
    )


def _read_4(config: Config) -> Architecture:
    config.among("num_local_experts", (0,), 8)
    a = _read(Config({**config.values, "intermediate_size": config.count("shared_intermediate_size", 1024)}))
    config.per_layer("layer_types", ("attention", FULL), ["mamba"] * len(a.layers))
    rotates = config.among("position_embedding_type", ("rope", "nope"), "nope") == "rope"
    return a if rotates else a.with_attention(rotary=repeat(None))


def _restate(r: Restating) -> None:
    if not (rotates := r.left.get("rope.scaling.finetuned", True)):  # to the other families, this key means nothing
        raise unsupported("granite", "rope.scaling.finetuned", rotates)
    # The converter describes 4.0 as it would a hybrid. With Mamba layers it is another architecture.
    for key in [key for key in r.left if key.startswith("ssm.")]:
        del r.left[key]
    r.config["intermediate_size"] = r.left.pop("expert_shared_feed_forward_length", r.config.get("intermediate_size"))
    first, *others = r.each_layer("attention.head_count_kv", r.config["num_key_value_heads"])
    if all(count == first for count in others):
        r.config["num_key_value_heads"] = first


GRANITE = Family(_read, Gguf("granite", gguf_naming(paired=True), _KEYS, _restate))
GRANITE4 = Family(_read_4, GRANITE.gguf, naming=naming(_TENSORS_4))
