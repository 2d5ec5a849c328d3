"""`why`: of two runs, what made their answers differ; of one, what its answer rests on."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from tokenglass.api.loading import load
from tokenglass.api.recorded_model import Loader, ModelRef, require_exact
from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid
from tokenglass.explain.why.attribution.attribute import attribute
from tokenglass.explain.why.attribution.report import Attribution
from tokenglass.explain.why.compare import compare
from tokenglass.explain.why.comparison import Comparison
from tokenglass.explain.why.experiments import Progress
from tokenglass.explain.why.inside import InsideComparison, compare_inside
from tokenglass.explain.why.observed.asking import compare_by_asking
from tokenglass.explain.why.observed.compare import compare_observed
from tokenglass.remote.endpoint import endpoint_at
from tokenglass.runs.lookup import RunRef, open_run

BUDGET, REQUESTS, LARGEST_BUDGET = 64, 200, 100_000


class _Options(TypedDict, total=False):
    model: ModelRef | Sequence[ModelRef] | None
    focus: str | None
    narrow: str | None
    first_fork: bool
    budget: int | None
    threads: int | None
    progress: Progress | None
    ask: str | None
    key_env: str | None
    timeout: float | None
    loader: Loader


@overload
def why(run: RunRef, other: None = None, **options: Unpack[_Options]) -> Attribution: ...
@overload
def why(run: RunRef, other: RunRef, **options: Unpack[_Options]) -> Comparison: ...
@overload
def why(run: RunRef, other: RunRef, *, inside: Literal[True], **options: Unpack[_Options]) -> InsideComparison: ...
def why(
    run: RunRef,
    other: RunRef | None = None,
    *,
    model: ModelRef | Sequence[ModelRef] | None = None,
    focus: str | None = None,
    narrow: str | None = None,
    first_fork: bool = False,
    budget: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    ask: str | None = None,
    key_env: str | None = None,
    timeout: float | None = None,
    loader: Loader = load,
    inside: bool = False,
) -> Attribution | Comparison | InsideComparison:
    """Explain by experiment. Nothing is stored: the experiments come back in the result's `runs`.

    `model` gives one or more models in place of those that the runs name. Of two runs, it explains the words
    that the inputs moved most, or else `focus`, some words of an answer, or the `first_fork`, where the answers part.
    `narrow` names the part of one run to cut into sentences. `progress(done, total, what)` hears of each experiment.
    `loader` stands in for `load`, for any other model that a comparison needs.

    `ask` is the URL of an endpoint at which to experiment on two observed runs, with `key_env` and `timeout` as in
    `connect`. `budget` is then the most requests to send (200), and otherwise the most experiments (64).

    `inside` patches the second run's activations into the first's, to show which layers, positions and heads carry
    the change. `budget` is then the most patches, and by default follows from the length of the prompts.
    """
    stated = budget
    if budget is None:
        budget = BUDGET if ask is None else REQUESTS
    if type(budget) is not int or not 1 <= budget <= LARGEST_BUDGET:
        raise invalid("budget", budget, f"a number of experiments from 1 to {LARGEST_BUDGET:,}")
    if focus is not None and not (isinstance(focus, str) and focus):
        raise invalid("focus", focus, "some words of an answer")
    if first_fork and (focus or other is None):
        raise InputError("first_fork asks where two answers part. Give two runs and no focus, or leave it out.")
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [] if model is None else [model]
    runs = [open_run(run)] if other is None else [open_run(run), open_run(other)]
    progress = progress or (lambda done, total, what: None)
    local = {"model": models, "narrow": narrow, "first_fork": first_fork, "threads": threads}
    if inside and (other is None or ask is not None or narrow is not None or models[1:]):
        raise InputError(
            "--inside compares two runs of one local model. Give two runs, and neither --ask nor --narrow."
        )
    if ask is not None:
        return compare_by_asking(runs, endpoint_at(ask, key_env, timeout), focus, budget, progress, **local)
    if key_env is not None or timeout is not None:
        raise InputError("key_env and timeout are about an endpoint. Name it with --ask (in Python, ask=).")
    if not inside and any(record.kind == "observed" for record in runs):
        return compare_observed(runs, **local, focus=focus, budget=budget != BUDGET)
    for record in runs:
        require_exact(record)
    if inside:
        return compare_inside(runs, models[0] if models else None, focus, first_fork, stated, threads, progress, loader)
    if other is None:
        if len(models) > 1:
            raise InputError("One run was made by one model. Give one model, or a second run.")
        return attribute(runs[0], models[0] if models else None, focus, narrow, budget, threads, progress)
    if narrow is not None:
        raise InputError("narrow cuts a part of one run into sentences. Give one run, or leave narrow out.")
    return compare((runs[0], runs[1]), models, focus, first_fork, budget, threads, progress, loader)
