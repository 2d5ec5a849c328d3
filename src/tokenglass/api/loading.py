"""`load`: from a name to a model that is ready to run."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from tokenglass.api.draft_plan import draft_model, plan_draft
from tokenglass.api.embedder_plan import decoder_embedder, needs_encoder, plan_encoder
from tokenglass.api.load_plan import LoadPlan, Variant, default_settings, end_ids_of, identity_of, plan_load
from tokenglass.api.model import EmbeddingModel, Model
from tokenglass.api.names import model_name, table_path
from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.validate import Range, boolean, check_fields
from tokenglass.checkpoints.defaults import unapplied_settings
from tokenglass.checkpoints.finding import AnyCheckpoint, find_checkpoint
from tokenglass.checkpoints.hashes import hash_of
from tokenglass.engine.cache import UNLIMITED
from tokenglass.engine.loop import Engine
from tokenglass.kernels.machine import default_threads
from tokenglass.kernels.memory import return_freed_memory
from tokenglass.models.lora import load_adapter
from tokenglass.models.network import Network
from tokenglass.models.ngram import Ngram
from tokenglass.models.ngram_file import is_ngram, read_ngram
from tokenglass.models.table import Table, read_table, table_language
from tokenglass.models.transformer import Transformer
from tokenglass.models.weights import bytes_in_memory, load_weights, require_memory
from tokenglass.runs.record import Identity, Numerics, hash_of_text
from tokenglass.runs.store import Store
from tokenglass.sampling.settings import checked
from tokenglass.text.tool_formats import FALLBACK, syntax_of

CHUNK_SIZE, PREFIX_CACHE_BYTES = 264, 192 << 20


@dataclass(frozen=True)
class Tuning:
    """The options of `load` that change speed and memory, and never a result."""

    threads: Annotated[int, Range(1, 1024)]
    chunk_size: Annotated[int, Range(1, 8192)]
    page_size: Annotated[int, Range(1, 8192)]
    prefix_cache_bytes: Annotated[int, Range(0, UNLIMITED)]
    cache_limit_bytes: Annotated[int, Range(1, UNLIMITED)]
    speculate: Annotated[bool, boolean]
    skip_memory_check: Annotated[bool, boolean]

    def engine(self, network: Network) -> Engine:
        return Engine(network, self.prefix_cache_bytes, self.cache_limit_bytes, speculate=self.speculate)


def load(
    name: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    context: int | None = None,
    quantize: str | None = None,
    cache_type: str | None = None,
    activations: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    rotary: str | None = None,
    template: str | os.PathLike[str] | None = None,
    record: bool = False,
    threads: int | None = None,
    chunk_size: int = CHUNK_SIZE,
    page_size: int = 32,
    prefix_cache_bytes: int = PREFIX_CACHE_BYTES,
    cache_limit_bytes: int | None = None,
    speculate: bool = True,
    draft: str | os.PathLike[str] | None = None,
    skip_memory_check: bool = False,
) -> Model:
    """Load a model by hub or Ollama name, or from a folder, a GGUF file or a table model's JSON file."""
    name = model_name(name)
    threads = default_threads() if threads is None else threads
    limit = UNLIMITED if cache_limit_bytes is None else cache_limit_bytes
    tuning = Tuning(threads, chunk_size, page_size, prefix_cache_bytes, limit, speculate, skip_memory_check)
    check_fields(tuning)
    if draft is not None and not speculate:
        raise InputError("A draft model is a way to speculate, and speculate is off. Leave one of them out.")
    variant = Variant(quantize, cache_type, None if adapter is None else os.fspath(adapter), rotary, activations)
    asked, file = checked({"context": context}), None if template is None else Path(template).expanduser()
    try:
        if (path := table_path(name)) and revision is None:
            _require_plain(variant, draft, "A table model")
            model = _load_table(path, file, tuning, asked)
        elif needs_encoder(checkpoint := find_checkpoint(name, revision)):
            if unused := "template" if file else "draft" if draft is not None else None:
                raise InputError(f"{name} is an embedding model, which has no use for a {unused}. Leave it out.")
            encoder = plan_encoder(checkpoint, variant, asked.get("context"), chunk_size)
            if not skip_memory_check:
                require_memory(encoder.bytes)
            model = EmbeddingModel(encoder.load(threads))
        elif is_ngram(checkpoint):
            _require_plain(variant, draft, "A count model")
            model = _load_ngram(checkpoint, file, tuning, asked)
        else:
            plan = plan_load(checkpoint, variant, context, template=file, skip_memory_check=skip_memory_check)
            drafting = None if draft is None else plan_draft(draft, plan, skip_memory_check=skip_memory_check)
            model = _load_transformer(plan, drafting, tuning, asked)
    except MemoryError:
        raise ModelError(f"{name} does not fit in memory. Use a smaller model, or free some memory.") from None
    if record:
        model.on_run = Store().keep
    return model


