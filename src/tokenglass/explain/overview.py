"""A run as a whole, from its record alone: what was sent, what came back, and how probable that was."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenglass.explain import circumstances, drawing, phrases
from tokenglass.explain.drawing import Coloured, chance, counted, one_line, percent, probability_of, title, token_text
from tokenglass.explain.loops import Loop, find_loop
from tokenglass.explain.report import Report
from tokenglass.runs.record import (
    Alternative,
    Exchange,
    LeftOut,
    Part,
    Piece,
    Prompt,
    Reply,
    Reuse,
    Run,
    Step,
    Usage,
    piece_bytes,
)
from tokenglass.sampling.settings import Settings
from tokenglass.text.visible import visible, visible_passage

NEAR_TIE = 2 / 3  # the runner-up is at least this share as probable as the best
MOST_TIES = 12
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
class Written:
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
    steps: tuple[Written, ...]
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
    loop: Loop | None
    exchange: Exchange | None  # without the reply's body

    def _heading(self) -> RenderableType:
        if self.exchange:
            lines = map(one_line, circumstances.observed(self.exchange))
            return Group(title(one_line(f"Run {self.run}: {self.model}")), *lines)
        s = self.settings
        stated = {name: value for name, value in vars(s).items() if value != getattr(Settings(), name)}
        shown = {"temperature": s.temperature} | stated | {"seed": s.seed, "context": s.context}
        listed = ", ".join(f"{name} {value!r}" for name, value in shown.items() if name != "end_ids")
        parent = f", branched from {self.parent}" if self.parent else ""
        return Group(title(one_line(f"Run {self.run}{parent}: {self.model}")), one_line(listed))

    def _prompt(self) -> RenderableType:
        rows = drawing.table("part", ">characters" if self.exchange else ">tokens", "text")
        for part in self.parts:
            name = circumstances.part_name(part.source, part.name)
            text = Text(visible_passage(part.text).removesuffix("\n"), "dim" if part.source == "template" else "")
            text.append("".join(map(visible, part.added)))
            size = len(part.text) if self.exchange else part.tokens[1] - part.tokens[0]
            rows.add_row(Text(one_line(name), "cyan"), f"{size:,}", text)
        rows.columns[0].max_width = 22
        lines = *circumstances.left_out(self.left_out), *circumstances.reused(self.usage.cached_tokens, self.reuse)
        heading = f"Prompt, as sent{_tokens(self.usage.prompt_tokens)}"
        return Group(title(heading), rows, *map(one_line, lines))

    def _reply(self, reply: Reply) -> RenderableType:
        rows = drawing.table("part", "text")
        texts = [("reasoning", reply.reasoning), ("content", reply.content)]
        for name, text in texts + [("tool call", f"{call.name} {call.arguments}") for call in reply.tool_calls]:
            if text:
                rows.add_row(Text(name, "cyan"), Text(visible_passage(text).removesuffix("\n")))
        return Group(title("Reply, taken apart"), rows)

    def _answer(self) -> RenderableType:
        heading = title(f"Answer{_tokens(self.usage.completion_tokens)}")
        spelled = b"".join(piece_bytes(step.token) for step in self.steps).decode(errors="replace")
        plain = [Text(visible_passage(self.text))] * bool(self.exchange and self.text not in spelled)
        passage = ["The tokens that have logprobs:"] * bool(plain) + [
            Coloured([(s.token, s.probability) for s in self.steps])
        ]
        forced = ", ".join(f"{n} ({visible(step.token)})" for n, step in enumerate(self.steps) if step.forced)
        lines = [f"Forced steps: {forced}"] * bool(forced)
        if steps := phrases.listed(map(str, self.overruled), most=12):
            lines.append(f"Steps at which the grammar removed the model's best token: {steps}")
        return Group(heading, *plain, *passage * bool(self.steps), *lines)

    def _steps(self) -> Table:
        rows = drawing.table(">step", "token", ">id", ">model", "", *[">after stages", ">draw"] * (not self.exchange))
        for n, s in enumerate(self.steps):
            share = "-" if s.probability is None else percent(s.probability)
            raw = token_text(s.token, s.probability), "-" if s.id is None else str(s.id), share
            final = (
                () if self.exchange else (percent(s.final_probability or 0), "forced" if s.forced else f"{s.draw:.6f}")
            )
            rows.add_row(str(n), *raw, drawing.probability_bar(s.probability or 0), *final)
        return rows

    def _ties(self) -> RenderableType:
        if self.near_ties is None:
            return "Near ties are unknown: the run kept fewer than two alternatives for each step (top_logprobs)."
        if not self.near_ties:
            return "No step was a near tie."
        closest = sorted(self.near_ties, key=lambda tie: tie.best.logprob - tie.second.logprob)[:MOST_TIES]
        rows = drawing.table(">step", "after", "best", ">", "runner-up", ">", "taken")
        for tie in sorted(closest, key=lambda tie: tie.step):
            before = drawing.ending([step.token for step in self.steps[: tie.step]], 3)
            rivals = (
                cell for a in (tie.best, tie.second) for cell in (visible(a.token), percent(probability_of(a.logprob)))
            )
            rows.add_row(str(tie.step), Text(before, "dim"), *rivals, visible(tie.taken))
        some = f" (the closest {len(closest)} of {len(self.near_ties):,})" if len(closest) < len(self.near_ties) else ""
        return Group(title(f"Near ties{some}"), rows)

    def _chance(self) -> Iterator[str]:
        raw = chance(self.logprob)
        if not self.exchange:
            yield f"Chance of this exact text: {raw} from the model, {chance(self.final_logprob)} with these settings."
        elif self.steps and self.logprob is not None:
            yield f"Chance of the {counted(len(self.steps), 'token')} with logprobs: {raw}, by the endpoint's account."

    def _end(self) -> RenderableType:
        known = self.stop_reason in STOPS and not (self.exchange and self.stop_reason == "error")
        meaning = f": {STOPS[self.stop_reason]}" if known else ""
        detail = f" ({self.stop_detail!r})" if self.stop_detail else ""
        return Group(
            *self._chance(),
            one_line(f"Stopped by {self.stop_reason}{meaning}{detail}."),
            *[str(self.loop)] * bool(self.loop),
            *(one_line(f"Notice: {notice}") for notice in self.notices),
        )

    def __rich__(self) -> RenderableType:
        steps = self._steps() if self.every_step else None
        answer = self._answer(), self._reply(self.reply) if self.reply else None
        return drawing.sections(self._heading(), self._prompt(), *answer, steps, self._ties(), self._end())


def _tokens(count: int | None) -> str:
    return "" if count is None else f" ({counted(count, 'token')})"


def _written(step: Step, exact: bool) -> Written:
    share = probability_of(step.logprob) if exact or step.logprob is not None else None
    return Written(step.id, step.token, share, step.probability, step.draw, step.forced)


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
