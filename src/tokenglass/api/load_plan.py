"""Everything that can be known and checked about a transformer before its weights are read."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError, ModelError
from tokenglass.checkpoints.defaults import stated_settings
from tokenglass.checkpoints.finding import AnyCheckpoint
from tokenglass.checkpoints.folder import Checkpoint, Language
from tokenglass.checkpoints.gguf.checkpoint import GgufCheckpoint
from tokenglass.checkpoints.hashes import hash_of, hash_of_weights
from tokenglass.checkpoints.hub import HubError
from tokenglass.checkpoints.sentence_modules import has_modules
from tokenglass.checkpoints.sources import find_source
from tokenglass.checkpoints.templates import turn_end
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.kernels.blocks import BLOCKS
from tokenglass.kernels.pages import PageShape
from tokenglass.models.architecture import Architecture
from tokenglass.models.families import config_of_gguf, identify
from tokenglass.models.families.family import Family
from tokenglass.models.lora import check_adapter
from tokenglass.models.ngram_file import is_ngram
from tokenglass.models.roles import Key
from tokenglass.models.weight_map import WeightMap, map_weights, parameter_count
from tokenglass.models.weights import QUANTISATIONS, kinds_in_memory, paired, require_memory
from tokenglass.runs.record import Identity, Numerics, hash_of_text
from tokenglass.sampling.settings import checked
from tokenglass.text.tool_formats import FALLBACK, syntax_of

CHOICES = {
    "quantize": tuple(QUANTISATIONS),
    "cache_type": ("float32", "float16"),
    "rotary": ("short", "long"),
    "activations": ("float32", "bfloat16"),
}
LEAST_BYTES = {None: 2, "q8": 1, "q4": 0.5}  # for a weight in memory


@dataclass(frozen=True)
class Variant:
    """Choices at load that change the bits. The record keeps each."""

    quantize: str | None = None
    cache_type: str | None = None
    adapter: str | None = None
    rotary: str | None = None
    activations: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{name} cannot be {value!r:.80}. Give {' or '.join(choices)}.")
        if self.quantize and self.activations == "bfloat16":
            raise InputError("Quantised weights take 8-bit activations, and not bfloat16. Leave one option out.")


@dataclass(frozen=True)
class LoadPlan:
    checkpoint: AnyCheckpoint
    adapter: Checkpoint | None
    family: Family
    architecture: Architecture
    weight_map: WeightMap
    kinds: dict[Key, str]
    numerics: Numerics
    stated: dict[str, Any]  # the model's own settings
    language: Language  # with what an adapter's folder changes
    end_ids: list[int]
    headless: bool = False  # an embedder that was saved without its head, and so has no logits

    def page_shape(self, slots: int) -> PageShape:
        return self.architecture.page_shape(slots, self.numerics.cache)

    def identity(self, threads: int) -> Identity:
        identity = identity_of(self.checkpoint, self.language, self.weight_map.tensors, threads)
        if not (lora := self.adapter):
            return identity
        scaling = float(lora.adapter_config["lora_alpha"]), bool(lora.adapter_config.get("use_rslora"))
        adapter = hash_of([hash_of_weights(lora.adapter_tensors.values(), threads), *scaling])
        return replace(identity, adapter=adapter, adapter_name=lora.name)


def identity_of(checkpoint: AnyCheckpoint, language: Language, tensors: Collection[Tensor], threads: int) -> Identity:
    return Identity(
        name=checkpoint.name,
        revision=checkpoint.source.revision,
        weights=hash_of_weights(tensors, threads),
        config=checkpoint.config_hash,
        tokenizer=language.tokenizer.hash,
        template=language.template and hash_of_text(language.template),
    )


def default_settings(checkpoint: AnyCheckpoint) -> dict[str, Any]:
    try:
        return checked(stated_settings(checkpoint.generation_config))
    except InputError as error:
        raise ModelError(f"In the generation config of {checkpoint.name}: {error}") from None


def end_ids_of(language: Language, stated: Collection[int]) -> list[int]:
    """The ids that end a run: those stated, the tokenizer's end token, and those that close a turn or a call."""
    closing = language.template and turn_end(language.template, language.special_tokens, language.tokenizer)
    calling = (syntax_of(language.template) or FALLBACK).ends
    named = map(language.tokenizer.id_of, filter(None, (language.special_tokens.get("eos_token"), closing, *calling)))
    return sorted({token for token in (*stated, *named) if token is not None and token >= 0})


