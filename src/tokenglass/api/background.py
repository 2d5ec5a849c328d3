"""Running many requests at once: for a server, which cannot wait on the engine, and for batches."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Protocol

from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.stream import Stream
from tokenglass.base.errors import InputError
from tokenglass.engine.admission import MOST_ACTIVE
from tokenglass.engine.driver import Driver
from tokenglass.engine.generation import Generation
from tokenglass.engine.task import ScoreTask
from tokenglass.sampling.sampler import TokenScore

FULL_BATCH = MOST_ACTIVE  # runs that the engine computes at a time


class Pending(Protocol):
    """Work that the engine has been given. `Stream.watch` explains its use."""

    wake: Callable[[], object]
    abandoned: bool
    stop_reason: str | None
    stop_detail: str | None
    schema_failed: bool


def driving(model: Model) -> AbstractContextManager[object]:
    """Run the model's passes on a thread of their own while the block lasts."""
    return Driver(model.engine)


def submit_scoring(
    model: Model, prepared: PreparedRequest, top: int, watch: Callable[[Pending], object]
) -> list[TokenScore]:
    """Start to score a prompt's ids but the first. `watch` gets the work first; the list is whole once it stops."""
    task = ScoreTask(prepared.prompt.ids, 1, model.token_ids, top)
    task.edits = prepared.edits
    watch(task)
    model.engine.submit(task)
    return task.scores


def wait_for_any(model: Model, streams: Collection[Stream]) -> set[Stream]:
    """Run passes until some of the streams have ended, and return those."""
    generations = {stream: stream.watch(lambda: None) for stream in streams}
    while not (ended := {stream for stream, generation in generations.items() if generation.stop_reason}):
        model.engine.turn()
    return ended


def abandon(model: Model, stream: Stream) -> None:
    """Stop an answer without making its run."""
    model.engine.cancel(stream.watch(lambda: None))


def live_generations(model: Model) -> list[Generation]:
    return [task for task in model.engine.tasks if isinstance(task, Generation)]


def usable_context(model: Model) -> int:
    """Return the model's context, or as much of it as the cache's limit holds, so that any run fits alone."""
    if not (cache := model.engine.cache).most_positions:
        least = cache.shape.bytes + cache.shape.state_bytes
        raise InputError(f"The cache's limit is less than one page, of {least:,} bytes. Raise it.")
    return min(cache.most_positions, model.context)


def gauges(model: Model) -> list[tuple[str, str, Callable[[], float]]]:
    """Return the engine's load as gauges, each with its name, its meaning and a function that reads it."""
    engine, cache = model.engine, model.engine.cache
    return [
        ("num_requests_running", "Runs being computed.", lambda: sum(task.running for task in engine.tasks)),
        ("num_requests_waiting", "Runs that wait.", lambda: sum(not task.running for task in engine.tasks)),
        ("kv_cache_usage_perc", "The share of the limit held, 0 to 1.", lambda: cache.held_bytes / cache.limit_bytes),
        ("kv_cache_pages_held", "Pages that runs hold.", lambda: cache.held),
        ("kv_cache_pages_idle", "Pages kept for their prefixes.", lambda: cache.idle),
        ("kv_cache_pages_limit", "The most pages, held and idle.", lambda: cache.most_pages),
    ]
