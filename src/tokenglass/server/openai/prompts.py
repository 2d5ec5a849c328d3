"""/tokenize, /detokenize and /render: what the model would be sent."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

import msgspec
from fastapi import APIRouter, Request, Response

from tokenglass.api.prepared import PreparedRequest
from tokenglass.base.errors import InputError
from tokenglass.server.active_request import ActiveRequest, WorkResponse
from tokenglass.server.body import Body, parse_body
from tokenglass.server.openai.envelope import remarks
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.requests import ChatBody, DetokenizeBody, TokenizeBody
from tokenglass.server.openai.responses import Detokenized, RenderResponse, TokenizeResponse
from tokenglass.server.openai.translation import Translation
from tokenglass.server.openai.unsupported import ignored_fields, ignored_header
from tokenglass.server.run_writer import written
from tokenglass.server.served_model import ServedModel, ServedModelOf
from tokenglass.server.tokenizing import ids_in_slices

router = APIRouter(tags=["prompts"])


async def _respond(
    request: Request, served: ServedModel, kind: type[Body], work: Callable[[Body, ActiveRequest], object]
) -> Response:
    data = await request.body()

    def respond(active: ActiveRequest) -> Response:
        body = parse_body(kind, data)
        return _json(work(body, active), ignored_fields(body))

    return WorkResponse(served.service, data, lambda active: active.prepared(lambda: respond(active)))


def _json(answer: object, ignored: tuple[str, ...]) -> Response:
    return Response(msgspec.json.encode(answer), 200, ignored_header(ignored), "application/json")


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
async def tokenize(request: Request, served: ServedModelOf) -> Response:
    """Cut a text into tokens. Control tokens spelled in it count as control tokens."""

    def work(body: TokenizeBody, active: ActiveRequest) -> dict[str, object]:
        tokenizer = served.model.tokenizer
        tokens = _tokens(served, ids_in_slices(tokenizer, body.prompt, body.add_special_tokens, active.check))
        lost = [f"The tokenizer lacks tokens for U+{ord(one):04X}." for one in tokenizer.lost_characters(body.prompt)]
        return tokens | {"tokenglass": remarks(lost[:8])}

    return await _respond(request, served, TokenizeBody, work)


@router.post("/detokenize", **described(DetokenizeBody, Detokenized))
async def detokenize(request: Request, served: ServedModelOf) -> Response:
    """The text of some token ids."""

    def work(body: DetokenizeBody, active: ActiveRequest) -> Detokenized:
        tokenizer = served.model.tokenizer
        if unknown := set(body.tokens) - tokenizer.ids:
            raise InputError(f"No token has the id {min(unknown)!r:.40}. Give ids from /tokenize.")
        return {"prompt": tokenizer.decode(body.tokens)}

    return await _respond(request, served, DetokenizeBody, work)


@router.post("/render", **described(ChatBody, RenderResponse))
async def render(request: Request, served: ServedModelOf) -> Response:
    """The prompt that this chat request would give the model, with the source of each part."""
    data = await request.body()

    def work(active: ActiveRequest) -> tuple[Translation, PreparedRequest]:
        translation = Translation(served, body := parse_body(ChatBody, data), answering=False)
        return translation, translation.chat(body, active)

    async def respond(active: ActiveRequest) -> Response:
        translation, prepared = await active.prepared(lambda: work(active))
        await written(active.summaries)
        prompt = prepared.prompt
        parts = [
            {"source": p.source, "name": p.name, "tokens": p.tokens, "characters": p.characters} for p in prompt.parts
        ]
        tokens = await asyncio.to_thread(_tokens, served, [prompt.ids])
        noted = remarks(prepared.notices, prompt.left_out, active.writes)
        return _json({"prompt": prompt.text, **tokens, "tokenglass": noted, "parts": parts}, translation.ignored)

    return WorkResponse(served.service, data, respond)
