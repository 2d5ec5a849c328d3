"""Routes that compute with a run's model: a step, the inside of the model, and branches."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Query, Response

from tokenglass.api.internals import architecture_of, count_model
from tokenglass.api.protocol import AnswerStream
from tokenglass.base.validate import index
from tokenglass.explain.branch import start_branch
from tokenglass.explain.why.experiments import Progress
from tokenglass.inspect.counts import RULES
from tokenglass.inspector.models import HeldModels, holding
from tokenglass.inspector.responses import PREFIX, Body, StateOf, answer, with_progress
from tokenglass.inspector.state import InspectorState
from tokenglass.sampling.draw import draw, land

DRAWS = 100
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


def follow(state: InspectorState, stream: AnswerStream, progress: Progress) -> dict[str, Any]:
    """Report an answer as it grows, and keep it even if it is abandoned."""
    text = ""
    try:
        for piece in stream:
            progress(0, 0, text := (text + piece)[-200:])
    finally:
        recorded = state.keep(stream.cancel())
    return {"id": stream.id, "recorded": recorded}


@router.post("/reach")
@with_progress
def reach(
    progress: Progress, models: HeldModels, state: StateOf, name: str, step: int, body: LoadBody
) -> dict[str, Any]:
    """Prefill up to a step before the other routes need it, so that the page can show progress."""
    model = models.of(state.run(name), asked=body.load, progress=progress)
    models.view_of(name).prefill(step, lambda done, total: progress(done, total, "Reading the context again"))
    if network := count_model(model):
        return {"layers": False, "rule": RULES[network.config.smoothing]}
    if (architecture := architecture_of(model)) is None:
        return {"layers": False}
    return {"layers": True, "attending": [(layer, mixer.heads) for layer, mixer in architecture.attention.items()]}


@router.get("")
def step_view(state: StateOf, name: str, step: int, changes: Changes) -> Response:
    with holding(state) as models:
        return answer(models.view_of(name).step(step, changes))


@router.get("/draws")
def draws(
    state: StateOf, name: str, step: int, changes: Changes, first_seed: Annotated[int, Query(ge=0, le=2**32)] = 0
) -> Response:
    """Count where this step's draw falls under a hundred seeds, for each of the view's intervals."""
    with holding(state) as models:
        view, choice = models.view_of(name).step(step, changes), state.run(name).choice
    numbers = [draw(seed, choice, view.step) for seed in range(first_seed, first_seed + DRAWS)]
    edges = np.array([interval.end for interval in view.intervals])
    counts = np.bincount([land(edges, number) for number in numbers], minlength=len(edges)).tolist()
    return answer({"first_seed": first_seed, "numbers": numbers, "counts": counts, "intervals": view.intervals})


@router.post("/inside")
@with_progress
def inside(progress: Progress, models: HeldModels, state: StateOf, name: str, step: int) -> dict[str, Any]:
    """Return all but the attention itself, which for a long context runs to millions of weights."""
    found = models.view_of(name).inside(step, lambda: progress(0, 0, ""))
    return {
        "position": found.position,
        "embedding": found.embedding.tolist(),
        "neighbours": found.neighbours,
        "guesses": found.guesses,
        "lengths": np.sqrt(np.square(found.hidden[:, -1], dtype=np.float64).sum(axis=1)).tolist(),
        "beyond_first": np.where(found.attention[:, :, -1].any(axis=2), 1 - found.attention[:, :, -1, 0], 0).tolist(),
        "mixers": found.mixers,
        "experts": [found.routed(layer) for layer in range(len(found.mixers))],
    }


@router.get("/attention")
def attention(state: StateOf, name: str, step: int, layer: int, head: int | None = None) -> Response:
    """Return one head's weights, or with no head the mean of the layer's."""
    with holding(state) as models:
        layers = models.view_of(name).inside(step).attention
    heads = layers[index("layer", layer, len(layers)), :, -1]
    return answer((heads.mean(0) if head is None else heads[index("head", head, len(heads))]).tolist())


@router.post("/branch")
@with_progress
def branch(
    progress: Progress, models: HeldModels, state: StateOf, name: str, step: int, body: BranchBody
) -> dict[str, Any]:
    run = state.run(name)
    return follow(state, start_branch(run, step, body.token, models.of(run), None, None), progress)