def _with_adapter(
    checkpoint: AnyCheckpoint, adapter: Checkpoint | None, template: Path | None
) -> tuple[Language, list[int], dict[str, Any]]:
    """Return the language, the end ids and the default settings, with what the adapter and template change."""
    language, ends, stated = checkpoint.language, checkpoint.end_ids, default_settings(checkpoint)
    if adapter:
        try:
            language, more_ends = adapter.language_over(language), adapter.stated_end_ids
            ends, stated = ends | more_ends, stated | default_settings(adapter)
        except HubError as error:  # its weights may be cached without these files
            notice = f"The adapter's own tokenizer and template are not used. {error}"
            language = replace(language, notices=(*language.notices, notice))
    language = language.with_template(template)
    return language, end_ids_of(language, ends), stated


def _architecture(config: dict[str, Any], rotary: str | None, context: int | None) -> tuple[Family, Architecture]:
    """Identify the model, with the long rotary factors if the context is beyond the short ones."""
    family, architecture = identify(config, rotary)
    if rotary and not architecture.rotary_factors:
        raise InputError("This model has one set of rotary factors. Leave rotary out.")
    if not rotary and architecture.rotary_factors and (context or 0) > architecture.context:
        return identify(config, "long")
    return family, architecture


def plan_load(
    checkpoint: AnyCheckpoint,
    variant: Variant,
    context: int | None = None,
    *,
    template: Path | None = None,
    skip_memory_check: bool = False,
) -> LoadPlan:
    """Check a model and plan its loading. Small files come first, so most refusals precede the weights' download."""
    if is_ngram(checkpoint):
        raise ModelError(f"{checkpoint.name} is a count model, which has no layers or weights. Give a transformer.")
    adapter = None if variant.adapter is None else Checkpoint(find_source(variant.adapter))
    if adapter:
        check_adapter(adapter.adapter_config)
    listed = checkpoint.listed_tensors if isinstance(checkpoint, GgufCheckpoint) else None
    config = checkpoint.config if listed is None else config_of_gguf(checkpoint.config, listed)
    family, architecture = _architecture(config, variant.rotary, context)
    naming = family.naming if listed is None else family.gguf.naming
    if checkpoint.source.revision and not skip_memory_check:
        blocks = sum(tensor.size for tensor in (listed or {}).values() if tensor.kind in BLOCKS)
        least = 0.5 if family.packed else LEAST_BYTES[variant.quantize]
        require_memory(blocks or int(least * parameter_count(architecture)))
    language, end_ids, stated = _with_adapter(checkpoint, adapter, template)
    headless = has_modules(checkpoint) and not architecture.default_head and "lm_head.weight" not in checkpoint.tensors
    mapped = replace(architecture, default_head="embedding") if headless else architecture
    found = map_weights(naming, mapped, checkpoint.tensors)
    kinds = kinds_in_memory(found, variant.quantize)
    if (activations := variant.activations or "float32") == "bfloat16":
        kinds = paired(found, kinds)
    quantization = variant.quantize or "+".join(sorted(BLOCKS.keys() & set(kinds.values()))) or None
    cache = variant.cache_type or ("float16" if quantization else "float32")
    numerics = Numerics(
        quantization=quantization, cache=cache, rotary=architecture.rotary_factors, activations=activations
    )
    return LoadPlan(
        checkpoint, adapter, family, architecture, found, kinds, numerics, stated, language, end_ids, headless
    )
