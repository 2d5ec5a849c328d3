"""Routes for what is kept beside the store: conversations, evaluations and training runs."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from tokenglass.base.errors import InputError
from tokenglass.chat.bill.report import bill
from tokenglass.chat.saved import SavedConversation, find_conversation, list_conversations, read_conversation
from tokenglass.evals.results import find_result, list_results
from tokenglass.inspector.models import in_memory
from tokenglass.inspector.responses import PREFIX, StateOf, answer
from tokenglass.runs.store.listing import PREVIEW
from tokenglass.train.curve import Training, known_trainings, read_curve

CASES, MOST_POINTS = 100, 2000  # on one page, and on one curve
router = APIRouter(prefix=PREFIX)


def _conversation(name: str) -> SavedConversation:
    """Read a conversation by name alone: the reader would take x.json for a path."""
    return read_conversation(find_conversation(name).stem)


def _summary(saved: SavedConversation) -> dict[str, Any]:
    return {name: getattr(saved, name) for name in ("name", "model", "updated", "policy", "context")}


@router.get("/conversations")
def conversations() -> Response:
    return answer([_summary(saved) | {"turns": len(saved.turns)} for saved in list_conversations()])


@router.get("/conversations/{name}")
def conversation(name: str) -> Response:
    saved = _conversation(name)
    turns = [
        {
            "question": turn.messages[0]["content"][:PREVIEW],
            "answer": turn.messages[-1]["content"][:PREVIEW] if turn.messages[1:] else "",
            "runs": turn.runs,
            "dropped": turn.dropped,
            "sent": sum(usage.prompt_tokens or 0 for usage in turn.usage),
            "cached": sum(usage.cached_tokens or 0 for usage in turn.usage),
            "output": sum(usage.completion_tokens or 0 for usage in turn.usage),
        }
        for turn in saved.turns
    ]
    return answer(_summary(saved) | {"turns": turns})


@router.get("/conversations/{name}/bill")
def billed(
    state: StateOf,
    name: str,
    input_price: float | None = None,
    output_price: float | None = None,
    cache_discount: float = 0.0,
    context: int | None = None,
) -> Response:
    saved = _conversation(name)
    model = next((model for _, model in in_memory(state) if model.identity.name == saved.model), None)
    prices: dict[str, Any] = {"input_price": input_price, "output_price": output_price}
    return answer(bill(saved.name, model=model, context=context, cache_discount=cache_discount, **prices))


@router.get("/evaluations")
def evaluations(state: StateOf) -> Response:
    return answer([result.summary() for result in list_results(state.store.path.parent)])


@router.get("/evaluations/{name}")
def evaluation(
    state: StateOf, name: str, offset: Annotated[int, Query(ge=0, le=2**32)] = 0, failed: bool = False
) -> Response:
    result = find_result(name, state.store.path.parent)
    cases = list(result.results(offset, CASES + 1, failed))
    return answer(result.summary() | {"results": cases[:CASES], "more": len(cases) > CASES, "page": CASES})


def _training(training: Training) -> dict[str, Any]:
    """Describe a training run. A long curve is thinned to recorded points, the last included."""
    curve = read_curve(Path(training.folder))
    stride = max(1, -(-len(curve.points) // MOST_POINTS))
    return vars(training) | vars(curve) | {"done": len(curve.points), "points": curve.points[::-stride][::-1]}


@router.get("/training")
def trainings() -> Response:
    listed = []
    for training in known_trainings():
        try:
            found = _training(training)
            listed.append(found | {"points": found["points"][-1:], "checks": ()})
        except InputError as error:
            listed.append(vars(training) | {"problem": str(error)})
    return answer(listed)


@router.get("/training/{name}")
def training(name: str) -> Response:
    if (found := next((known for known in known_trainings() if known.id == name), None)) is None:
        raise InputError(f"No training run has the id {name!r:.80}. Choose one from the list.")
    return answer(_training(found))
