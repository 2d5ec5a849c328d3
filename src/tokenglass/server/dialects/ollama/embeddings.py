"""/api/embed, and /api/embeddings, which came before it."""

import time
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict

from tokenglass.server.active_request import ActiveRequest, in_thread
from tokenglass.server.body import json_response, parse_body
from tokenglass.server.dialects.ollama.routes import Data, nanoseconds
from tokenglass.server.embedding import EmbeddingFields, as_numbers, embedded
from tokenglass.server.generation.fields import Texts, either
from tokenglass.server.openapi import described
from tokenglass.server.service import ServiceOf

router = APIRouter(tags=["Ollama"])


class EmbedBody(EmbeddingFields):
    model_config = ConfigDict(json_schema_extra={"example": {"input": ["The tide is out.", "It is low water."]}})
    input: Annotated[str | Texts, either("a string or a list of strings")] = ""
    """With none, the embedder is loaded and nothing is embedded."""


class EmbedOneBody(EmbeddingFields):
    prompt: str = ""


@router.post("/api/embed", **described(EmbedBody, Data, error=Data))
async def ollama_embed(request: Request, service: ServiceOf) -> Response:
    """A vector for each input. Unlike Ollama, this cuts a long input only if `truncate` is true."""

    def work(data: bytes, active: ActiveRequest) -> Response:
        given = (body := parse_body(EmbedBody, data)).input
        made = embedded(body, [given] if given and isinstance(given, str) else given or [], active)
        answer = {
            "model": made.model,
            "embeddings": list(map(as_numbers, made.embeddings)),
            "total_duration": nanoseconds(time.perf_counter() - active.arrived),
            "prompt_eval_count": sum(made.embeddings.tokens),
        }
        return json_response(answer | made.additions, made.ignored)

    return await in_thread(service, request, work)


@router.post("/api/embeddings", **described(EmbedOneBody, Data, error=Data))
async def ollama_embed_one(request: Request, service: ServiceOf) -> Response:
    """The vector of one text."""

    def work(data: bytes, active: ActiveRequest) -> Response:
        body = parse_body(EmbedOneBody, data)
        made = embedded(body, [body.prompt] if body.prompt else [], active)
        return json_response({"embedding": made.embeddings.vectors.ravel().tolist()} | made.additions, made.ignored)

    return await in_thread(service, request, work)
