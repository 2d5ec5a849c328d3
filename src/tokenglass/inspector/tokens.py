"""Routes for cutting a text into tokens."""

from fastapi import APIRouter, Response
from pydantic import Field

from tokenglass.api.recorded_model import RECENT
from tokenglass.base.errors import InputError
from tokenglass.checkpoints.inventory import installed
from tokenglass.inspect.tokens import tokenize_with
from tokenglass.inspector.models import in_memory
from tokenglass.inspector.responses import PREFIX, Body, StateOf, answer
from tokenglass.inspector.state import InspectorState

MOST_CHARACTERS = 20_000
SUGGESTED = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-360M-Instruct")
router = APIRouter(prefix=PREFIX)


class TokenizeText(Body):
    model: str
    text: str = Field(max_length=MOST_CHARACTERS)
    chat: bool = False


def _in_use(state: InspectorState) -> list[str]:
    """Name the served and loaded models, and those of the user's own recent runs."""
    latest = {entry.model: entry.id for entry in reversed(state.store.runs(limit=RECENT)) if not entry.imported}
    own = [name for name, run in latest.items() if state.run(run).trusted and state.run(run).kind == "exact"]
    served = [offer.footprint.name for offer in state.catalog.chat]
    return list(dict.fromkeys([*served, *(model.identity.name for _, model in in_memory(state)), *reversed(own)]))


def _choices(state: InspectorState) -> dict[str, list[str]]:
    here = list(dict.fromkeys([*_in_use(state), *(model.name for model in installed())]))
    state.offered |= {*here, *SUGGESTED}
    return {"here": here, "hub": [name for name in SUGGESTED if name not in here]}


@router.get("/tokenizers")
def tokenizers(state: StateOf) -> Response:
    return answer(_choices(state) | {"most_characters": MOST_CHARACTERS})


@router.post("/tokens")
def tokenize(state: StateOf, body: TokenizeText) -> Response:
    """Tokenize with a tokenizer on offer, since a link could name any path or repository."""
    if body.model not in state.offered and not any(body.model in names for names in _choices(state).values()):
        raise InputError(f"{body.model!r:.200} is not among the tokenizers on offer. Make a run with that model first.")
    loaded = next((model.language for _, model in in_memory(state) if model.identity.name == body.model), None)
    return answer(tokenize_with(body.model, loaded or state.language(body.model), body.text, body.chat, None))
