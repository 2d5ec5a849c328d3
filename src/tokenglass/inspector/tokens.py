"""Routes for cutting a text into tokens."""

from fastapi import APIRouter, Response
from pydantic import Field

from tokenglass.api.recorded_model import RECENT
from tokenglass.base.errors import InputError
from tokenglass.checkpoints.inventory import installed
from tokenglass.inspect.tokens import tokenize_with
from tokenglass.inspector.responses import PREFIX, Body, StateOf, answer
from tokenglass.inspector.state import InspectorState

MOST_CHARACTERS = 20_000
SUGGESTED = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-360M-Instruct")
router = APIRouter(prefix=PREFIX)


class TokenizeText(Body):
    model: str
    text: str = Field(max_length=MOST_CHARACTERS)
    chat: bool = False


def _in_use(inspector: InspectorState) -> list[str]:
    """The models that are loaded, and those of the user's own recent runs."""
    latest = {entry.model: entry.id for entry in reversed(inspector.store.runs(limit=RECENT)) if not entry.imported}
    own = [name for name, run in latest.items() if inspector.run(run).trusted and inspector.run(run).kind == "exact"]
    return list(dict.fromkeys([*(model.identity.name for model in inspector.models), *reversed(own)]))


def _choices(inspector: InspectorState) -> dict[str, list[str]]:
    here = list(dict.fromkeys([*_in_use(inspector), *(model.name for model in installed())]))
    inspector.offered |= {*here, *SUGGESTED}
    return {"here": here, "hub": [name for name in SUGGESTED if name not in here]}


@router.get("/tokenizers")
def tokenizers(inspector: StateOf) -> Response:
    return answer(_choices(inspector) | {"most_characters": MOST_CHARACTERS})


@router.post("/tokens")
def cut(inspector: StateOf, body: TokenizeText) -> Response:
    """A link could name any path or repository, so only the names on offer are opened."""
    if body.model not in inspector.offered and not any(body.model in names for names in _choices(inspector).values()):
        raise InputError(f"{body.model!r:.200} is not among the tokenizers on offer. Make a run with that model first.")
    loaded = next((model.language for model in inspector.models if model.identity.name == body.model), None)
    return answer(tokenize_with(body.model, loaded or inspector.language(body.model), body.text, body.chat, None))
