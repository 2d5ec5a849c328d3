"""A run as a whole, from its record alone: what was sent, what came back, and how probable that was."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.console import RenderableType

from tokenglass.display.drawing import probability_of
from tokenglass.display.report import Report
from tokenglass.inspect.loops import RepetitionLoop, find_loop
from tokenglass.runs.record import Alternative, Exchange, LeftOut, Part, Piece, Prompt, Reply, Reuse, Run, Step, Usage
from tokenglass.sampling.settings import Settings

NEAR_TIE = 2 / 3  # the runner-up is at least this share as probable as the best
STOPS = {
    "end_token": "the model wrote an end token",
    "stop_string": "the text reached a stop string",
    "max_tokens": "the answer reached its limit of tokens",
    "context_full": "the context has no room for another token",
    "no_continuation": "the model allows no token here",
    "grammar_end": "the JSON value or the last tool call closed",
    "endpoint": "the endpoint ended it",
    "cancelled": "it was stopped from outside",
    "error": "a step failed",
}


@dataclass(frozen=True)
class SentPart:
    source: str
    name: str
    tokens: tuple[int, int]
    text: str
    added: tuple[Piece, ...]  # tokens that stand for no text, as a BOS that the tokenizer put in


@dataclass(frozen=True, slots=True)
class StepSummary:
    """What an endpoint does not tell is None."""

    id: int | None
    token: Piece
    probability: float | None  # the raw model's
    final_probability: float | None  # after the stages
    draw: float | None
    forced: bool


@dataclass(frozen=True)
class NearTie:
    step: int
    best: Alternative
    second: Alternative
    taken: Piece


@dataclass(frozen=True, repr=False)
class Overview(Report):
    run: str
    parent: str | None
    model: str
    settings: Settings
    parts: tuple[SentPart, ...]  # their texts join to the prompt
    left_out: tuple[LeftOut, ...]
    text: str
    steps: tuple[StepSummary, ...]
    near_ties: tuple[NearTie, ...] | None  # None: the record holds too few alternatives to tell
    logprob: float | None  # of these very tokens, under the raw model. None: they have no chance, or it is not known
    final_logprob: float | None  # the same after the stages
    stop_reason: str
    stop_detail: str | None
    notices: tuple[str, ...]
    every_step: bool
    kind: str
    usage: Usage
    reuse: Reuse | None
    reply: Reply | None
    overruled: tuple[int, ...]
    loop: RepetitionLoop | None
    exchange: Exchange | None  # without the reply's body

    def __rich__(self) -> RenderableType:
        from tokenglass.inspect.overview_drawing import draw_overview

        return draw_overview(self)


def _written(step: Step, exact: bool) -> StepSummary:
    share = probability_of(step.logprob) if exact or step.logprob is not None else None
    return StepSummary(step.id, step.token, share, step.probability, step.draw, step.forced)


def _sent(prompt: Prompt, part: Part) -> SentPart:
    text = prompt.text[slice(*part.characters)]
    return SentPart(part.source, part.name, part.tokens, text, () if text else prompt.tokens[slice(*part.tokens)])


def _near_ties(steps: Sequence[Step]) -> Iterator[NearTie]:
    for number, step in enumerate(steps):
        if len(step.top) > 1 and step.top[1].logprob - step.top[0].logprob >= math.log(NEAR_TIE):
            yield NearTie(number, step.top[0], step.top[1], step.token)


def _product(logprobs: Sequence[float | None]) -> float | None:
    possible = [logprob for logprob in logprobs if logprob is not None and abs(logprob) < 1e100]
    return math.fsum(possible) if len(possible) == len(logprobs) else None


def overview(run: Run, every_step: bool) -> Overview:
    prompt, steps, exact = run.prompt, run.steps, run.exchange is None
    rivals = run.settings.top_logprobs > 1 if exact else any(len(step.top) > 1 for step in steps)
    return Overview(
        run=run.id,
        parent=run.parent,
        model=run.model.name,
        settings=run.settings,
        parts=tuple(_sent(prompt, part) for part in prompt.parts),
        left_out=prompt.left_out,
        text=run.text,
        steps=tuple(_written(step, exact) for step in steps),
        near_ties=tuple(_near_ties(steps)) if rivals else None,
        logprob=_product([step.logprob for step in steps]) if exact or steps else None,
        final_logprob=_product([math.log(s.probability) if s.probability > 0 else None for s in steps])
        if exact
        else None,
        stop_reason=run.stop_reason,
        stop_detail=run.stop_detail,
        notices=run.notices,
        every_step=every_step,
        kind=run.kind,
        usage=run.usage,
        reuse=run.reuse,
        reply=run.reply,
        overruled=run.overruled,
        loop=find_loop(run),
        exchange=run.exchange and replace(run.exchange, received=None),
    )
