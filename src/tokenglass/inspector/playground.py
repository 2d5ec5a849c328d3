"""Routes for making runs from the page: all at once, or a step at a time."""

import secrets
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from tokenglass.api.fitting import prepare_fitted
from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.recorded_request import without_origins
from tokenglass.api.token_names import token_id
from tokenglass.base.errors import InputError
from tokenglass.explain.rerun import for_model
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspect.stepper import Stepper
from tokenglass.inspector.models import HeldModels, holding
from tokenglass.inspector.responses import PREFIX, Body, StateOf, answer, with_progress
from tokenglass.inspector.state import HeldStepper, InspectorState
from tokenglass.inspector.steps import follow
from tokenglass.prompt.replies import reply_message
from tokenglass.runs.record import Document, Request, Run
from tokenglass.server.served_model import imposed_settings

router = APIRouter(prefix=PREFIX)


class PromptBody(Body):
    prompt: str
    raw: bool = False
    system: str | None = None
    after: str | None = None  # the run whose chat this prompt goes on with
    documents: dict[str, str] = Field(default_factory=dict)  # texts, by name
    settings: dict[str, Any] = Field(default_factory=dict)


class StepBody(Body):
    step: int | None = Field(None, ge=0)  # how many steps the page has


class TakeBody(StepBody):
    token: int | str | None = None


def _going_on(model: Model, run: Run, body: PromptBody) -> tuple[Request, list[str]]:
    """Return a run's request with its answer and a new message added, and notices of what does not go on."""
    if body.raw or body.system is not None or body.documents:
        raise InputError("A reply keeps its chat's system prompt and documents. To change those, start a new chat.")
    request, reply = run.request if run.trusted else without_origins(run.request), reply_message(run)
    if (messages := request.messages) is None:
        raise InputError(f"Run {run.id} continued a raw text, so it has no chat to go on with. Start a new chat.")
    if request.prefill:
        messages, reply["content"] = messages[:-1], messages[-1]["content"] + reply["content"]
    questions = sum(message["role"] == "user" for message in messages)
    same_model = model.identity.weights == run.model.weights
    kept = tuple(one for one in request.interventions if same_model and one.kind != "patch")
    notices = {
        f"Run {run.id} was answered by {run.model.name}, and this reply by {model.identity.name}.": not same_model,
        f"The patches of run {run.id}, or its interventions in another model, do not go on.": kept
        != request.interventions,
        f"The schema of run {run.id} does not hold for this reply.": request.schema is not None,
    }
    longer = replace(
        request,
        messages=(*messages, reply, {"role": "user", "content": body.prompt}),
        documents_first=request.documents_first or (bool(request.documents) and questions == 1),
        prefill=False,
        schema=None,
        tool_choice=None,
        interventions=kept,
    )
    return for_model(longer, run, model), [notice for notice, applies in notices.items() if applies]


def _prepare(model: Model, state: InspectorState, body: PromptBody) -> PreparedRequest:
    if body.after:
        request, notices = _going_on(model, state.run(body.after), body)
    else:
        documents, notices = [Document(name, text) for name, text in body.documents.items()], []
        request = model.request(body.prompt, raw=body.raw, system=body.system, documents=documents)
    imposed = imposed_settings(model)
    prepared = prepare_fitted(model, request, body.settings | imposed)
    sources = prepared.setting_sources | dict.fromkeys(imposed, "server")
    return replace(prepared, setting_sources=sources, notices=(*prepared.notices, *notices))


@router.post("/runs")
@with_progress
def generate(progress: Progress, models: HeldModels, state: StateOf, body: PromptBody) -> dict[str, Any]:
    _, model = models.first()
    return follow(state, model.start(_prepare(model, state, body)), progress)


@router.post("/walks")
@with_progress
def begin(progress: Progress, models: HeldModels, state: StateOf, body: PromptBody) -> dict[str, Any]:
    slot, model = models.first()
    prepared = _prepare(model, state, body)
    stepper = state.steppers.get(
        name := secrets.token_hex(8), lambda: HeldStepper(slot, Stepper(model, prepared))
    ).stepper
    coming = stepper.peek(lambda done, total: progress(done, total, "Reading the prompt"))
    about = {"seed": str(prepared.settings.seed), "tokens": prepared.prompt.tokens, "notices": prepared.notices}
    return {"walk": name, **about, "written": [], "coming": coming}


@router.post("/walks/{name}/take")
@with_progress
def take(progress: Progress, models: HeldModels, state: StateOf, name: str, body: TakeBody) -> dict[str, Any]:
    """Take the step that the page names. If it has been taken, as when a response was lost, say how it went."""
    stepper = models.stepper(name).stepper
    written = stepper.take(None if body.token is None else token_id(stepper.model, body.token), body.step)
    return {"written": written, "coming": stepper.peek()}


@router.post("/walks/{name}/finish")
def finish(state: StateOf, name: str, body: StepBody | None = None) -> Response:
    with holding(state) as models:
        run = state.finish(held := models.stepper(name))
    ending = {"id": run.id, "stop_reason": run.stop_reason, "stop_detail": run.stop_detail, "recorded": held.recorded}
    return answer(ending | {"written": run.steps[body.step :] if body else ()})
