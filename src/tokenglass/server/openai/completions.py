"""/v1/completions"""

from collections.abc import Sequence
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from tokenglass.runs.record import Run
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.body import parse_body
from tokenglass.server.errors import ApiError
from tokenglass.server.openai.choice import LiveChoice
from tokenglass.server.openai.handler import generation_response
from tokenglass.server.openai.logprobs import Scored, for_completion
from tokenglass.server.openai.openapi import described
from tokenglass.server.openai.plan import ResponsePlan
from tokenglass.server.openai.requests import CompletionBody
from tokenglass.server.openai.responses import Choice, Completion
from tokenglass.server.openai.translation import Translation
from tokenglass.server.options import MOST_ECHOED_LOGPROBS
from tokenglass.server.outcome import finish_reason
from tokenglass.server.served_model import ServedModelOf

router = APIRouter(tags=["OpenAI"])


class CompletionFormatter:
    def __init__(self, live: LiveChoice, index: int, prompt: Sequence[Scored] | None) -> None:
        self.live, self._index, self._prompt = live, index, prompt or ()
        self._echo = "" if prompt is None else live.prepared.prompt.text

    def _take(self) -> tuple[str, list[Scored]]:
        text, tokens = self.live.take()
        return text, [replace(token, offset=len(self._echo) + token.offset) for token in tokens]

    def _choice(self, text: str, tokens: Sequence[Scored], run: Run | None = None) -> Choice:
        logprobs = for_completion(tokens, self.live.tokenizer) if self.live.logprobs else None
        choice: Choice = {"index": self._index, "text": text, "logprobs": logprobs, "finish_reason": None}
        return {**choice, "finish_reason": finish_reason(run), "digest": run.digest} if run else choice

    def first(self) -> Choice:
        return {**self._choice(self._echo, self._prompt), "run_id": self.live.stream.id}

    def progress(self) -> list[Choice]:
        (text, tokens), run = self._take(), self.live.run
        return [self._choice(text, tokens, run)] if text or run else []

    def whole(self, run: Run) -> Choice:
        text, tokens = self._take()
        return {**self._choice(self._echo + text, [*self._prompt, *tokens], run), "run_id": run.id}


def _refuse_too_many(logprobs: int) -> None:
    if logprobs > MOST_ECHOED_LOGPROBS:
        message = f"echo would return {logprobs:,} logprobs, and the limit is {MOST_ECHOED_LOGPROBS:,}."
        raise ApiError(400, f"{message} Send fewer prompts, or ask for fewer alternatives.", "invalid_value", "echo")


@router.post("/v1/completions", **described(CompletionBody, Completion, streams=True))
async def completions(request: Request, served: ServedModelOf) -> Response:
    """Continue a text, or a list of token ids, as it is. Several prompts may be sent at once."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan:
        body = parse_body(CompletionBody, data)
        translation = Translation(served, body, request.headers.get("traceparent"))
        prompts = translation.completions(body, active)
        if body.echo and body.logprobs is not None:
            _refuse_too_many(sum(len(prepared.prompt.ids) for prepared in prompts) * body.n * (body.logprobs + 1))
        return ResponsePlan(translation, prompts, "text_completion", CompletionFormatter, body.logprobs)

    return generation_response(served, data, planner)
