"""The models that a server was given, the names that they answer to, and each one's share of the memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import psutil

from tokenglass.api.embedder_plan import DEFAULT_EMBEDDER
from tokenglass.api.embedding import Embedder, is_embedder, load_embedder
from tokenglass.api.footprint import Footprint, embedder_footprint, footprint, footprint_of
from tokenglass.api.loading import load
from tokenglass.api.model import Model
from tokenglass.api.names import DEFAULT_MODEL, model_name
from tokenglass.api.pool import Lease, ModelPool, Slot
from tokenglass.base.errors import InputError
from tokenglass.base.wording import listed
from tokenglass.kernels.machine import available_memory
from tokenglass.runs.record import Identity, Numerics
from tokenglass.runs.store.cap import size_text
from tokenglass.server.errors import ApiError
from tokenglass.text.visible import harmless

HEADROOM = 100 << 20  # for the kernels' code and the requests under way
EXAMPLES = {"chat model": DEFAULT_MODEL, "embedding model": DEFAULT_EMBEDDER, "model": DEFAULT_MODEL}
M = TypeVar("M", bound=Model | Embedder)


@dataclass(eq=False)
class Offer(Generic[M]):
    """A model that requests may name."""

    name: str
    footprint: Footprint
    slot: Slot[M]
    identity: Identity | None = None  # these two are known once it has been loaded
    numerics: Numerics | None = None

    def use(self, lease: Lease) -> M:
        model = lease.use(self.slot)
        self.identity, self.numerics = model.identity, model.numerics if isinstance(model, Model) else None
        return model


@dataclass(frozen=True)
class Catalog:
    pool: ModelPool = field(default_factory=ModelPool)
    chat: Sequence[Offer[Model]] = ()
    embedders: Sequence[Offer[Embedder]] = ()
    loading: Mapping[str, Any] = field(default_factory=dict)  # arguments of `load` for any other model of the pool

    @property
    def offers(self) -> list[Offer[Any]]:
        return [*self.chat, *self.embedders]

    def named(self, name: str) -> Offer[Any] | None:
        return _named(self.offers, name)

    def chat_model(self, name: str | None) -> Offer[Model]:
        return self._chosen(self.chat, name, "chat model")

    def embedder(self, name: str | None) -> Offer[Embedder]:
        return self._chosen(self.embedders, name, "embedding model")

    def any_model(self, name: str | None) -> Offer[Any]:
        return self.named(name or "") or self._chosen(self.chat or self.offers, name, "model")

    def _chosen(self, offers: Sequence[Offer[M]], name: str | None, kind: str) -> Offer[M]:
        """With one model of a kind, any name means it. A request that names none gets the first."""
        if offers and (len(offers) == 1 or not name):
            return offers[0]
        if name and (found := _named(offers, name)):
            return found
        if not offers:
            remedy = f"Add one when you start it, as with -m {EXAMPLES[kind]}."
            raise ApiError(404, f"This server has no {kind}. {remedy}", "model_not_found", "model")
        message = f"This server has no {kind} named {name!r:.80}. Name {listed([o.name for o in offers], 'or')}."
        raise ApiError(404, message, "model_not_found", "model")


def _named(offers: Sequence[Offer[M]], name: str) -> Offer[M] | None:
    """Find a model by its name, or else by the end of it, in any case and with or without Ollama's :latest."""

    def plain(text: str) -> str:
        return "/" + text.lower().replace("\\", "/").removesuffix(":latest").removeprefix("ollama:")

    found = [offer for offer in offers if offer.name == name]
    found = found or [offer for offer in offers if plain(offer.name).endswith(plain(name))]
    return found[0] if len(found) == 1 else None


def other_model_notices(asked: str | None, answering: str) -> list[str]:
    if not asked or asked == answering:
        return []
    return [harmless(f"The request named the model {asked[:200]}, and {answering} answered.")]


def catalog_of(model: Model, name: str | None = None, embedder: Embedder | None = None) -> Catalog:
    """Offer one model, and any embedder, that their owner has loaded."""
    pool, identity = ModelPool(), model.identity
    slot = pool.add(Slot(identity.name, 0, None, model))
    chat = [Offer(name or identity.name, footprint_of(model), slot, identity, model.numerics)]
    if embedder is None:
        return Catalog(pool, chat)
    own = embedder.identity
    about = Footprint(own.name, own.revision, 0, 0, embedder.context)
    return Catalog(pool, chat, [Offer(own.name, about, pool.add(Slot(own.name, 0, None, embedder)), own)])


def plan_catalog(
    models: Sequence[str | None],
    names: Sequence[str],
    loading: Mapping[str, Any],
    memory_limit: int | None,
    cache_limit: int | None,
    prefix_cache: int,
) -> Catalog:
    """Check and download the models, and share out the memory that this process has not taken. None is loaded.

    `loading` is for the chat models. The embedders take only its threads, unless they are all that is served.
    """
    embeds = [is_embedder(model_name(model), loading.get("revision")) for model in models]
    options = [
        {"threads": loading.get("threads")} if embedding and not all(embeds) else loading for embedding in embeds
    ]
    footprints = [
        (embedder_footprint if embedding else footprint)(model, **own)
        for model, embedding, own in zip(models, embeds, options, strict=True)
    ]
    names = names or [one.name for one in footprints]
    for twice in (name for name in names if names.count(name) > 1):
        raise InputError(f"Two models would be called {twice}. Give each model once, and no --name twice.")
    memory = memory_limit and memory_limit - psutil.Process().memory_info().rss - HEADROOM
    free, caches = available_memory() if memory is None else memory, sum(one.has_cache for one in footprints)
    pool, chat, embedders = ModelPool(), list[Offer[Model]](), list[Offer[Embedder]]()
    for name, model, embedding, own, needs in zip(names, models, embeds, options, footprints, strict=True):
        cache = _cache_for(name, needs, memory, cache_limit, free // (3 * max(1, caches)))
        # With the commit named, a later load asks nothing of the hub.
        pinned = {"name": needs.name, "revision": needs.revision} if needs.revision else {"name": model}
        arguments = {**own, **pinned, "cache_limit_bytes": cache or None, "prefix_cache_bytes": prefix_cache}
        loader: Any = partial(load_embedder if embedding else load, **arguments)
        offer: Offer[Any] = Offer(name, needs, pool.add(Slot(needs.name, needs.bytes + cache, loader)))
        (embedders if embedding else chat).append(offer)
    pool.budget = max(free, *(slot.size for slot in pool.slots))
    others = {"threads": loading.get("threads"), "cache_limit_bytes": cache_limit or free // (3 * (caches + 1))}
    return Catalog(pool, chat, embedders, others)


def _cache_for(name: str, needs: Footprint, memory: int | None, asked: int | None, share: int) -> int:
    """Return the limit of a model's cache, and refuse a model that would not fit in `memory` even alone."""
    asked, share = (asked, share) if needs.has_cache else (None, 0)
    if memory is not None and needs.bytes + (asked or 1) > memory:
        need = size_text(needs.bytes + (asked or 0)) + (" with its cache" if asked else "")
        raise InputError(f"{name} needs {need}, and --memory-limit leaves {size_text(max(0, memory))}. Raise it.")
    return asked or (share if memory is None else min(share, memory - needs.bytes))
