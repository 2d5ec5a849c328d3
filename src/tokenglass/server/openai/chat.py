"""/v1/chat/completions"""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from tokenglass.prompt.replies import reply_message
from tokenglass.runs.record import Run
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.body import parse_body
from tokenglass.server.errors import ApiError
from tokenglass.server.openai import logprobs
from tokenglass.server.openai.choice import LiveChoice
from tokenglass.server.openai.handler import generation_response
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.plan import ResponsePlan
from tokenglass.server.openai.requests import ChatBody
from tokenglass.server.openai.responses import ChatLogprobs, Choice, Completion
from tokenglass.server.openai.translation import Translation
from tokenglass.server.outcome import finish_reason
from tokenglass.server.served_model import ServedModelOf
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


class ChatFormatter:
    def __init__(self, live: LiveChoice, index: int, prompt: Sequence[logprobs.Scored] | None) -> None:
        self.live, self._index, self._reader = live, index, live.prepared.reader(live.choice)

    def _logprobs(self, tokens: Sequence[logprobs.Scored]) -> ChatLogprobs | None:
        return logprobs.for_chat(tokens, self.live.tokenizer) if self.live.logprobs else None

    def _choice(self, delta: dict[str, Any]) -> Choice:
        return {"index": self._index, "delta": delta, "logprobs": None, "finish_reason": None}

    def first(self) -> Choice:
        return {**self._choice({"role": "assistant", "content": ""}), "run_id": self.live.stream.id}

    def progress(self) -> list[Choice]:
        (text, tokens), run = self.live.take(), self.live.run
        deltas = [*(self._reader.push(text) if text else ()), *(self._reader.finish() if run else ())]
        choices = [self._choice(_delta(delta)) for delta in deltas]
        if any(token.written for token in tokens):
            choices = choices or [self._choice({})]
            choices[0]["logprobs"] = self._logprobs(tokens)
        if run:
            choices.append({**self._choice({}), "finish_reason": finish_reason(run), "digest": run.digest})
        return choices

    def whole(self, run: Run) -> Choice:
        return {
            "index": self._index,
            "message": _message(run),
            "logprobs": self._logprobs(self.live.take()[1]),
            "finish_reason": finish_reason(run),
            "run_id": run.id,
            "digest": run.digest,
        }


@router.post("/v1/chat/completions", **described(ChatBody, Completion, streams=True))
async def chat_completions(request: Request, served: ServedModelOf) -> Response:
    """Answer a list of messages through the model's chat template."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan:
        body = parse_body(ChatBody, data)
        if body.top_logprobs and not body.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs. Set that to true.", "invalid_value", "top_logprobs")
        alternatives = (body.top_logprobs or 0) if body.logprobs else None
        kind = "chat.completion.chunk" if body.stream else "chat.completion"
        translation = Translation(served, body, request.headers.get("traceparent"))
        return ResponsePlan(translation, [translation.chat(body, active)], kind, ChatFormatter, alternatives)

    return generation_response(served, data, planner)
