"""Routes for making runs from the page: all at once, or a step at a time."""

import secrets
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from tokenglass.api.fitting import prepare_fitted
from tokenglass.api.model import Model
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.token_names import token_id
from tokenglass.base.errors import InputError
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspect.stepper import Stepper
from tokenglass.inspector.models import HeldModels, holding
from tokenglass.inspector.responses import PREFIX, Body, StateOf, answer, with_progress
from tokenglass.inspector.state import InspectorState
from tokenglass.inspector.steps import follow
from tokenglass.prompt.messages import Message
from tokenglass.prompt.replies import reply_message
from tokenglass.runs.record import Document, Run
from tokenglass.server.served_model import imposed_settings

router = APIRouter(prefix=PREFIX)


class PromptBody(Body):
    prompt: str
    raw: bool = False
    system: str | None = None
    after: str | None = None  # the run whose chat this prompt goes on with
    documents: dict[str, str] = Field(default_factory=dict)  # texts, by name
    settings: dict[str, Any] = Field(default_factory=dict)


class TakeBody(Body):
    token: int | str | None = None


def _chat_after(run: Run, body: PromptBody) -> list[Message]:
    request = run.request
    if body.raw or body.system is not None:
        raise InputError("A reply is a message under its chat's own system prompt. To change that, start a new chat.")
    if request.messages is None or request.documents or request.notes or request.tools or request.prefill:
        raise InputError(f"Run {run.id} is not a plain chat, so the playground cannot go on with it. Start a new chat.")
    return [*request.messages, reply_message(run), {"role": "user", "content": body.prompt}]


def _prepare(model: Model, state: InspectorState, body: PromptBody) -> PreparedRequest:
    documents = [Document(name, text) for name, text in body.documents.items()]
    prompt = _chat_after(state.run(body.after), body) if body.after else body.prompt
    request = model.request(prompt, raw=body.raw, system=body.system, documents=documents)
    imposed = imposed_settings(model)
    prepared = prepare_fitted(model, request, body.settings | imposed)
    return replace(prepared, setting_sources=prepared.setting_sources | dict.fromkeys(imposed, "server"))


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
    _, stepper = state.steppers.get(name := secrets.token_hex(8), lambda: (slot, Stepper(model, prepared)))
    coming = stepper.peek(lambda done, total: progress(done, total, "Reading the prompt"))
    about = {"seed": str(prepared.settings.seed), "tokens": prepared.prompt.tokens, "notices": prepared.notices}
    return {"walk": name, **about, "written": [], "coming": coming}


@router.post("/walks/{name}/take")
@with_progress
def take(progress: Progress, models: HeldModels, state: StateOf, name: str, body: TakeBody) -> dict[str, Any]:
    stepper = models.stepper(name)
    written = stepper.take(None if body.token is None else token_id(stepper.model, body.token))
    return {"written": written, "coming": stepper.peek()}


@router.post("/walks/{name}/finish")
def finish(state: StateOf, name: str) -> Response:
    with holding(state) as models:
        recorded = state.keep(run := models.stepper(name).cancel())
    return answer({"id": run.id, "stop_reason": run.stop_reason, "stop_detail": run.stop_detail, "recorded": recorded})
