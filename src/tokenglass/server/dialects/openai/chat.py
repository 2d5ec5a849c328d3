"""/v1/chat/completions"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from tokenglass.prompt.replies import reply_message
from tokenglass.runs.record import Run
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.body import parse_body
from tokenglass.server.dialects.openai.envelope import ChoicesWriter
from tokenglass.server.dialects.openai.shapes import ChatLogprobs, Choice, Completion
from tokenglass.server.generation.events import LiveChoice, Update
from tokenglass.server.generation.fields import ChatBody
from tokenglass.server.generation.handler import generation_response
from tokenglass.server.generation.logprobs import Scored, entries
from tokenglass.server.generation.plan import ResponsePlan
from tokenglass.server.generation.translation import Translation
from tokenglass.server.openapi import described
from tokenglass.server.outcome import finish_reason
from tokenglass.server.served_model import ServedModelsOf
from tokenglass.text.reply import Delta

router = APIRouter(tags=["OpenAI"])


def _delta(delta: Delta) -> dict[str, Any]:
    """Convert a delta. A call's id and name go out once, since the official client joins repeated strings."""
    if delta.call is None:
        return {"reasoning_content": delta.reasoning} if delta.reasoning else {"content": delta.content}
    call: dict[str, Any] = {"index": delta.call, "function": {"arguments": delta.arguments}}
    if delta.id is not None:
        call |= {"id": delta.id, "type": "function", "function": {"name": delta.name, "arguments": delta.arguments}}
    return {"tool_calls": [call]}


def _message(run: Run) -> dict[str, Any]:
    message = {**reply_message(run), "refusal": None}
    if "tool_calls" in message:
        message["content"] = message["content"] or None
    return message


def _chunk(index: int, delta: dict[str, Any]) -> Choice:
    return {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}


class ChatWriter(ChoicesWriter):
    objects = "chat.completion", "chat.completion.chunk"

    def _logprobs(self, tokens: Sequence[Scored]) -> ChatLogprobs | None:
        wanted, tokenizer = self.answers.plan.logprobs, self.served.model.tokenizer
        return {"content": entries(tokens, tokenizer), "refusal": None} if wanted else None

    def first(self, live: LiveChoice) -> Choice:
        return {**_chunk(live.index, {"role": "assistant", "content": ""}), "run_id": live.stream.id}

    def progress(self, update: Update) -> list[Choice]:
        choices = [_chunk(update.index, _delta(delta)) for delta in update.deltas]
        if any(token.written for token in update.tokens):
            choices = choices or [_chunk(update.index, {})]
            choices[0]["logprobs"] = self._logprobs(update.tokens)
        if run := update.run:
            choices.append({**_chunk(update.index, {}), "finish_reason": finish_reason(run), "digest": run.digest})
        return choices

    def finished(self, update: Update, run: Run) -> Choice:
        return {
            "index": update.index,
            "message": _message(run),
            "logprobs": self._logprobs(update.tokens),
            "finish_reason": finish_reason(run),
            "run_id": run.id,
            "digest": run.digest,
        }


@router.post("/v1/chat/completions", **described(ChatBody, Completion, streams=True))
async def chat_completions(request: Request, models: ServedModelsOf) -> Response:
    """Answer a list of messages through the model's chat template."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan:
        body = parse_body(ChatBody, data)
        return Translation(models, active, body).plan(partial(ChatWriter, body))

    return generation_response(models.service, data, planner)
