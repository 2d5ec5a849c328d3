"""/v1/chat/completions"""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from tokenglass.runs.record import Reply, Run
from tokenglass.server.errors import ApiError
from tokenglass.server.openai import logprobs
from tokenglass.server.openai.choice import LiveChoice, finish_reason
from tokenglass.server.openai.handler import GenerationResponse
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.plan import CancelScope, ResponsePlan, plan_of
from tokenglass.server.openai.requests import ChatBody
from tokenglass.server.openai.responses import ChatLogprobs, Choice, Completion
from tokenglass.server.openai.served_model import ServedModelOf, read_chat
from tokenglass.server.service import ServiceOf
from tokenglass.text.reply import Delta

router = APIRouter(tags=["OpenAI"])


def _on_the_wire(delta: Delta) -> dict[str, Any]:
    """The official client joins repeated strings, so a call's id and name go out once."""
    if delta.call is None:
        return {"reasoning_content": delta.reasoning} if delta.reasoning else {"content": delta.content}
    call: dict[str, Any] = {"index": delta.call, "function": {"arguments": delta.arguments}}
    if delta.id is not None:
        call |= {"id": delta.id, "type": "function", "function": {"name": delta.name, "arguments": delta.arguments}}
    return {"tool_calls": [call]}


def _message(reply: Reply) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.content, "refusal": None}
    if reply.reasoning is not None:
        message["reasoning_content"] = reply.reasoning
    if reply.tool_calls:
        message["content"] = reply.content or None
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.tool_calls
        ]
    return message


class ChatFormatter:
    def __init__(self, answer: LiveChoice, index: int, prompt: Sequence[logprobs.Scored] | None) -> None:
        self._answer, self._index, self._reader = answer, index, answer.prepared.reader(answer.choice)

    def _logprobs(self, tokens: Sequence[logprobs.Scored]) -> ChatLogprobs | None:
        return logprobs.for_chat(tokens, self._answer.tokenizer) if self._answer.logprobs else None

    def _choice(self, delta: dict[str, Any]) -> Choice:
        return {"index": self._index, "delta": delta, "logprobs": None, "finish_reason": None}

    def opening(self) -> Choice:
        return {**self._choice({"role": "assistant", "content": ""}), "run_id": self._answer.stream.id}

    def progress(self) -> list[Choice]:
        (text, tokens), run = self._answer.take(), self._answer.run
        deltas = [*(self._reader.push(text) if text else ()), *(self._reader.finish() if run else ())]
        choices = [self._choice(_on_the_wire(delta)) for delta in deltas]
        if any(token.written for token in tokens):
            choices = choices or [self._choice({})]
            choices[0]["logprobs"] = self._logprobs(tokens)
        if run:
            choices.append({**self._choice({}), "finish_reason": finish_reason(run), "digest": run.digest})
        return choices

    def whole(self, run: Run) -> Choice:
        return {
            "index": self._index,
            "message": _message(run.reply or Reply(run.text)),
            "logprobs": self._logprobs(self._answer.take()[1]),
            "finish_reason": finish_reason(run),
            "run_id": run.id,
            "digest": run.digest,
        }


@router.post("/v1/chat/completions", **described(ChatBody, Completion, streams=True))
async def chat_completions(request: Request, service: ServiceOf, served: ServedModelOf) -> Response:
    """Answer a list of messages through the model's chat template."""

    def planner(data: bytes, cancel_scope: CancelScope) -> ResponsePlan:
        body = read_chat(data)
        if body.top_logprobs and not body.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs. Set that to true.", "invalid_value", "top_logprobs")
        alternatives = (body.top_logprobs or 0) if body.logprobs else None
        kind = "chat.completion.chunk" if body.stream else "chat.completion"
        return plan_of(served.model, [served.chat(body, cancel_scope)], body, kind, ChatFormatter, alternatives)

    return GenerationResponse(service, await request.body(), planner)
