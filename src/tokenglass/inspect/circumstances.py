"""What `show` says of how a run came about: what was left out, what the cache gave, and which endpoint wrote it."""

import json
from collections.abc import Iterator, Sequence

from tokenglass.base.wording import counted
from tokenglass.display.phrases import clipped
from tokenglass.runs.interventions import Intervention
from tokenglass.runs.record import Exchange, LeftOut, Reuse, Run

MOST_LISTED = 12
UNLISTED = ("model", "stream", "stream_options", "logprobs")
MATCH_ENDS = {
    "whole_prompt": "That is all but the last token, which is always computed.",
    "differs": "The match ended at {place}, where the prompt differs from the cached one.",
    "new_text": "The match ended at {place}, where the text is new to the cache.",
    "evicted": "The match ended at {place}: what follows had been cached, and was dropped to make room.",
    "no_snapshot": "More matched, but this model's layers can go on only from a snapshot. The last was at {place}.",
    "off": "The cache is off.",
}


def part_name(source: str, name: str) -> str:
    """Join a source and a name, avoiding "note note 1" and "tool tools"."""
    return name if name.partition(" ")[0] in (source, f"{source}s") else f"{source} {name}"


def left_out(parts: Sequence[LeftOut]) -> Iterator[str]:
    yield from (f"Left out: {part_name(part.source, part.name)} ({part.reason})" for part in parts[:MOST_LISTED])
    if len(parts) > MOST_LISTED:
        yield f"Left out: {len(parts) - MOST_LISTED:,} more; --json has them all."


def speed(run: Run) -> float | None:
    """Return tokens a second, where that is known. Forced tokens, as in a branch, are read in bulk and not written."""
    if run.exchange or len(run.steps) < 2 or not run.timing.generation_seconds or any(s.forced for s in run.steps):
        return None
    return (len(run.steps) - 1) / run.timing.generation_seconds


def intervened(interventions: Sequence[Intervention]) -> Iterator[str]:
    yield from (f"Intervention: {one.place}, {one.detail}" for one in interventions[:MOST_LISTED])
    if len(interventions) > MOST_LISTED:
        yield f"Interventions: {len(interventions) - MOST_LISTED:,} more; --json has them all."


def reused(cached: int | None, reuse: Reuse | None) -> Iterator[str]:
    """Say what the cache gave. An endpoint, and a run of format 1, tell only the count."""
    said = f"Reused from the cache: {counted(cached or 0, 'token')}."
    if reuse is None:
        if cached:
            yield said
        return
    if not cached and reuse.ended == "new_text":
        yield "Reused from the cache: nothing, since the prompt was new to it."
    else:
        place = f"token {cached}, in {reuse.part}" if reuse.part else f"token {cached}"
        yield f"{said} {MATCH_ENDS.get(reuse.ended, '').format(place=place)}".rstrip()
    if reuse.recomputed_tokens:
        yield f"Computed again after giving way to other runs: {counted(reuse.recomputed_tokens, 'token')}."


def observed(exchange: Exchange) -> Iterator[str]:
    attempts = f" in {exchange.attempts} attempts" if exchange.attempts > 1 else ""
    yield f"Observed at {exchange.endpoint}{attempts}. It is not exact, and the endpoint's template cannot be seen."
    given = exchange.parameters.items()
    sent = ", ".join(f"{name} {clipped(json.dumps(value), 60)}" for name, value in given if name not in UNLISTED)
    yield f"Sent: {sent or 'no settings'}. The endpoint chose the rest."
    words = {"model": exchange.served_model, "provider": exchange.provider, "fingerprint": exchange.fingerprint}
    if said := ", ".join(f"{name} {value}" for name, value in words.items() if value):
        yield f"It reports: {said}."
