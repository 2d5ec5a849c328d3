"""/tokenize, /detokenize and /render: what the model would be sent."""

from collections.abc import Callable, Sequence

import msgspec
from fastapi import APIRouter, Request, Response

from tokenglass.base.errors import InputError
from tokenglass.server.body import Body, parse_body
from tokenglass.server.openai.envelope import remarks
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.plan import CancelScope
from tokenglass.server.openai.requests import ChatBody, DetokenizeBody, TokenizeBody
from tokenglass.server.openai.responses import Detokenized, Remarks, RenderResponse, TokenizeResponse
from tokenglass.server.openai.served_model import ServedModel, ServedModelOf
from tokenglass.server.openai.unsupported import ignored_fields, ignored_header

router = APIRouter(tags=["prompts"])


async def _respond(request: Request, served: ServedModel, kind: type[Body], work: Callable[[Body], object]) -> Response:
    def respond(data: bytes) -> Response:
        body = parse_body(kind, data)
        return Response(msgspec.json.encode(work(body)), 200, ignored_header(ignored_fields(body)), "application/json")

    with served.service.admitted():
        return await served.service.prepared(respond, await request.body())


def _tokens(served: ServedModel, ids: Sequence[int], noted: Remarks) -> TokenizeResponse:
    return {
        "tokens": list(ids),
        "pieces": [served.model.tokenizer.token(token) for token in ids],
        "count": len(ids),
        "max_model_len": served.context,
        "tokenglass": noted,
    }


@router.post("/tokenize", **described(TokenizeBody, TokenizeResponse))
async def tokenize(request: Request, served: ServedModelOf) -> Response:
    """Cut a text into tokens. Control tokens spelled in it count as control tokens."""

    def work(body: TokenizeBody) -> TokenizeResponse:
        tokenizer = served.model.tokenizer
        ids = tokenizer.encode(body.prompt, add_special=body.add_special_tokens).ids
        lost = [f"The tokenizer lacks tokens for U+{ord(one):04X}." for one in tokenizer.lost_characters(body.prompt)]
        return _tokens(served, ids, remarks(lost[:8]))

    return await _respond(request, served, TokenizeBody, work)


@router.post("/detokenize", **described(DetokenizeBody, Detokenized))
async def detokenize(request: Request, served: ServedModelOf) -> Response:
    """The text of some token ids."""

    def work(body: DetokenizeBody) -> Detokenized:
        tokenizer = served.model.tokenizer
        if unknown := set(body.tokens) - tokenizer.ids:
            raise InputError(f"No token has the id {min(unknown)!r:.40}. Give ids from /tokenize.")
        return {"prompt": tokenizer.decode(body.tokens)}

    return await _respond(request, served, DetokenizeBody, work)


@router.post("/render", **described(ChatBody, RenderResponse))
async def render(request: Request, served: ServedModelOf) -> Response:
    """The prompt that this chat request would give the model, with the source of each part."""
    cancel_scope = CancelScope()

    def work(body: ChatBody) -> RenderResponse:
        prepared = served.chat(body, cancel_scope)
        prompt = prepared.prompt
        return {
            "prompt": prompt.text,
            **_tokens(served, prompt.ids, remarks(prepared.notices, prompt.left_out)),
            "parts": [
                {"source": p.source, "name": p.name, "tokens": p.tokens, "characters": p.characters}
                for p in prompt.parts
            ],
        }

    try:
        return await _respond(request, served, ChatBody, work)
    finally:
        for summary in cancel_scope.take_summaries():
            await served.service.keep(summary)
