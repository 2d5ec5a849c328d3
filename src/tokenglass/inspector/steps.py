"""Routes that compute with a run's model: a step laid open, the inside of the model, and branches."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from tokenglass.api.internals import architecture_of, count_model
from tokenglass.api.stream import Stream
from tokenglass.explain.branch import start_branch
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspect.counts import RULES
from tokenglass.inspector import run_view
from tokenglass.inspector.responses import PREFIX, Body, StateOf, answer, reported
from tokenglass.inspector.state import InspectorState
from tokenglass.server.service import ServiceOf

router = APIRouter(prefix=PREFIX + "/runs/{name}/steps/{step}")


class LoadBody(Body):
    load: bool = False  # the user has asked for the run's model to be loaded


class BranchBody(Body):
    token: int | str


async def _changes(
    temperature: float | None = None, top_k: int | None = None, top_p: float | None = None, min_p: float | None = None
) -> dict[str, Any]:
    return {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}


Changes = Annotated[dict[str, Any], Depends(_changes)]


def written(inspector: InspectorState, stream: Stream, progress: Progress) -> dict[str, str]:
    """Report an answer as it grows. One that is abandoned is kept as far as it got."""
    text = ""
    try:
        for piece in stream:
            progress(0, 0, text := (text + piece)[-200:])
    finally:
        inspector.keep(stream.cancel())
    return {"id": stream.id}


@router.post("/reach")
async def reach(inspector: StateOf, service: ServiceOf, name: str, step: int, body: LoadBody) -> Response:
    """The slow part, done ahead of the other routes so that the page can show how far it has come."""

    def work(progress: Progress) -> dict[str, Any]:
        if inspector.loaded_for(run := inspector.run(name)) is None:
            progress(0, 0, f"Loading {run.model.name}")
        model = inspector.model(run, asked=body.load)
        inspector.view_of(name).reach(step, lambda done, total: progress(done, total, "Reading the context again"))
        if network := count_model(model):
            return {"layers": False, "rule": RULES[network.config.smoothing]}
        return {"layers": architecture_of(model) is not None}

    return reported(service, work)


@router.get("")
def step_view(inspector: StateOf, name: str, step: int, changes: Changes) -> Response:
    return answer(inspector.view_of(name).step(step, changes))


@router.get("/draws")
def draws(
    inspector: StateOf, name: str, step: int, changes: Changes, first_seed: Annotated[int, Query(ge=0, le=2**32)] = 0
) -> Response:
    return answer(run_view.draws(inspector.view_of(name).step(step, changes), inspector.run(name).choice, first_seed))


@router.post("/inside")
async def inside(inspector: StateOf, service: ServiceOf, name: str, step: int) -> Response:
    def work(progress: Progress) -> dict[str, Any]:
        return run_view.summary(inspector.view_of(name).inside(step, lambda: progress(0, 0, "")))

    return reported(service, work)


@router.get("/attention")
def attention(inspector: StateOf, name: str, step: int, layer: int, head: int | None = None) -> Response:
    return answer(run_view.attention(inspector.view_of(name).inside(step), layer, head))


@router.post("/branch")
async def branch(inspector: StateOf, service: ServiceOf, name: str, step: int, body: BranchBody) -> Response:
    def work(progress: Progress) -> dict[str, str]:
        run = inspector.run(name)
        return written(inspector, start_branch(run, step, body.token, inspector.model(run), None, None), progress)

    return reported(service, work)
