"""Finding, sizing and loading an embedder by its name."""

import os
from typing import Any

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
from tokenglass.api.names import table_path
from tokenglass.base.validate import invalid
from tokenglass.checkpoints.finding import AnyCheckpoint, find_checkpoint
from tokenglass.checkpoints.sentence_modules import has_modules
from tokenglass.models.weights import bytes_in_memory

__all__ = ["Embedder", "Embeddings", "embedder_bytes", "is_embedder", "load_embedder"]
Name = str | os.PathLike[str]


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
    variant = Variant(**{key: options.get(key) for key in ("quantize", "cache_type", "adapter", "rotary")})
    if needs_encoder(checkpoint):
        return plan_encoder(checkpoint, variant, context, options.get("chunk_size", CHUNK_SIZE)).bytes
    plan = plan_load(checkpoint, variant, context, skip_memory_check=True)
    usual = options.get("prefix_cache_bytes", PREFIX_CACHE_BYTES) + plan.page_shape(DECODER_BATCH).bytes
    return int(bytes_in_memory(plan.weight_map, plan.kinds) + (options.get("cache_limit_bytes") or usual))
