"""Which tasks hold pages. They get in as they arrived, and under memory pressure the latest gives way."""

from collections.abc import Sequence

from tokenglass.base.prefix import common_length
from tokenglass.engine.cache import PageCache
from tokenglass.engine.task import Task

MOST_ACTIVE = 32  # further tasks wait, and hold no pages
WORTH_WAITING_FOR = 8  # ids


def admit(tasks: Sequence[Task], cache: PageCache) -> list[Task]:
    """Let in the tasks whose prompts fit, each with what the prefix cache has for it. Returns all that are in."""
    promised = sum(cache.lacking(task.blocks, len(task.progress.ids)) for task in tasks[:MOST_ACTIVE] if task.running)
    for number, task in enumerate(tasks[:MOST_ACTIVE]):
        if task.running or (cache.shares and _follows(task, tasks[:number])):
            continue
        progress = task.progress
        cache.reuse(task.blocks, task.keys, progress.wanted_from)
        if number and cache.held_bytes + promised + cache.lacking(task.blocks, len(progress.ids)) > cache.limit_bytes:
            cache.release(task.blocks)
            break
        if not number:
            make_room(task, progress.wanted_from + 1, tasks, cache)
        if not task.stop_reason:
            _start(task, cache)
            promised += cache.lacking(task.blocks, len(progress.ids))
    return [task for task in tasks[:MOST_ACTIVE] if task.running and not task.stop_reason]


def _follows(task: Task, earlier: Sequence[Task]) -> bool:
    """Whether an earlier task is about to compute this one's prefix, which then need not be computed twice."""
    progress = task.progress
    if task.leader is None:
        reading = [other for other in earlier if other.progress.computed <= other.progress.wanted_from]
        alike = [min(common_length(task.keys, t.keys), t.progress.wanted_from + 1) for t in reading]
        most = max(alike, default=0)
        shared = min(most, progress.wanted_from)
        if not shared or shared < min(WORTH_WAITING_FOR, progress.wanted_from):
            return False
        task.leader = reading[alike.index(most)], shared
        task.leader[0].blocks.marks.add(shared)
    leader, shared = task.leader
    return not leader.stop_reason and leader.progress.computed < shared


def _start(task: Task, cache: PageCache) -> None:
    progress = task.progress
    try:
        progress.computed, ended = cache.borrow(task.blocks, task.keys, progress.wanted_from)
    except MemoryError:
        task.stop("error", out_of_memory(progress.wanted_from))
        return
    if task.match_ended is None:
        task.cached, task.match_ended = progress.computed, ended
    else:
        task.recomputed += max(0, task.reached - progress.computed)
    task.running, task.leader = True, None


def out_of_memory(position: int) -> str:
    return f"Memory ran out at position {position:,}. Use a shorter text, or free some memory."


def make_room(task: Task, positions: int, tasks: Sequence[Task], cache: PageCache) -> bool:
    """Take pages from later tasks until this one can grow. False if it must wait for earlier ones, or has failed."""
    while cache.held_bytes + cache.lacking(task.blocks, positions) > cache.limit_bytes:
        latest = next((other for other in reversed(tasks) if other.blocks.pages or other is task), task)
        if latest is not task:
            _preempt(latest, cache)
            continue
        if not any(other.blocks.pages for other in tasks if other is not task):
            most = cache.most_positions
            task.stop("error", f"The cache's memory limit holds {most:,} tokens, and this run needs more. Raise it.")
        return False
    return True


def _preempt(task: Task, cache: PageCache) -> None:
    """Free a task's pages, to be recomputed later with the same bits."""
    progress = task.progress
    cache.release(task.blocks, spoiled=task.stop_reason == "error")
    task.running, task.reached = False, progress.computed
    progress.wanted_from, progress.computed = max(progress.wanted_from, progress.computed), 0
