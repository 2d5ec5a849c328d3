"""Following a cause that is the model's own earlier output back to the pair of requests where two traces part."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import zip_longest

from tokenglass.display.phrases import quoted
from tokenglass.explain.why.comparison import Comparison, Origin, said
from tokenglass.explain.why.edits import spoken
from tokenglass.explain.why.inputs import Inputs, Key, RunPair
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store

UNTRACED = "The model may have written that message, but the store has no run that did, so it cannot be followed back."


def _own_outputs(inputs: Inputs) -> list[Key]:
    return [key for key, value in inputs.items() if key[0] == "message" and value[0]["role"] == "assistant"]


def _earlier(run: Run, store: Store) -> Run | None:
    """Return the stored run whose reply is the last one that this run's request quotes."""
    messages = run.request.messages or ()
    last = max(n for n, message in enumerate(messages) if message["role"] == "assistant")
    stored = (store.get(entry.id) for entry in store.runs(limit=200) if entry.started <= run.timing.started)
    quoted = messages[:last], spoken(messages[last : last + 1])
    return next((other for other in stored if (other.request.messages, said(other)) == quoted), None)


def _trace(run: Run, steps: int, store: Store) -> list[Run] | None:
    """Return a run and the `steps` that led to it, the earliest first. None if the store lacks one."""
    runs = [run]
    for _ in range(steps):
        if (earlier := _earlier(runs[0], store)) is None:
            return None
        runs.insert(0, earlier)
    return runs


def with_origin(
    found: Comparison, run_pair: RunPair, causes: Collection[Key], explain: Callable[[tuple[Run, Run]], Comparison]
) -> Comparison:
    """If a cause is an earlier reply, or a call with its result, explain the two requests that got those replies."""
    outputs = [_own_outputs(inputs) for inputs in run_pair.inputs]
    if (first := min((key for own in outputs for key in own if key in causes), default=None)) is None:
        return found
    store = Store()
    a, b = (
        _trace(run, sum(key >= first for key in own), store) for run, own in zip(run_pair.runs, outputs, strict=True)
    )
    if a is None or b is None or "observed" in (a[0].kind, b[0].kind):
        return replace(found, notes=(*found.notes, UNTRACED))
    there = explain((a[0], b[0]))
    if there.fork is None:
        return replace(
            found,
            notes=(
                *found.notes,
                f"Runs {a[0].id} and {b[0].id} wrote the same, so the application made that difference.",
            ),
        )
    chain = tuple(zip_longest(a, b))
    origin = Origin(there.origin.comparison, there.origin.chain[:-1] + chain) if there.origin else Origin(there, chain)
    wrote = f"A wrote {quoted(said(origin.a))} and B {quoted(said(origin.b))}"
    verdict = f"{origin.comparison.verdict} That is where the traces part: {wrote}. From there: {found.verdict}"
    blamed = [cause.name for cause in origin.causes]
    cleared = tuple(change for change in found.did_not_matter if change.name not in blamed)
    return replace(found, verdict=verdict, origin=origin, did_not_matter=cleared, notes=(*there.notes, *found.notes))
