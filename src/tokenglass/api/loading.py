"""`load`: from a name to a model that is ready to run."""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tokenglass.api.model import Model
from tokenglass.api.names import model_name
from tokenglass.checkpoints.defaults import stated_settings, unapplied_settings
from tokenglass.checkpoints.folder import Checkpoint, Language
from tokenglass.checkpoints.hashes import hash_of, hash_of_weights
from tokenglass.checkpoints.sources import find_source, local_path
from tokenglass.engine.loop import Engine
from tokenglass.errors import InputError, ModelError
from tokenglass.kernels.machine import default_threads
from tokenglass.models.families import identify
from tokenglass.models.table import Table, read_table, table_language
from tokenglass.models.transformer import Transformer
from tokenglass.models.weights import load_weights, parameter_count, plan, require_memory
from tokenglass.runs.record import Identity, Numerics, hash_of_text
from tokenglass.sampling.settings import checked

LIMITS = {"threads": (1, 1024), "chunk_size": (1, 8192), "page_size": (1, 8192), "prefix_cache_bytes": (0, 2**62)}


@dataclass(frozen=True)
class Tuning:
    """These change speed and memory, and never a result."""

    threads: int
    chunk_size: int
    page_size: int
    prefix_cache_bytes: int

    def __post_init__(self) -> None:
        for name, (low, high) in LIMITS.items():
            if type(value := getattr(self, name)) is not int or not low <= value <= high:
                raise InputError(f"{name} cannot be {value!r:.80}. Give a whole number from {low} to {high}.")


def load(
    name: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    context: int | None = None,
    threads: int | None = None,
    chunk_size: int = 264,
    page_size: int = 32,
    prefix_cache_bytes: int = 192 << 20,
) -> Model:
    """Load a model by hub name, from a folder, or from a table model's JSON file."""
    name = model_name(name)
    tuning = Tuning(default_threads() if threads is None else threads, chunk_size, page_size, prefix_cache_bytes)
    asked = checked({"context": context})
    try:
        if (path := _table_path(name)) and revision is None:
            return _load_table(path, tuning, asked)
        return _load_transformer(Checkpoint(find_source(name, revision)), tuning, asked)
    except MemoryError:
        raise ModelError(f"{name} does not fit in memory. Use a smaller model, or free some memory.") from None


def load_language(name: str | os.PathLike[str] | None = None, *, revision: str | None = None) -> Language:
    """A model's tokenizer and template, without its weights."""
    name = model_name(name)
    if (path := _table_path(name)) and revision is None:
        return table_language(read_table(path))
    return Checkpoint(find_source(name, revision)).language


def _table_path(name: str) -> Path | None:
    path = local_path(name)
    return path if path and path.suffix.lower() == ".json" and not path.is_dir() else None


def _identity(name: str, revision: str | None, weights: str, config: str, language: Language) -> Identity:
    template = hash_of_text(language.template) if language.template else None
    return Identity(name, revision, weights, config, language.tokenizer.hash, template)


def _load_table(path: Path, tuning: Tuning, asked: dict[str, int]) -> Model:
    table = read_table(path)
    language = table_language(table)
    network = Table(
        table, language.tokenizer, context=table.context, capacity=tuning.chunk_size, slots=tuning.page_size
    )
    identity = _identity(str(path), None, hash_of(msgspec.to_builtins(table.rules)), hash_of(table.context), language)
    own = {"context": table.context, "end_ids": [table.vocabulary.index(table.end)] if table.end else []}
    return Model(
        Engine(network, tuning.prefix_cache_bytes), language, identity, Numerics(), {"model": own, "load": asked}
    )


def _load_transformer(checkpoint: Checkpoint, tuning: Tuning, asked: dict[str, int]) -> Model:
    source = checkpoint.source
    family, architecture = identify(checkpoint.config)
    if source.revision:  # before a download that could not be used; no stored type is narrower than two bytes
        require_memory(2 * parameter_count(family, architecture))
    try:
        stated = checked(stated_settings(checkpoint.generation_config))
    except InputError as error:
        raise ModelError(f"In generation_config.json of {source.name}: {error}") from None
    language = checkpoint.language
    found = plan(family, architecture, checkpoint.tensors)
    weights = load_weights(found, tuning.threads)
    network = Transformer(
        architecture,
        weights,
        context=architecture.context,
        capacity=tuning.chunk_size,
        slots=tuning.page_size,
        threads=tuning.threads,
    )
    hashed = hash_of_weights(found.tensors, tuning.threads)
    identity = _identity(source.name, source.revision, hashed, checkpoint.config_hash, language)
    own = {"context": architecture.context, "end_ids": [n for n in checkpoint.end_ids if n >= 0]}
    notices = [
        f"The model's generation_config.json sets {key}, which tokenglass does not apply."
        for key in unapplied_settings(checkpoint.generation_config)
    ]
    defaults = {"model": own, "generation_config": stated, "load": asked}
    return Model(Engine(network, tuning.prefix_cache_bytes), language, identity, Numerics(), defaults, notices)
