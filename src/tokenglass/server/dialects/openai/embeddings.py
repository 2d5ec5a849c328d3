"""/v1/embeddings"""

import base64
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict

from tokenglass.api.embedder import Vectors
from tokenglass.server.active_request import ActiveRequest, in_thread
from tokenglass.server.body import json_response, parse_body
from tokenglass.server.dialects.openai.shapes import EmbeddingList
from tokenglass.server.embedding import EmbeddingFields, as_numbers, embedded
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.fields import OneOrMorePrompts, each_prompt
from tokenglass.server.openapi import described
from tokenglass.server.service import ServiceOf

FOREIGN_IDS = (
    "The input is token ids, and those of another tokenizer would give meaningless vectors. Send text: in LangChain, "
    "with OpenAIEmbeddings(check_embedding_ctx_length=False). If the ids are this model's, set own_token_ids to true."
)

router = APIRouter(tags=["OpenAI"])


class EmbeddingsBody(EmbeddingFields):
    model_config = ConfigDict(json_schema_extra={"example": {"input": ["The tide is out.", "It is low water."]}})
    input: OneOrMorePrompts
    encoding_format: Literal["float", "base64"] = "float"
    """base64 holds little-endian float32."""
    own_token_ids: bool = False
    """Says that token ids in `input` come from this model's tokenizer. Without it they are refused."""


def _inputs(body: EmbeddingsBody) -> list[Any]:
    if body.input == []:
        raise ApiError(400, "input is an empty list. Give a text, or a list of them.", "invalid_value", "input")
    if not isinstance((inputs := each_prompt(body.input))[0], str) and not body.own_token_ids:
        raise ApiError(400, FOREIGN_IDS, "invalid_value", "input")
    return inputs


def _as_base64(vector: Vectors) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


@router.post("/v1/embeddings", **described(EmbeddingsBody, EmbeddingList))
async def create_embeddings(request: Request, service: ServiceOf) -> Response:
    """A vector for each input, with the same bits alone and in any batch."""

    def work(data: bytes, active: ActiveRequest) -> Response:
        body = parse_body(EmbeddingsBody, data)
        made = embedded(body, _inputs(body), active)
        encode = _as_base64 if body.encoding_format == "base64" else as_numbers
        vectors = [{"object": "embedding", "index": n, "embedding": encode(v)} for n, v in enumerate(made.embeddings)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(made.embeddings.tokens))
        listed = {"object": "list", "model": made.model, "data": vectors, "usage": usage}
        return json_response(listed | made.additions, made.ignored)

    return await in_thread(service, request, work)
