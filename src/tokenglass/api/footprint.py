"""What a model is and how much memory it will take, known without loading it."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenglass.api.draft_plan import plan_draft
from tokenglass.api.embedder_plan import needs_encoder
from tokenglass.api.embedding import embedder_bytes
from tokenglass.api.load_plan import Variant, default_settings, plan_load
from tokenglass.api.model import Model
from tokenglass.api.names import load_language, model_name, table_path
from tokenglass.checkpoints.finding import AnyCheckpoint, find_checkpoint
from tokenglass.models.ngram_file import is_ngram
from tokenglass.models.weights import bytes_in_memory
from tokenglass.sampling.settings import Settings

BYTES_PER_TOKEN = 1500  # of the vocabulary: its rows of logits, the tokenizer, and the grammar's copy of that
BUFFERS = 32 << 20


@dataclass(frozen=True)
class Footprint:
    name: str
    revision: str | None  # the commit of a hub model
    weights: int  # bytes
    working: int  # bytes besides the weights and the cache
    context: int | None = None
    family: str = ""
    quantization: str | None = None
    template: str | None = None
    parameters: int = 0
    settings: Settings = field(default_factory=Settings)  # its defaults
    has_cache: bool = True  # an encoder has none

    @property
    def bytes(self) -> int:
        return self.weights + self.working


def _working_bytes(checkpoint: AnyCheckpoint) -> int:
    return BUFFERS + BYTES_PER_TOKEN * len(checkpoint.language.tokenizer.ids)


def footprint(
    name: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    context: int | None = None,
    quantize: str | None = None,
    cache_type: str | None = None,
    activations: str | None = None,
    adapter: str | None = None,
    rotary: str | None = None,
    template: str | None = None,
    draft: str | None = None,
    skip_memory_check: bool = False,
    **tuning: Any,
) -> Footprint:
    """Check a model as `load` would with these arguments, and download it if need be."""
    file = None if template is None else Path(template).expanduser()
    if (path := table_path(name := model_name(name))) and revision is None:
        language = load_language(name).with_template(file)
        return Footprint(str(path), None, path.stat().st_size, 0, context, "table", None, language.template)
    checkpoint = find_checkpoint(name, revision)
    where, language = (checkpoint.name, checkpoint.source.revision), checkpoint.language
    working = _working_bytes(checkpoint)
    if is_ngram(checkpoint):
        size = sum(tensor.size for tensor in checkpoint.tensors.values())
        settings = Settings(**default_settings(checkpoint))
        return Footprint(*where, size, working, context, "ngram", template=language.template, settings=settings)
    variant = Variant(quantize, cache_type, adapter, rotary, activations)
    plan = plan_load(checkpoint, variant, context, template=file, skip_memory_check=skip_memory_check)
    size = bytes_in_memory(plan.weight_map, plan.kinds)
    size += 2 * sum(tensor.size for tensor in plan.adapter.adapter_tensors.values()) if plan.adapter else 0
    if draft is not None:
        drafting = plan_draft(draft, plan, skip_memory_check=skip_memory_check)
        working = 2 * working + bytes_in_memory(drafting.weight_map, drafting.kinds)
    return Footprint(
        *where,
        weights=size,
        working=working,
        context=context or plan.architecture.context,
        family=str(checkpoint.config.get("model_type", "")),
        quantization=plan.numerics.quantization,
        template=plan.language.template,
        parameters=sum(math.prod(stored.shape) for stored in plan.weight_map.weights.values()),
        settings=Settings(**plan.stated),
    )


def embedder_footprint(name: str | None, *, revision: str | None = None, **options: Any) -> Footprint:
    """Check an embedder as `load_embedder` would with these arguments, and download it if need be."""
    size = embedder_bytes(name := model_name(name), revision, **options | {"cache_limit_bytes": 1})
    checkpoint = find_checkpoint(name, revision)
    return Footprint(
        checkpoint.name,
        checkpoint.source.revision,
        size,
        _working_bytes(checkpoint),
        family=str(checkpoint.config.get("model_type", "")),
        parameters=sum(math.prod(tensor.shape) for tensor in checkpoint.tensors.values()),
        has_cache=not needs_encoder(checkpoint),
    )


def footprint_of(model: Model) -> Footprint:
    """Describe a model that its owner has loaded. It takes none of a pool's budget."""
    identity, about = model.identity, (model.numerics.quantization, model.language.template)
    return Footprint(identity.name, identity.revision, 0, 0, model.context, "", *about, 0, model.resolve({})[0])
