"""/v1/models"""

from fastapi import APIRouter

from tokenglass.server.errors import Refusal
from tokenglass.server.openai.envelope import fingerprint
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.responses import ModelCard, ModelList
from tokenglass.server.openai.served_model import ClerkOf

router = APIRouter(tags=["OpenAI"])


@router.get("/v1/models", **described(None, ModelList))
async def models(clerk: ClerkOf) -> ModelList:
    """The one model that is loaded."""
    return {"object": "list", "data": [await model(clerk.name, clerk)]}


@router.get("/v1/models/{name:path}", **described(None, ModelCard))
async def model(name: str, clerk: ClerkOf) -> ModelCard:
    if name != clerk.name:
        raise Refusal(
            404, f"This server has {clerk.name}, not {name!r:.80}. See /v1/models.", "model_not_found", "model"
        )
    return {
        "id": name,
        "object": "model",
        "created": clerk.since,
        "owned_by": "tokenglass",
        "max_model_len": clerk.context,
        "system_fingerprint": fingerprint(clerk.model),
    }
