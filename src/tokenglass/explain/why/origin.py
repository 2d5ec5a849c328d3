"""Following a cause that is the model's own earlier output back to the pair of requests where two traces part."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import zip_longest

from tokenglass.display.phrases import quoted
from tokenglass.explain.why.comparison import Comparison, Origin, said
from tokenglass.explain.why.inputs import Inputs, Key, RunPair
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store

MOST_READ = 50  # earlier runs of a trace, in search of a pasted answer
UNTRACED = "The model may have written that message, but the store has no run that did, so it cannot be followed back."


def _own_outputs(inputs: Inputs) -> list[Key]:
    return [key for key, value in inputs.items() if key[0] == "message" and value[0]["role"] == "assistant"]


def _leading_to(run: Run, steps: int, store: Store) -> list[Run] | None:
    """Return a run and the `steps` that led to it, the earliest first. None if the store lacks one."""
    runs = [run]
    for _ in range(steps):
        if (earlier := store.previous(runs[0])) is None:
            return None
        runs.insert(0, earlier)
    return runs


def _pasted(run: Run, texts: Sequence[str], store: Store) -> list[Run] | None:
    """Return the trace's latest run whose answer was pasted into this one as one of `texts`, and then this one."""
    if run.id not in (members := store.trace_members(run.id)):
        return None
    for earlier in map(store.get, reversed(members[: members.index(run.id)][-MOST_READ:])):
        answer = (earlier.reply.content if earlier.reply else earlier.text).strip()
        if answer and answer in run.prompt.text and any(text in answer or answer in text for text in texts if text):
            return [earlier, run]
    return None


def with_origin(
    found: Comparison, run_pair: RunPair, causes: Collection[Key], explain: Callable[[tuple[Run, Run]], Comparison]
) -> Comparison:
    """If a cause is an earlier reply, or a call with its result, explain the two requests that got those replies."""
    outputs, store = [_own_outputs(inputs) for inputs in run_pair.inputs], Store()
    if (first := min((key for own in outputs for key in own if key in causes), default=None)) is not None:
        steps = [sum(key >= first for key in own) for own in outputs]
        a, b = (_leading_to(run, count, store) for run, count in zip(run_pair.runs, steps, strict=True))
    elif deciding := [edit for edit in found.edits if edit.cause and found.a.request.trace]:
        a = _pasted(found.a, [edit.before.strip() for edit in deciding], store)
        b = _pasted(found.b, [edit.after.strip() for edit in deciding], store)
        if a is None or b is None:
            return found
    else:
        return found
    if a is None or b is None or "observed" in (a[0].kind, b[0].kind):
        return replace(found, notes=(*found.notes, UNTRACED))
    there = explain((a[0], b[0]))
    if there.fork is None:
        note = f"Runs {a[0].id} and {b[0].id} wrote the same, so the application made that difference."
        return replace(found, notes=(*found.notes, note))
    chain = tuple(zip_longest(a, b))
    origin = Origin(there.origin.comparison, there.origin.chain[:-1] + chain) if there.origin else Origin(there, chain)
    wrote = f"A wrote {quoted(said(origin.a))} and B {quoted(said(origin.b))}"
    verdict = f"{origin.comparison.verdict} That is where the traces part: {wrote}."
    notes = (f"Of the last two requests: {found.verdict}", *there.notes, *found.notes)
    blamed = [cause.name for cause in origin.causes]
    cleared = tuple(change for change in found.did_not_matter if change.name not in blamed)
    return replace(found, verdict=verdict, origin=origin, did_not_matter=cleared, notes=notes)
