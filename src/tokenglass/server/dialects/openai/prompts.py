"""/tokenize, /detokenize and /render: what the model would be sent."""

import asyncio
from collections.abc import Iterable, Sequence

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field

from tokenglass.api.prepared import PreparedRequest
from tokenglass.base.errors import InputError
from tokenglass.server.active_request import ActiveRequest, WorkResponse, in_thread
from tokenglass.server.body import json_response, parse_body
from tokenglass.server.dialects.openai.shapes import Detokenized, RenderResponse, TokenizeResponse
from tokenglass.server.generation.fields import ChatBody, Fields, Ids
from tokenglass.server.generation.translation import Translation
from tokenglass.server.generation.unsupported import ignored_fields
from tokenglass.server.openapi import described
from tokenglass.server.options import LONGEST_TOKENIZED
from tokenglass.server.remarks import remarks
from tokenglass.server.run_writer import written
from tokenglass.server.served_model import ServedModel, ServedModelsOf
from tokenglass.server.tokenizing import ids_in_slices

router = APIRouter(tags=["prompts"])


class TokenizeBody(Fields):
    model_config = ConfigDict(json_schema_extra={"example": {"prompt": "Name a river."}})
    model: str | None = None
    prompt: str = Field(max_length=LONGEST_TOKENIZED)
    add_special_tokens: bool = True
    """Add a BOS token if the tokenizer's rule says so, as /v1/completions does."""


class DetokenizeBody(Fields):
    model: str | None = None
    tokens: Ids = Field(max_length=LONGEST_TOKENIZED)


def _tokens(served: ServedModel, slices: Iterable[Sequence[int]]) -> dict[str, object]:
    """Encode ids and their pieces slice by slice. As Python's objects, millions would take far more memory."""
    tokens, pieces, count = bytearray(), bytearray(), 0
    for ids in filter(None, slices):
        tokens += b"," + msgspec.json.encode(ids)[1:-1]
        pieces += b"," + msgspec.json.encode(list(map(served.model.tokenizer.token, ids)))[1:-1]
        count += len(ids)
    for items in (tokens, pieces):
        items[:1] = b"["
        items.extend(b"]")
    return {
        "tokens": msgspec.Raw(tokens),
        "pieces": msgspec.Raw(pieces),
        "count": count,
        "max_model_len": served.context,
    }


@router.post("/tokenize", **described(TokenizeBody, TokenizeResponse))
async def tokenize(request: Request, models: ServedModelsOf) -> Response:
    """Cut a text into tokens. Control tokens spelled in it count as control tokens."""

    def work(data: bytes, active: ActiveRequest) -> Response:
        body = parse_body(TokenizeBody, data)
        tokenizer = (served := models.use(body.model, active)).model.tokenizer
        tokens = _tokens(served, ids_in_slices(tokenizer, body.prompt, body.add_special_tokens, active.check))
        lost = [f"The tokenizer lacks tokens for U+{ord(one):04X}." for one in tokenizer.lost_characters(body.prompt)]
        return json_response(tokens | {"tokenglass": remarks(lost[:8])}, ignored_fields(body))

    return await in_thread(models.service, request, work)


@router.post("/detokenize", **described(DetokenizeBody, Detokenized))
async def detokenize(request: Request, models: ServedModelsOf) -> Response:
    """The text of some token ids."""

    def work(data: bytes, active: ActiveRequest) -> Response:
        body = parse_body(DetokenizeBody, data)
        tokenizer = models.use(body.model, active).model.tokenizer
        if unknown := set(body.tokens) - tokenizer.ids:
            raise InputError(f"No token has the id {min(unknown)!r:.40}. Give ids from /tokenize.")
        return json_response({"prompt": tokenizer.decode(body.tokens)}, ignored_fields(body))

    return await in_thread(models.service, request, work)


@router.post("/render", **described(ChatBody, RenderResponse))
async def render(request: Request, models: ServedModelsOf) -> Response:
    """The prompt that this chat request would give the model, with the source of each part."""
    data = await request.body()

    def work(active: ActiveRequest) -> tuple[Translation, PreparedRequest]:
        translation = Translation(models, active, parse_body(ChatBody, data), answering=False)
        return translation, translation.prompts()[0]

    async def respond(active: ActiveRequest) -> Response:
        translation, prepared = await active.prepared(lambda: work(active))
        await written(active.summaries)
        prompt = prepared.prompt
        parts = [
            {"source": p.source, "name": p.name, "tokens": p.tokens, "characters": p.characters} for p in prompt.parts
        ]
        tokens = await asyncio.to_thread(_tokens, translation.served, [prompt.ids])
        noted = remarks(prepared.notices, prompt.left_out, active.writes)
        rendered = {"prompt": prompt.text, **tokens, "tokenglass": noted, "parts": parts}
        return json_response(rendered, translation.ignored)

    return WorkResponse(models.service, data, respond)
