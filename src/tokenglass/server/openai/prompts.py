"""/tokenize, /detokenize and /render: what the model would be sent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from tokenglass.base.errors import InputError
from tokenglass.server.body import fields_of, json_object
from tokenglass.server.openai.envelope import remarks
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.plan import CancelScope
from tokenglass.server.openai.requests import ChatBody, DetokenizeBody, TokenizeBody
from tokenglass.server.openai.responses import Detokenized, Remarks, RenderResponse, TokenizeResponse
from tokenglass.server.openai.served_model import ServedModel, ServedModelOf, read_chat
from tokenglass.server.openai.unsupported import ignored_fields, ignored_header
from tokenglass.server.service import Service, ServiceOf

router = APIRouter(tags=["prompts"])

Work = Callable[[bytes], tuple[BaseModel, Mapping[str, Any]]]


async def _answered(request: Request, service: Service, work: Work) -> Response:
    def respond(data: bytes) -> Response:
        body, answer = work(data)
        return Response(msgspec.json.encode(answer), 200, ignored_header(ignored_fields(body)), "application/json")

    with service.admitted():
        return await service.prepared(respond, await request.body())


def _tokens(served: ServedModel, ids: Sequence[int], noted: Remarks) -> TokenizeResponse:
    return {
        "tokens": list(ids),
        "pieces": [served.model.tokenizer.token(token) for token in ids],
        "count": len(ids),
        "max_model_len": served.context,
        "tokenglass": noted,
    }


@router.post("/tokenize", **described(TokenizeBody, TokenizeResponse))
async def tokenize(request: Request, service: ServiceOf, served: ServedModelOf) -> Response:
    """Cut a text into tokens. Control tokens spelled in it count as control tokens."""

    def work(data: bytes) -> tuple[TokenizeBody, TokenizeResponse]:
        body, tokenizer = fields_of(TokenizeBody, json_object(data)), served.model.tokenizer
        ids = tokenizer.encode(body.prompt, add_special=body.add_special_tokens).ids
        lost = [f"The tokenizer lacks tokens for U+{ord(one):04X}." for one in tokenizer.lost_characters(body.prompt)]
        return body, _tokens(served, ids, remarks(lost[:8]))

    return await _answered(request, service, work)


@router.post("/detokenize", **described(DetokenizeBody, Detokenized))
async def detokenize(request: Request, service: ServiceOf, served: ServedModelOf) -> Response:
    """The text of some token ids."""

    def work(data: bytes) -> tuple[DetokenizeBody, Detokenized]:
        body, tokenizer = fields_of(DetokenizeBody, json_object(data)), served.model.tokenizer
        if unknown := set(body.tokens) - tokenizer.ids:
            raise InputError(f"No token has the id {min(unknown)!r:.40}. Give ids from /tokenize.")
        return body, {"prompt": tokenizer.decode(body.tokens)}

    return await _answered(request, service, work)


@router.post("/render", **described(ChatBody, RenderResponse))
async def render(request: Request, service: ServiceOf, served: ServedModelOf) -> Response:
    """The prompt that this chat request would give the model, with the source of each part."""
    cancel_scope = CancelScope()

    def work(data: bytes) -> tuple[ChatBody, RenderResponse]:
        prepared = served.chat(body := read_chat(data), cancel_scope)
        prompt = prepared.prompt
        return body, {
            "prompt": prompt.text,
            **_tokens(served, prompt.ids, remarks(prepared.notices, prompt.left_out)),
            "parts": [
                {"source": p.source, "name": p.name, "tokens": p.tokens, "characters": p.characters}
                for p in prompt.parts
            ],
        }

    try:
        return await _answered(request, service, work)
    finally:
        for summary in cancel_scope.take_summaries():
            await service.keep(summary)
