"""/v1/completions"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response

from tokenglass.runs.record import Run
from tokenglass.server.active_request import ActiveRequest
from tokenglass.server.body import parse_body
from tokenglass.server.dialects.openai.envelope import ChoicesWriter
from tokenglass.server.dialects.openai.shapes import Choice, Completion, CompletionLogprobs
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.events import LiveChoice, Update
from tokenglass.server.generation.fields import CompletionBody
from tokenglass.server.generation.handler import generation_response
from tokenglass.server.generation.logprobs import Scored, spelled
from tokenglass.server.generation.plan import ResponsePlan
from tokenglass.server.generation.translation import Translation
from tokenglass.server.openapi import described
from tokenglass.server.options import MOST_ECHOED_LOGPROBS
from tokenglass.server.outcome import finish_reason
from tokenglass.server.served_model import ServedModelsOf
from tokenglass.text.tokenizer import Tokenizer

router = APIRouter(tags=["OpenAI"])


def _logprobs(tokens: Sequence[Scored], tokenizer: Tokenizer) -> CompletionLogprobs:
    """Lay out logprobs, the end token's too: lm-eval asks for one token, and drops the last entry unseen."""

    def top(token: Scored) -> dict[str, float] | None:
        if token.logprob is None:
            return None
        named: dict[str, float] = {}
        for other, logprob in (*token.top, (token.id, token.logprob)):
            named.setdefault(spelled(tokenizer.piece(other)), logprob)  # two ids may be spelled alike
        return named

    return {
        "tokens": [spelled(tokenizer.piece(token.id)) for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        "top_logprobs": [top(token) for token in tokens],
        "text_offset": [token.offset for token in tokens],
    }


class CompletionWriter(ChoicesWriter):
    objects = "text_completion", "text_completion"

    def _echo(self, index: int) -> tuple[str, Sequence[Scored]]:
        plan, scored = self.answers.plan, self.answers.scored_prompts
        return plan.prompts[index // plan.n].prompt.text if plan.echo else "", scored[index // plan.n] if scored else ()

    def _past_echo(self, update: Update) -> list[Scored]:
        return [replace(token, offset=len(self._echo(update.index)[0]) + token.offset) for token in update.tokens]

    def _choice(self, index: int, text: str, tokens: Sequence[Scored], run: Run | None = None) -> Choice:
        logprobs = _logprobs(tokens, self.served.model.tokenizer) if self.answers.plan.logprobs else None
        choice: Choice = {"index": index, "text": text, "logprobs": logprobs, "finish_reason": None}
        return {**choice, "finish_reason": finish_reason(run), "digest": run.digest} if run else choice

    def first(self, live: LiveChoice) -> Choice:
        return {**self._choice(live.index, *self._echo(live.index)), "run_id": live.stream.id}

    def progress(self, update: Update) -> list[Choice]:
        return [self._choice(update.index, update.text, self._past_echo(update), update.run)]

    def finished(self, update: Update, run: Run) -> Choice:
        text, tokens = self._echo(update.index)
        choice = self._choice(update.index, text + update.text, [*tokens, *self._past_echo(update)], run)
        return {**choice, "run_id": run.id}


def _refuse_too_many(logprobs: int) -> None:
    if logprobs > MOST_ECHOED_LOGPROBS:
        message = f"echo would return {logprobs:,} logprobs, and the limit is {MOST_ECHOED_LOGPROBS:,}."
        raise ApiError(400, f"{message} Send fewer prompts, or ask for fewer alternatives.", "invalid_value", "echo")


@router.post("/v1/completions", **described(CompletionBody, Completion, streams=True))
async def completions(request: Request, models: ServedModelsOf) -> Response:
    """Continue a text, or a list of token ids, as it is. Several prompts may be sent at once."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan:
        body = parse_body(CompletionBody, data)
        translation = Translation(models, active, body)
        plan = translation.plan(partial(CompletionWriter, body))
        if body.echo and body.logprobs is not None:
            _refuse_too_many(sum(len(prepared.prompt.ids) for prepared in plan.prompts) * body.n * (body.logprobs + 1))
        return plan

    return generation_response(models.service, data, planner)
