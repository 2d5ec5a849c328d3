"""Finding, sizing and loading an embedder by its name, also as the ranker of passages and notes."""

import os
from dataclasses import fields
from functools import lru_cache
from typing import Any, TypeAlias

from tokenglass.api.embedder import Embedder, Embeddings
from tokenglass.api.embedder_plan import (
    DECODER_BATCH,
    DEFAULT_EMBEDDER,
    modules_of,
    needs_encoder,
    no_pooling,
    plan_encoder,
)
from tokenglass.api.load_plan import Variant, plan_load
from tokenglass.api.loading import CHUNK_SIZE, PREFIX_CACHE_BYTES, load
from tokenglass.api.model import Model
from tokenglass.api.names import table_path
from tokenglass.base.errors import ModelError
from tokenglass.base.validate import invalid
from tokenglass.checkpoints.finding import AnyCheckpoint, find_checkpoint
from tokenglass.checkpoints.sentence_modules import has_modules
from tokenglass.models.weights import bytes_in_memory
from tokenglass.prompt.retrieval.meaning import Ranker
from tokenglass.runs.record import Identity

__all__ = ["Embedder", "EmbedderLike", "Embeddings", "embedder_bytes", "is_embedder", "load_embedder", "ranker_for"]
Name = str | os.PathLike[str]
EmbedderLike: TypeAlias = Embedder | Model | Name | None


def is_embedder(name: Name, revision: str | None = None) -> bool:
    """Whether a model is an encoder or states a pooling, by its small files. It may still be refused at load."""
    if table_path(os.fspath(name)):
        return False
    checkpoint = find_checkpoint(os.fspath(name), revision)
    return has_modules(checkpoint) or needs_encoder(checkpoint)


def _supported(name: Name, revision: str | None) -> AnyCheckpoint:
    if table_path(os.fspath(name)):
        raise no_pooling(os.fspath(name))
    modules_of(checkpoint := find_checkpoint(os.fspath(name), revision))
    return checkpoint


def load_embedder(name: Name | None = None, *, revision: str | None = None, **options: Any) -> Embedder:
    """Load an embedding model, with the options of `load`. Any other model is refused before its weights are read."""
    if not isinstance(name := DEFAULT_EMBEDDER if name is None else name, str | os.PathLike):
        raise invalid("An embedder", name, "a hub name or a folder")
    _supported(name, revision)
    return load(name, revision=revision, **options).as_embedder()


def embedder_bytes(name: Name, revision: str | None = None, **options: Any) -> int:
    """Estimate the memory of an embedder's weights and buffers, given the options of `load`. No weights are read.

    A decoder's cache counts as its limit, or without one as the prefix cache and one batch. Longer inputs take more.
    """
    checkpoint, context = _supported(name, revision), options.get("context")
    variant = Variant(**{field.name: options.get(field.name) for field in fields(Variant)})
    if needs_encoder(checkpoint):
        return plan_encoder(checkpoint, variant, context, options.get("chunk_size", CHUNK_SIZE)).bytes
    plan = plan_load(checkpoint, variant, context, skip_memory_check=True)
    usual = options.get("prefix_cache_bytes", PREFIX_CACHE_BYTES) + plan.page_shape(DECODER_BATCH).bytes
    return int(bytes_in_memory(plan.weight_map, plan.kinds) + (options.get("cache_limit_bytes") or usual))


class _PortableRanker(Ranker):
    """It travels to a worker by its embedder's name."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _ranker_in_a_worker, (self.embedder.identity,)


@lru_cache(maxsize=1)
def _ranker_in_a_worker(identity: Identity) -> Ranker:
    embedder = load_embedder(identity.name, revision=identity.revision, threads=1)
    if embedder.identity != identity:
        raise ModelError(f"A worker's {identity.name} differs from the embedder given. Give the embedder by its name.")
    return Ranker(embedder)


def ranker_for(embedder: EmbedderLike) -> Ranker | None:
    """Return what ranks by meaning with an embedder that is named or loaded. None leaves the ranking to words."""
    if embedder is None:
        return None
    if isinstance(embedder, Model):
        embedder = embedder.as_embedder()
    return _PortableRanker(embedder if isinstance(embedder, Embedder) else load_embedder(embedder))
