"""/v1/models"""

from fastapi import APIRouter

from tokenglass.server.errors import ApiError
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.responses import ModelCard, ModelList
from tokenglass.server.served_model import ServedModelOf

router = APIRouter(tags=["OpenAI"])


@router.get("/v1/models", **described(None, ModelList))
async def models(served: ServedModelOf) -> ModelList:
    """The one model that is loaded."""
    return {"object": "list", "data": [await model(served.name, served)]}


@router.get("/v1/models/{name:path}", **described(None, ModelCard))
async def model(name: str, served: ServedModelOf) -> ModelCard:
    if name != served.name:
        message = f"This server has {served.name}, not {name!r:.80}. See /v1/models."
        raise ApiError(404, message, "model_not_found", "model")
    return {
        "id": name,
        "object": "model",
        "created": served.since,
        "owned_by": "tokenglass",
        "max_model_len": served.context,
        "system_fingerprint": served.fingerprint,
    }
