"""`why`: of two runs, what made their answers differ; of one, what its answer rests on."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack, overload

from tokenglass.api.recorded_model import ModelRef, require_exact
from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid
from tokenglass.explain.why.attribution.attribute import attribute
from tokenglass.explain.why.attribution.report import Attribution
from tokenglass.explain.why.compare import compare
from tokenglass.explain.why.comparison import Comparison
from tokenglass.explain.why.experiments import Progress
from tokenglass.explain.why.observed import compare_observed
from tokenglass.runs.lookup import RunRef, open_run

BUDGET, LARGEST_BUDGET = 64, 100_000


class _Options(TypedDict, total=False):
    model: ModelRef | Sequence[ModelRef] | None
    focus: str | None
    narrow: str | None
    first_fork: bool
    budget: int
    threads: int | None
    progress: Progress | None


@overload
def why(run: RunRef, other: None = None, **options: Unpack[_Options]) -> Attribution: ...
@overload
def why(run: RunRef, other: RunRef, **options: Unpack[_Options]) -> Comparison: ...
def why(
    run: RunRef,
    other: RunRef | None = None,
    *,
    model: ModelRef | Sequence[ModelRef] | None = None,
    focus: str | None = None,
    narrow: str | None = None,
    first_fork: bool = False,
    budget: int = BUDGET,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Attribution | Comparison:
    """Explain by experiment. Nothing is stored: the experiments come back in the result's `runs`.

    `model` gives one or more models in place of those that the runs name. Of two runs, it explains the words
    that the inputs moved most, or else `focus`, some words of an answer, or the `first_fork`, where the answers part.
    `narrow` names the part of one run to cut into sentences. `progress(done, total, what)` hears of each experiment.
    """
    if type(budget) is not int or not 1 <= budget <= LARGEST_BUDGET:
        raise invalid("budget", budget, f"a number of experiments from 1 to {LARGEST_BUDGET:,}")
    if focus is not None and not (isinstance(focus, str) and focus):
        raise invalid("focus", focus, "some words of an answer")
    if first_fork and (focus or other is None):
        raise InputError("first_fork asks where two answers part. Give two runs and no focus, or leave it out.")
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [] if model is None else [model]
    runs = [open_run(run)] if other is None else [open_run(run), open_run(other)]
    if any(record.kind == "observed" for record in runs):
        return compare_observed(
            runs,
            model=models,
            focus=focus,
            narrow=narrow,
            first_fork=first_fork,
            threads=threads,
            budget=budget != BUDGET,
        )
    for record in runs:
        require_exact(record)
    progress = progress or (lambda done, total, what: None)
    if other is None:
        if len(models) > 1:
            raise InputError("One run was made by one model. Give one model, or a second run.")
        return attribute(runs[0], models[0] if models else None, focus, narrow, budget, threads, progress)
    if narrow is not None:
        raise InputError("narrow cuts a part of one run into sentences. Give one run, or leave narrow out.")
    return compare((runs[0], runs[1]), models, focus, first_fork, budget, threads, progress)