def _require_plain(variant: Variant, draft: object, kind: str) -> None:
    if draft is not None:
        raise InputError(f"{kind} is too fast for a draft to help. Leave draft out.")
    plain = (None, "float32")
    if variant not in (Variant(cache_type=cache, activations=inputs) for cache in plain for inputs in plain):
        raise InputError(f"{kind} has no weights or cache to change. Leave those options out.")


def _load_ngram(checkpoint: AnyCheckpoint, template: Path | None, tuning: Tuning, asked: dict[str, int]) -> Model:
    (config, levels), language = read_ngram(checkpoint), checkpoint.language.with_template(template)
    network = Ngram(config, levels, capacity=tuning.chunk_size, slots=tuning.page_size)
    identity = identity_of(checkpoint, language, checkpoint.tensors.values(), tuning.threads)
    own = {"context": config.context, "end_ids": end_ids_of(language, checkpoint.end_ids)}
    defaults = {"model": own, "generation_config": default_settings(checkpoint), "load": asked}
    notices = [*language.notices, *_unapplied(checkpoint)]
    return Model(tuning.engine(network), language, identity, Numerics(), defaults, notices)


def _unapplied(checkpoint: AnyCheckpoint) -> list[str]:
    return [
        f"The model's generation_config.json sets {key}, which tokenglass does not apply."
        for key in unapplied_settings(checkpoint.generation_config)
    ]


def _load_table(path: Path, template_file: Path | None, tuning: Tuning, asked: dict[str, int]) -> Model:
    table = read_table(path)
    language = table_language(table).with_template(template_file)
    network = Table(
        table, language.tokenizer, context=table.context, capacity=tuning.chunk_size, slots=tuning.page_size
    )
    weights, template = hash_of(msgspec.to_builtins(table.rules)), language.template and hash_of_text(language.template)
    identity = Identity(str(path), None, weights, hash_of(table.context), language.tokenizer.hash, template)
    calling = map(language.tokenizer.id_of, (syntax_of(language.template) or FALLBACK).ends)
    ends = [table.vocabulary.index(table.end)] if table.end else []
    own = {"context": table.context, "end_ids": [*ends, *(token for token in calling if token is not None)]}
    return Model(tuning.engine(network), language, identity, Numerics(), {"model": own, "load": asked})


def _read_transformer(plan: LoadPlan, tuning: Tuning, identity: Identity) -> partial[Transformer]:
    """Read the weights, and return what builds a network on them."""
    architecture, threads, changes = plan.architecture, tuning.threads, {}
    if lora := plan.adapter:
        changes = load_adapter(lora.adapter_config, lora.adapter_tensors, plan.family.naming, architecture, threads)
    weights = load_weights(plan.weight_map, plan.kinds, threads, identity.weights)
    shape = plan.page_shape(tuning.page_size)
    return partial(Transformer, architecture, weights, changes, shape, capacity=tuning.chunk_size, threads=threads)


def _engine_with_draft(large: Transformer, plan: LoadPlan, tuning: Tuning) -> Engine:
    """The two caches share the limit, each by the size of its pages."""
    small, limit = _read_transformer(plan, tuning, plan.identity(tuning.threads))(), tuning.cache_limit_bytes
    share = limit * small.page_shape.bytes // (small.page_shape.bytes + large.page_shape.bytes)
    engine = replace(tuning, cache_limit_bytes=limit if limit == UNLIMITED else limit - share).engine(large)
    own = Engine(small, min(tuning.prefix_cache_bytes, PREFIX_CACHE_BYTES), share, speculate=False)
    engine.draft_model = draft_model(plan, own, small, large)
    return engine


def _load_transformer(plan: LoadPlan, drafting: LoadPlan | None, tuning: Tuning, asked: dict[str, int]) -> Model:
    checkpoint, architecture, threads = plan.checkpoint, plan.architecture, tuning.threads
    if not tuning.skip_memory_check:
        require_memory(sum(bytes_in_memory(one.weight_map, one.kinds) for one in (plan, drafting) if one))
    _ = plan.language.tokenizer.ids  # listing them takes more than they do, so it comes before the weights
    return_freed_memory()
    identity = plan.identity(threads)
    network = _read_transformer(plan, tuning, identity)
    embedder = partial(
        decoder_embedder, plan, lambda: tuning.engine(network(head=False)), identity, asked.get("context")
    )
    if plan.headless:
        return EmbeddingModel(embedder())
    own = {"context": architecture.context, "end_ids": plan.end_ids}
    notices = [*plan.weight_map.notices, *plan.language.notices, *_unapplied(checkpoint)]
    defaults = {"model": own, "generation_config": plan.stated, "load": asked}
    engine = _engine_with_draft(network(), drafting, tuning) if drafting else tuning.engine(network())
    return Model(engine, plan.language, identity, plan.numerics, defaults, notices, embedder)
