"""Routes for the list of runs, one run, and its family of branches."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from tokenglass import __version__
from tokenglass.api.background import live_generations
from tokenglass.api.footprint import footprint_of
from tokenglass.api.recorded_request import forced_steps
from tokenglass.base.errors import InputError
from tokenglass.chat.saved import conversations_with
from tokenglass.inspect.timeline import REQUESTS, timeline_of
from tokenglass.inspector.export import export
from tokenglass.inspector.models import in_memory, must_ask
from tokenglass.inspector.records import SLIDERS, run_data
from tokenglass.inspector.responses import PREFIX, PRIVATE, Body, StateOf, answer
from tokenglass.inspector.state import InspectorState
from tokenglass.runs.record import Run
from tokenglass.runs.store.listing import PREVIEW, Entry, id_prefix
from tokenglass.runs.store.rows import question_of
from tokenglass.text.pieces import piece_bytes
from tokenglass.text.question import question_within

MOST_LISTED, MOST_RELATIVES, MOST_LIVE = 1000, 100, 32
router = APIRouter(prefix=PREFIX)


class RunIds(Body):
    ids: list[str] = Field(min_length=1, max_length=MOST_LISTED)


class PinBody(RunIds):
    pinned: bool


@router.get("/about")
def about(state: StateOf) -> Response:
    model = None
    unserved = (footprint_of(loaded) for _, loaded in in_memory(state))
    if first := next(chain((offer.footprint for offer in state.catalog.chat), unserved), None):
        defaults = {name: getattr(first.settings, name) for name in SLIDERS}
        model = {"name": first.name, "chats": bool(first.template), "sampler": defaults}
    return answer({"version": __version__, "model": model, "record": state.record})


def _entry(run: Run, experiment: bool) -> Entry:
    texts = question_within(question_of(run))[:PREVIEW], run.text[:PREVIEW]
    return Entry(
        *(run.id, run.parent, run.timing.started, run.model.name, *texts, len(run.steps), run.stop_reason),
        pinned=False,
        imported=not run.trusted,
        experiment=experiment,
        observed=run.kind == "observed",
    )


def _matches(run: Run, search: str | None) -> bool:
    """Search a run that is in no store. Its prompt holds the names of its documents, and its tools."""
    text = f"{run.prompt.text} {run.text}".casefold()
    return all(word in text or run.id.startswith(id_prefix(word) or "?") for word in (search or "").casefold().split())


def _live_runs(state: InspectorState) -> list[dict[str, Any]]:
    """Describe the runs under way. A server that records nothing shows no text."""
    tasks = [task for _, model in in_memory(state) for task in live_generations(model)]
    return [
        {
            "read": min(task.progress.computed, task.prompt_length),
            "prompt_tokens": task.prompt_length,
            "steps": len(task.steps),
            "text": "".join(task.pieces[-40:]) if state.record else "",
        }
        for task in tasks[:MOST_LIVE]
    ]


@router.get("/runs")
def listing(
    state: StateOf,
    search: str | None = None,
    pinned: bool = False,
    experiments: bool = False,
    model: str | None = None,
    stop_reason: str | None = None,
    limit: Annotated[int, Query(ge=1, le=MOST_LISTED)] = 50,
) -> Response:
    search = (search or "").strip() or None
    stored = state.store.runs(
        search, limit=limit + 1, pinned=pinned, experiments=experiments, model=model, stop_reason=stop_reason
    )
    held = [
        _entry(run, run.id in state.experiments)
        for run in reversed(state.held_runs(experiments=experiments))
        if not pinned and model in (None, run.model.name) and stop_reason in (None, run.stop_reason)
        if _matches(run, search)
    ]
    found = [*held, *stored]
    unsaved, live = list(state.held), _live_runs(state)
    return answer({"runs": found[:limit], "more": len(found) > limit, "unsaved": unsaved, "live": live})


@router.get("/models")
def models(state: StateOf) -> Response:
    return answer(sorted({*state.store.models(), *(run.model.name for run in state.held_runs())}))


@router.post("/runs/copies")
def copies(body: RunIds) -> Response:
    """Name the conversations that would keep the text of these runs, were they deleted."""
    return answer({"conversations": conversations_with(body.ids)})


@router.post("/runs/pin")
def pin(state: StateOf, body: PinBody) -> Response:
    if unsaved := [name for name in body.ids if name in state.held]:
        raise InputError(f"Run {unsaved[0]} is not in the store, so it cannot be pinned. Export it to keep it.")
    return answer({"ids": (state.store.pin if body.pinned else state.store.unpin)(*body.ids)})


@router.post("/runs/delete")
def delete(state: StateOf, body: RunIds) -> Response:
    return answer({"ids": state.delete(body.ids)})


@router.get("/runs/{name}")
def one(state: StateOf, name: str) -> Response:
    run = state.run(name)
    return answer(run_data(run) | {"must_ask": must_ask(state, run)})


@router.get("/runs/{name}/export")
def exported(state: StateOf, name: str) -> Response:
    return Response(export([state.run(name)]), media_type="application/octet-stream", headers=PRIVATE)


@router.get("/runs/{name}/trace")
def trace(state: StateOf, name: str) -> Response:
    run = state.run(name)
    return answer(timeline_of(run, state.store.trace_members(run.id), state.store, REQUESTS).to_data())


def _root(state: InspectorState, run: Run) -> Run:
    with suppress(InputError):  # the parent has been deleted
        for _ in range(MOST_RELATIVES):  # runs from elsewhere could name each other as parents
            run = state.run(run.parent) if run.parent else run
    return run


def _descendants(state: InspectorState, run: Run, depth: int) -> Iterator[dict[str, Any]]:
    step = max(forced_steps(run), default=None) if depth else None
    own = b"".join(piece_bytes(s.token) for s in run.steps[0 if step is None else step + 1 :][:40])
    token = None if step is None else run.steps[step].token
    yield {"id": run.id, "depth": depth, "step": step, "token": token, "text": own.decode(errors="replace")}
    stored = [entry.id for entry in reversed(state.store.runs(parent=run.id, limit=MOST_RELATIVES))]
    for name in [*stored, *(held.id for held in state.held_runs() if held.parent == run.id)]:
        yield from _descendants(state, state.run(name), depth + 1)


@router.get("/runs/{name}/family")
def family(state: StateOf, name: str) -> Response:
    """List the tree of branches that a run belongs to, parents first."""
    members = _descendants(state, _root(state, state.run(name)), 0)
    found = list(islice(members, MOST_RELATIVES))
    return answer({"members": found, "more": next(members, None) is not None})
