"""What Ollama's clients ask about the server and its models. Nothing here loads or downloads one."""

import hashlib
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from tokenglass import __version__
from tokenglass.server.body import parse_body
from tokenglass.server.catalog import Offer
from tokenglass.server.generation.fields import Fields
from tokenglass.server.openapi import described
from tokenglass.server.served_model import context_of
from tokenglass.server.service import Service, ServiceOf
from tokenglass.text.reasoning import reasoning_variables
from tokenglass.text.tool_formats import reasoning_of
from tokenglass.text.tool_formats.syntax import THINK_TAGS

Data = dict[str, Any]
API_VERSION = "0.14.0"  # of Ollama, whose fields these routes have. Clients compare it to decide what they may send
NEVER = "9999-01-01T00:00:00Z"  # a model leaves memory to make room, and not with time

router = APIRouter(tags=["Ollama"])


class ModelName(Fields):
    model: str | None = None
    name: str | None = None
    """The earlier name of model."""


def _details(offer: Offer[Any]) -> Data:
    family, count = offer.footprint.family, offer.footprint.parameters
    return {
        "parent_model": "",
        "format": "",
        "family": family,
        "families": [family],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M" if count else "",
        "quantization_level": offer.footprint.quantization or "",
    }


def _listed(offer: Offer[Any], service: Service) -> Data:
    """The digest tells one model from another, and is the same before and after it has been loaded."""
    return {
        "name": offer.name,
        "model": offer.name,
        "modified_at": datetime.fromtimestamp(service.since, UTC).isoformat(),
        "size": offer.footprint.weights,
        "digest": hashlib.sha256(repr((offer.name, offer.footprint)).encode()).hexdigest(),
        "details": _details(offer),
    }


async def _asked_for(request: Request, service: Service) -> Offer[Any]:
    body = parse_body(ModelName, await request.body())
    return service.catalog.any_model(body.model or body.name)


@router.head("/", include_in_schema=False)
async def is_running() -> Response:
    return Response()


@router.get("/api/version", **described(None, Data, error=Data))
async def version() -> Data:
    return {"version": API_VERSION, "tokenglass": __version__}


@router.get("/api/tags", **described(None, Data, error=Data))
async def tags(service: ServiceOf) -> Data:
    """The models that are served."""
    return {"models": [_listed(offer, service) for offer in service.catalog.offers]}


@router.get("/api/ps", **described(None, Data, error=Data))
async def loaded(service: ServiceOf) -> Data:
    """Those that are in memory. `size` is the most that each takes, with its cache full."""
    return {
        "models": [
            _listed(offer, service)
            | {"size": offer.slot.size, "size_vram": 0, "expires_at": NEVER, "context_length": context_of(offer)}
            for offer in service.catalog.offers
            if offer.slot.model is not None
        ]
    }


@router.post("/api/show", **described(ModelName, Data, error=Data))
async def show(request: Request, service: ServiceOf) -> Data:
    """A model's template, context and capabilities. The template is Jinja."""
    offer = await _asked_for(request, service)
    template, family = offer.footprint.template or "", offer.footprint.family
    reasons = "think>" in template or reasoning_of(template) != THINK_TAGS or reasoning_variables(template, "low")[0]
    chats = ["completion", "tools", *(["thinking"] if reasons else [])]
    return {
        "modified_at": _listed(offer, service)["modified_at"],
        "template": template,
        "details": _details(offer),
        "model_info": {
            "general.architecture": family,
            "general.basename": offer.name,
            "general.parameter_count": offer.footprint.parameters,
            f"{family}.context_length": context_of(offer),
        },
        "capabilities": chats if offer in service.catalog.chat else ["embedding"],
    }


@router.post("/api/pull", **described(ModelName, Data, error=Data))
async def pull(request: Request, service: ServiceOf) -> Data:
    """Succeed if a model answers to this name, as programs check before they begin. Nothing is downloaded."""
    return {"status": "success", "model": (await _asked_for(request, service)).name}
