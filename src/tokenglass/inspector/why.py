"""The route for `why`, of one run or two."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from tokenglass.api.model import Model
from tokenglass.base.errors import ModelError
from tokenglass.explain.why.experiments import Progress
from tokenglass.explain.why.target import first_fork
from tokenglass.explain.why.why import why
from tokenglass.inspector.export import export
from tokenglass.inspector.models import HeldModels, must_ask
from tokenglass.inspector.records import why_data
from tokenglass.inspector.responses import PREFIX, Body, StateOf, with_progress
from tokenglass.runs.record import Run

router = APIRouter(prefix=PREFIX)


class WhyBody(Body):
    runs: list[str] = Field(min_length=1, max_length=2)
    focus: str | None = None
    narrow: str | None = None
    first_fork: bool = False
    budget: int | None = None
    inside: bool = False
    load: bool = False  # the user has asked for the runs' models to be loaded
    export: bool = False  # answer with the one-file page


def _computes(runs: list[Run]) -> bool:
    """Whether `why` needs models. Answers that never diverge need them only to measure a cost of quantising."""
    if any(run.kind != "exact" for run in runs):
        return False
    return len(runs) == 1 or first_fork(runs[0], runs[1]) is not None or runs[0].numerics != runs[1].numerics


def _models(models: HeldModels, runs: list[Run], progress: Progress) -> list[Model]:
    found = []
    for run in runs:
        with suppress(ModelError):  # `why` says what it could not test without that model
            found.append(models.of(run, asked=True, progress=progress))
    return list(dict.fromkeys(found))


@router.post("/why")
@with_progress
def explain(progress: Progress, models: HeldModels, state: StateOf, body: WhyBody) -> dict[str, Any]:
    runs = [state.run(name) for name in body.runs]
    needed = runs if body.inside or _computes(runs) else []
    if not body.load and (unasked := [run.id for run in needed if must_ask(state, run)]):
        return {"unasked": unasked}
    options = body.model_dump(include={"focus", "narrow", "first_fork", "budget", "inside"})
    given = _models(models, needed, progress)
    report = why(*runs, model=given or None, progress=progress, loader=models.load, **options)
    if body.inside:
        return dict(report.to_data())
    if body.export:
        return {"page": export(runs, why_data(report, runs))}
    for experiment in getattr(report, "runs", ()):
        state.keep(experiment, about=runs)
    return why_data(report, runs)
