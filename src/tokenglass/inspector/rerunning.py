"""Routes for editing a run's request and asking it again."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field, Strict

from tokenglass.base.errors import InputError
from tokenglass.explain.rerun import start_rerun
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspector.models import HeldModels
from tokenglass.inspector.responses import PREFIX, Body, StateOf, answer, with_progress
from tokenglass.inspector.steps import follow
from tokenglass.prompt.editing import texts_of, with_texts
from tokenglass.runs.interventions import as_interventions
from tokenglass.server.served_model import imposed_settings

router = APIRouter(prefix=PREFIX)


class RerunBody(Body):
    texts: dict[Annotated[int, Strict(False)], str] = Field(default_factory=dict)  # the edited ones, by their place
    interventions: list[dict[str, Any]] = Field(default_factory=list)  # besides the run's own
    load: bool = False  # the user has asked for the run's model to be loaded


@router.get("/runs/{name}/texts")
def texts(state: StateOf, name: str) -> Response:
    return answer([{"name": own, "text": text} for own, text in texts_of(state.run(name).request)])


@router.post("/runs/{name}/rerun")
@with_progress
def rerun(progress: Progress, models: HeldModels, state: StateOf, name: str, body: RerunBody) -> dict[str, Any]:
    request = with_texts((run := state.run(name)).request, body.texts)
    request = replace(request, interventions=as_interventions([*request.interventions, *body.interventions]))
    if run.exchange:
        raise InputError(f"The page contacts no endpoint. Use `tokenglass rerun {run.id} --endpoint URL`.")
    model = models.of(run, asked=body.load, progress=progress)
    imposed = {name: most for name, most in imposed_settings(model).items() if most < getattr(run.settings, name)}
    return follow(state, start_rerun(run, request, model, imposed), progress)
