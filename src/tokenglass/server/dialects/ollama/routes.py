"""/api/chat and /api/generate: their routes, their responses and streams, and Ollama's errors."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from tokenglass.runs.record import Run
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.body import json_response, parse_body
from tokenglass.server.dialects.ollama.requests import (
    GenerateBody,
    OllamaChatBody,
    OllamaFields,
    chat_as_chat,
    context_of,
    generate_as_chat,
)
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.events import Blocks, Update, joined
from tokenglass.server.generation.handler import generation_response
from tokenglass.server.generation.logprobs import entries
from tokenglass.server.generation.plan import Answers, ResponsePlan, Writer
from tokenglass.server.generation.translation import Translation
from tokenglass.server.generation.unsupported import ignored_fields
from tokenglass.server.openapi import described
from tokenglass.server.outcome import finish_reason
from tokenglass.server.served_model import ServedModels, ServedModelsOf

Data = dict[str, Any]
LINES = "application/x-ndjson"

router = APIRouter(tags=["Ollama"])


def error_data(error: ApiError) -> Data:
    return {"error": error.to_data()["error"]["message"]}


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _chunk(body: OllamaFields, model: str, text: str = "", thinking: str = "", calls: Sequence[Data] = ()) -> Data:
    more: Data = {key: value for key, value in (("thinking", thinking), ("tool_calls", calls)) if value}
    said = {"message": {"role": "assistant", "content": text, **more}}
    head = {"model": model, "created_at": datetime.now(UTC).isoformat().replace("+00:00", "Z")}
    return head | (said if isinstance(body, OllamaChatBody) else {"response": text, **more}) | {"done": False}


def _line(data: Data) -> bytes:
    return msgspec.json.encode(data) + b"\n"


class OllamaWriter(Writer):
    """Writes a line of JSON for each update. A call goes out whole, once its arguments have ended."""

    media_type = LINES

    def __init__(self, body: OllamaFields, answers: Answers) -> None:
        super().__init__(answers)
        self._body, self._blocks = body, Blocks()

    def whole(self, updates: Sequence[Sequence[Update]]) -> Data:
        return self._said(joined(updates[0])) | self._ending(self.answers.active.runs[0])

    def start(self) -> tuple[()]:
        return ()

    def update(self, update: Update) -> Iterator[bytes]:
        """The last line has no text, since clients take that one for the figures alone."""
        said, empty = self._said(update), _chunk(self._body, self.served.name)
        if said | {"created_at": None} != empty | {"created_at": None}:
            yield _line(said)
        if update.run:
            yield _line(empty | self._ending(update.run))

    def fail(self, error: ApiError) -> list[bytes]:
        return [_line(error_data(error) | {"tokenglass": self.answers.remarks()})]

    def heartbeat(self) -> bytes:
        return _line(_chunk(self._body, self.served.name))

    def _said(self, update: Update) -> Data:
        events = self._blocks.events(update.deltas, last=update.run is not None)
        ended = [block for what, block, _ in events if what == "close" and block.kind == "call"]
        calls = [
            {"id": block.id, "function": {"index": block.call, "name": block.name, "arguments": arguments}}
            for block in ended
            if (arguments := block.arguments()) is not None
        ]
        text, thinking = "".join(d.content for d in update.deltas), "".join(d.reasoning for d in update.deltas)
        chunk, tokens = _chunk(self._body, self.served.name, text, thinking, calls), self.served.model.tokenizer
        return chunk | {"logprobs": logprobs} if (logprobs := entries(update.tokens, tokens)) else chunk

    def _ending(self, run: Run) -> Data:
        active, goes_on = self.answers.active, isinstance(self._body, GenerateBody) and not self._body.raw
        return {
            "done": True,
            "done_reason": "length" if finish_reason(run) == "length" else "stop",
            **({"context": context_of(run.id)} if goes_on else {}),
            "total_duration": nanoseconds(time.perf_counter() - active.arrived),
            "load_duration": nanoseconds(active.started - active.arrived),
            "prompt_eval_count": run.usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(run.timing.prompt_seconds),
            "eval_count": run.usage.completion_tokens,
            "eval_duration": nanoseconds(run.timing.generation_seconds),
            "run_id": run.id,
            "digest": run.digest,
            "tokenglass": self.answers.remarks(self._blocks.broken_calls()),
        }


def _loaded(body: OllamaFields, models: ServedModels, active: ActiveRequest) -> Response:
    chunk = _chunk(body, models.use(body.model, active).name)
    return json_response(chunk | {"done": True, "done_reason": "load"}, ignored_fields(body))


@router.post("/api/chat", **described(OllamaChatBody, Data, streams=LINES, error=Data))
async def ollama_chat(request: Request, models: ServedModelsOf) -> Response:
    """Answer a list of messages. The answer is streamed unless `stream` is false."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan | Response:
        if not (body := parse_body(OllamaChatBody, data)).messages:
            return _loaded(body, models, active)
        return Translation(models, active, chat_as_chat(body)).plan(partial(OllamaWriter, body))

    return generation_response(models.service, data, planner)


@router.post("/api/generate", **described(GenerateBody, Data, streams=LINES, error=Data))
async def ollama_generate(request: Request, models: ServedModelsOf) -> Response:
    """Answer one prompt through the chat template, or continue it if it is `raw`."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan | Response:
        if not ((body := parse_body(GenerateBody, data)).prompt or body.images or body.suffix):
            return _loaded(body, models, active)
        form = generate_as_chat(body, models.service.stored_run)
        return Translation(models, active, form).plan(partial(OllamaWriter, body))

    return generation_response(models.service, data, planner)
