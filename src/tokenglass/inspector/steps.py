"""Routes that compute with a run's model: a step laid open, the inside of the model, and branches."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from tokenglass.api.stream import Stream
from tokenglass.explain.branch import start_branch
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspect.counts import RULES
from tokenglass.inspector import run_view
from tokenglass.inspector.responses import PREFIX, Body, DeskOf, answer, reported
from tokenglass.inspector.state import Desk
from tokenglass.models.ngram import Ngram
from tokenglass.models.transformer import Transformer
from tokenglass.server.service import ServiceOf

router = APIRouter(prefix=PREFIX + "/runs/{name}/steps/{step}")


class Consent(Body):
    load: bool = False  # the user has asked for the run's model to be loaded


class Branching(Body):
    token: int | str


async def _changes(
    temperature: float | None = None, top_k: int | None = None, top_p: float | None = None, min_p: float | None = None
) -> dict[str, Any]:
    return {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}


Changes = Annotated[dict[str, Any], Depends(_changes)]


def written(desk: Desk, stream: Stream, progress: Progress) -> dict[str, str]:
    """Report an answer as it grows. One that is abandoned is kept as far as it got."""
    text = ""
    try:
        for piece in stream:
            progress(0, 0, text := (text + piece)[-200:])
    finally:
        desk.keep(stream.cancel())
    return {"id": stream.id}


@router.post("/reach")
async def reach(desk: DeskOf, service: ServiceOf, name: str, step: int, body: Consent) -> Response:
    """The slow part, done ahead of the other routes so that the page can show how far it has come."""

    def work(progress: Progress) -> dict[str, Any]:
        if desk.loaded_for(run := desk.run(name)) is None:
            progress(0, 0, f"Loading {run.model.name}")
        model = desk.model(run, asked=body.load)
        desk.study(name).reach(step, lambda done, total: progress(done, total, "Reading the context again"))
        if isinstance(network := model.engine.network, Ngram):
            return {"layers": False, "rule": RULES[network.config.smoothing]}
        return {"layers": isinstance(network, Transformer)}

    return reported(service, work)


@router.get("")
def laid_open(desk: DeskOf, name: str, step: int, changes: Changes) -> Response:
    return answer(desk.study(name).step(step, changes))


@router.get("/draws")
def draws(
    desk: DeskOf, name: str, step: int, changes: Changes, first_seed: Annotated[int, Query(ge=0, le=2**32)] = 0
) -> Response:
    return answer(run_view.draws(desk.study(name).step(step, changes), desk.run(name).choice, first_seed))


@router.post("/inside")
async def inside(desk: DeskOf, service: ServiceOf, name: str, step: int) -> Response:
    def work(progress: Progress) -> dict[str, Any]:
        return run_view.summary(desk.study(name).inside(step, lambda: progress(0, 0, "")))

    return reported(service, work)


@router.get("/attention")
def attention(desk: DeskOf, name: str, step: int, layer: int, head: int | None = None) -> Response:
    return answer(run_view.attention(desk.study(name).inside(step), layer, head))


@router.post("/branch")
async def branch(desk: DeskOf, service: ServiceOf, name: str, step: int, body: Branching) -> Response:
    def work(progress: Progress) -> dict[str, str]:
        run = desk.run(name)
        return written(desk, start_branch(run, step, body.token, desk.model(run), None, None), progress)

    return reported(service, work)
