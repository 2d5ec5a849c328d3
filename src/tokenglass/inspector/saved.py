"""Routes for what is kept beside the store: conversations, evaluations and training runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from tokenglass.base.errors import InputError
from tokenglass.chat.bill.report import bill
from tokenglass.chat.saved import SavedConversation, find_conversation, list_conversations, read_conversation
from tokenglass.evals.results import find_result, list_results
from tokenglass.inspector.models import in_memory
from tokenglass.inspector.responses import PREFIX, StateOf, answer
from tokenglass.inspector.state import InspectorState
from tokenglass.prompt.history import Summary
from tokenglass.runs.record import Usage
from tokenglass.runs.store.listing import PREVIEW
from tokenglass.train.curve import CURVE, Training, known_trainings, read_curve
from tokenglass.train.provenance import read_provenance

CASES, MOST_POINTS = 100, 2000  # on one page, and on one curve
router = APIRouter(prefix=PREFIX)


def _conversation(name: str) -> SavedConversation:
    """Read a conversation by name alone: the reader would take x.json for a path."""
    return read_conversation(find_conversation(name).stem)


def _heading(saved: SavedConversation) -> dict[str, Any]:
    return {name: getattr(saved, name) for name in ("name", "model", "updated", "policy", "context")}


@router.get("/conversations")
def conversations() -> Response:
    return answer([_heading(saved) | {"turns": len(saved.turns)} for saved in list_conversations()])


def _counts(usages: Sequence[Usage]) -> dict[str, int]:
    return {
        "sent": sum(usage.prompt_tokens or 0 for usage in usages),
        "cached": sum(usage.cached_tokens or 0 for usage in usages),
        "output": sum(usage.completion_tokens or 0 for usage in usages),
    }


def _new_summary(
    state: InspectorState, stored: set[str], summary: Summary | None, earlier: Summary | None
) -> dict[str, Any] | None:
    """Describe a summary that was written or edited since the turn before. Only its runs say what it cost."""
    if summary is None or summary == earlier:
        return None
    runs = [name for name in summary.runs if name not in (earlier.runs if earlier else ())]
    return vars(summary) | _counts([state.run(name).usage for name in runs if name in stored]) | {"runs": runs}


@router.get("/conversations/{name}")
def conversation(state: StateOf, name: str) -> Response:
    saved = _conversation(name)
    stored = state.store.held_of(saved.runs)
    turns = [
        {
            "question": turn.messages[0]["content"][:PREVIEW],
            "answer": turn.messages[-1]["content"][:PREVIEW] if turn.messages[1:] else "",
            "runs": turn.runs,
            "dropped": turn.dropped,
            "summary": _new_summary(state, stored, turn.summary, saved.turns[n - 1].summary if n else None),
            **_counts(turn.usage),
        }
        for n, turn in enumerate(saved.turns)
    ]
    return answer(_heading(saved) | {"turns": turns, "deleted": sorted(set(saved.runs) - stored)})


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
    folder, about = Path(training.folder), {"id": training.id, "folder": training.folder, "running": training.running}
    if not (folder / CURVE).exists():
        made = read_provenance(folder)
        counted = {"method": made.kind, "started": made.started, "settings": made.settings, "files": made.data.files}
        return about | counted | {"steps": 0, "done": 0, "points": (), "checks": ()}
    curve = read_curve(folder)
    stride = max(1, -(-len(curve.points) // MOST_POINTS))
    return about | vars(curve) | {"done": len(curve.points), "points": curve.points[::-stride][::-1]}


@router.get("/training")
def trainings() -> Response:
    listed = []
    for training in known_trainings():
        try:
            found = _training(training)
            listed.append(found | {"points": found["points"][-1:], "checks": ()})
        except InputError as error:
            listed.append({"id": training.id, "folder": training.folder, "problem": str(error)})
    return answer(listed)


@router.get("/training/{name}")
def training(name: str) -> Response:
    if (found := next((known for known in known_trainings() if known.id == name), None)) is None:
        raise InputError(f"No training run has the id {name!r:.80}. Choose one from the list.")
    return answer(_training(found))
