"""/v1/models, which Anthropic's clients ask for too."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter

from tokenglass.base.wording import listed
from tokenglass.server.catalog import Offer
from tokenglass.server.dialects.openai.shapes import ModelCard, ModelList
from tokenglass.server.errors import ApiError
from tokenglass.server.openapi import described
from tokenglass.server.served_model import context_of, fingerprint
from tokenglass.server.service import Service, ServiceOf

router = APIRouter(tags=["OpenAI"])


def _card(offer: Offer[Any], service: Service) -> ModelCard:
    return {
        "id": offer.name,
        "object": "model",
        "created": service.since,
        "owned_by": "tokenglass",
        "max_model_len": context_of(offer),
        "system_fingerprint": fingerprint(offer.identity, offer.numerics)
        if offer.identity and offer.numerics
        else None,
        "type": "model",
        "display_name": offer.name,
        "created_at": datetime.fromtimestamp(service.since, UTC).isoformat(),
    }


@router.get("/v1/models", **described(None, ModelList))
async def models(service: ServiceOf) -> ModelList:
    """The models that are served. One that has not been loaded yet has no fingerprint."""
    return {"object": "list", "data": [_card(offer, service) for offer in service.catalog.offers], "has_more": False}


@router.get("/v1/models/{name:path}", **described(None, ModelCard))
async def model(name: str, service: ServiceOf) -> ModelCard:
    if (offer := service.catalog.named(name)) is None:
        served = listed([offer.name for offer in service.catalog.offers])
        raise ApiError(404, f"This server has {served}, not {name!r:.80}. See /v1/models.", "model_not_found", "model")
    return _card(offer, service)
