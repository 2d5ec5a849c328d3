"""/v1/messages: its routes, its responses and streams, and its errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import Headers

from tokenglass.runs.record import Run
from tokenglass.server.active_request import ActiveRequest, in_thread
from tokenglass.server.body import parse_body
from tokenglass.server.dialects.anthropic.requests import PREVIOUS, MessagesBody, as_chat
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.events import BlockEvent, Blocks, ReplyBlock, Update
from tokenglass.server.generation.handler import generation_response
from tokenglass.server.generation.plan import Answers, ResponsePlan, Writer, event
from tokenglass.server.generation.translation import Translation, counted_response
from tokenglass.server.openapi import described
from tokenglass.server.served_model import ServedModelsOf

Data = dict[str, Any]
HIDDEN = "The model reasoned, and the request asked for no thinking blocks. The run has the reasoning."
_STOPS = {"max_tokens": "max_tokens", "context_full": "model_context_window_exceeded", "stop_string": "stop_sequence"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}

router = APIRouter(tags=["Anthropic"])


def owns(path: str, headers: Headers) -> bool:
    return path.startswith("/v1/messages") or "anthropic-version" in headers


def error_data(error: ApiError) -> Data:
    kind = _ERRORS.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    opening = "prompt is too long: " if error.code == "context_length_exceeded" else ""  # clients look for these words
    told = {"type": kind, "message": opening + error.to_data()["error"]["message"]}
    if (error.code, error.param) == ("previous_response_not_found", PREVIOUS):
        told["details"] = {"error_code": "thread_not_found"}  # at which the official client sends the whole history
    return {"type": "error", "error": told}


def _usage(prompt: int, cached: int, written: int) -> Data:
    """Here `input_tokens` leaves out those that came from the cache."""
    counts = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "cache_creation_input_tokens": 0}
    return counts | {"output_tokens": written}


def _stop(run: Run) -> Data:
    reason = _STOPS.get(run.stop_reason, "tool_use" if run.reply and run.reply.tool_calls else "end_turn")
    return {"stop_reason": reason, "stop_sequence": run.stop_detail if reason == "stop_sequence" else None}


def _frame(name: str, **data: Any) -> bytes:
    return event({"type": name, **data}, name)


class MessageWriter(Writer):
    def __init__(self, body: MessagesBody, answers: Answers) -> None:
        super().__init__(answers)
        self._blocks, self._shows_thinking = Blocks(), body.shows_thinking

    def whole(self, updates: Sequence[Sequence[Update]]) -> Data:
        for _ in (frame for update in updates[0] for frame in self._events(update)):
            pass
        run, content = self.answers.active.runs[0], [self._content(block) for block in self._blocks.blocks]
        return self._message() | {"content": content, **_stop(run), **self._ending(run)}

    def start(self) -> list[bytes]:
        return [_frame("message_start", message=self._message())]

    def update(self, update: Update) -> Iterator[bytes]:
        for what, block, text in self._events(update):
            if what == "open":
                empty = replace(block, pieces=[])
                yield _frame("content_block_start", index=block.index, content_block=self._content(empty))
            elif what == "more":
                kind, key = _DELTAS[block.kind]
                yield _frame("content_block_delta", index=block.index, delta={"type": kind, key: text})
            else:
                if block.kind == "reasoning":
                    signed = {"type": "signature_delta", "signature": self.answers.run_id}
                    yield _frame("content_block_delta", index=block.index, delta=signed)
                yield _frame("content_block_stop", index=block.index)
        if run := update.run:
            yield _frame("message_delta", delta=_stop(run), **self._ending(run))
            yield _frame("message_stop")

    def fail(self, error: ApiError) -> list[bytes]:
        return [event(error_data(error) | {"tokenglass": self.answers.remarks()}, "error")]

    def heartbeat(self) -> bytes:
        return _frame("ping")

    def _events(self, update: Update) -> Iterator[BlockEvent]:
        """Leave reasoning out unless it was asked for: a program that did not ask takes the first block for text."""
        deltas = [delta for delta in update.deltas if self._shows_thinking or not delta.reasoning]
        return self._blocks.events(deltas, last=update.run is not None)

    def _message(self) -> Data:
        return {
            "id": f"msg_{self.answers.run_id}",
            "type": "message",
            "role": "assistant",
            "model": self.served.name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(len(self.answers.plan.prompts[0].prompt.ids), 0, 0),
            "run_id": self.answers.run_id,
            "tokenglass": self.answers.remarks(),
        }

    def _content(self, block: ReplyBlock) -> Data:
        """Clients drop a thinking block that has no signature, so it is signed with the run's id."""
        if block.kind == "call":
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments() or {}}
        if block.kind == "reasoning":
            return {"type": "thinking", "thinking": block.text, "signature": self.answers.run_id if block.text else ""}
        return {"type": "text", "text": block.text}

    def _ending(self, run: Run) -> Data:
        usage, hidden = run.usage, run.reply and run.reply.reasoning and not self._shows_thinking
        return {
            "usage": _usage(usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens),
            "digest": run.digest,
            "tokenglass": self.answers.remarks([*([HIDDEN] if hidden else []), *self._blocks.broken_calls()]),
        }


@router.post("/v1/messages", **described(MessagesBody, Data, streams=True, error=Data))
async def create_message(request: Request, models: ServedModelsOf) -> Response:
    """Answer a list of messages with blocks of content. The message's id is `msg_` and that of its run."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan:
        form = as_chat(body := parse_body(MessagesBody, data), models.service.stored_run)
        return Translation(models, active, form).plan(partial(MessageWriter, body))

    return generation_response(models.service, data, planner)


@router.post("/v1/messages/count_tokens", **described(MessagesBody, Data, error=Data))
async def count_tokens(request: Request, models: ServedModelsOf) -> Response:
    """Count the tokens of the prompt that this request would give the model, even if it is too long."""

    def work(data: bytes, active: ActiveRequest) -> Response:
        form = as_chat(parse_body(MessagesBody, data), models.service.stored_run)
        return counted_response(Translation(models, active, form, answering=False))

    return await in_thread(models.service, request, work)
