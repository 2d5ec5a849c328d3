"""`why` from the records of observed runs alone. It makes no experiment, so it claims no cause."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokenglass.api.recorded_request import was_cut_short
from tokenglass.base.errors import InputError
from tokenglass.base.wording import listed
from tokenglass.explain.divergence import Divergence, first_divergence, step_at
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.comparison import Fork
from tokenglass.explain.why.inputs import Key, RunPair
from tokenglass.explain.why.narrowing import list_edits
from tokenglass.explain.why.observed.pairing import observed_changes, other_changes, pair_observed
from tokenglass.explain.why.observed.report import ObservedComparison
from tokenglass.runs.record import Run

UNSEEN = "An endpoint's weights, template, defaults and arithmetic cannot be seen, and may change between requests."
UNASKED = "No experiment was made, and no endpoint was contacted."
ASK = "To find the cause by sending mixes of the two requests to an endpoint, add --ask URL."


def _verdict(a: Run, b: Run, changed: Sequence[Change], parted: Divergence | None) -> str:
    names = listed(change.phrase for change in changed if change.reached_model)
    if cut := [f"{side} ended as {run.stop_reason}" for side, run in (("A", a), ("B", b)) if was_cut_short(run)]:
        return f"The answers are not both whole: {listed(cut)}."
    if parted is None:
        return "The answers are the same" + (f", though the runs differ in {names}." if names else ".")
    if names:
        return f"The runs differ in {names}. The cause cannot be shown: an endpoint may also vary by itself. {parted}"
    if a.setting_sources.get("temperature") == "request" and a.settings.temperature == 0:
        return f"The same request at temperature 0 got two answers, so the endpoint does not repeat itself. {parted}"
    seed = "the same seed" if a.setting_sources.get("seed") == "request" else "no seed"
    return f"The same request, with {seed}, got two answers: by the draws, or by a change at the endpoint. {parted}"


def from_records(run_pair: RunPair, changes: Mapping[Key, Change]) -> ObservedComparison:
    (a, b), parted = run_pair.runs, first_divergence(*run_pair.runs)
    changed, fork = (*changes.values(), *other_changes(run_pair)), None
    if parted and (number := parted.step) is not None:
        fork = Fork(number, step_at(a, number), step_at(b, number))
    return ObservedComparison(
        verdict=_verdict(a, b, changed, parted),
        a=a,
        b=b,
        changed=changed,
        complete=False,
        fork=fork,
        notes=(UNSEEN, UNASKED),
        edits=list_edits(run_pair, changes, {}),
        parting=parted,
    )


def compare_observed(runs: Sequence[Run], **options: Any) -> ObservedComparison:
    """Compare two runs, refusing any of `why`'s `options` that steer experiments."""
    observed = next(run for run in runs if run.kind == "observed")
    if len(runs) == 1:
        raise InputError(
            f"Run {observed.id} was observed at an endpoint, so no experiment can show what its answer rests on. "
            "Give a second run to compare it with, or ask a local model."
        )
    for name in (name for name, value in options.items() if value):
        remedy = "Leave it out, or add --ask URL." if name in ("focus", "budget") else "Leave it out."
        raise InputError(f"{name} steers experiments, and none is made on the observed run {observed.id}. {remedy}")
    run_pair = pair_observed(*runs)
    found = from_records(run_pair, observed_changes(run_pair))
    askable = found.parting and all(run.kind == "observed" and not was_cut_short(run) for run in runs)
    return replace(found, notes=(*found.notes, ASK)) if askable else found
