"""A run as a whole, from its record alone: what was sent, what came back, and how probable that was."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenglass.explain import drawing
from tokenglass.explain.drawing import Coloured, chance, counted, one_line, percent, probability_of, title, token_text
from tokenglass.explain.report import Report
from tokenglass.runs.record import Alternative, LeftOut, Part, Piece, Prompt, Run, Step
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
    id: int
    token: Piece
    probability: float  # the raw model's
    final_probability: float  # after the stages
    draw: float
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
    logprob: float | None  # of these very tokens, under the raw model. None: they have no chance
    final_logprob: float | None  # the same after the stages
    stop_reason: str
    stop_detail: str | None
    notices: tuple[str, ...]
    every_step: bool

    def _heading(self) -> RenderableType:
        s = self.settings
        stated = {name: value for name, value in vars(s).items() if value != getattr(Settings(), name)}
        shown = {"temperature": s.temperature} | stated | {"seed": s.seed, "context": s.context}
        listed = ", ".join(f"{name} {value!r}" for name, value in shown.items() if name != "end_ids")
        parent = f", branched from {self.parent}" if self.parent else ""
        return Group(title(one_line(f"Run {self.run}{parent}: {self.model}")), one_line(listed))

    def _prompt(self) -> RenderableType:
        rows = drawing.table("part", ">tokens", "text")
        for part in self.parts:
            name = part.source if part.name == part.source else f"{part.source} {part.name}"
            text = Text(visible_passage(part.text).removesuffix("\n"), "dim" if part.source == "template" else "")
            text.append("".join(map(visible, part.added)))
            rows.add_row(Text(one_line(name), "cyan"), f"{part.tokens[1] - part.tokens[0]:,}", text)
        rows.columns[0].max_width = 22
        missing = [one_line(f"Left out: {part.source} {part.name} ({part.reason})") for part in self.left_out]
        length = self.parts[-1].tokens[1] if self.parts else 0
        return Group(title(f"Prompt, as sent ({counted(length, 'token')})"), rows, *missing)

    def _answer(self) -> RenderableType:
        forced = ", ".join(f"{n} ({visible(step.token)})" for n, step in enumerate(self.steps) if step.forced)
        passage = Coloured([(step.token, step.probability) for step in self.steps])
        lines: list[RenderableType] = [title(f"Answer ({counted(len(self.steps), 'token')})")]
        return Group(*lines, *[passage] * bool(self.steps), *[f"Forced steps: {forced}"] * bool(forced))

    def _steps(self) -> Table:
        rows = drawing.table(">step", "token", ">id", ">model", "", ">after stages", ">draw")
        for n, s in enumerate(self.steps):
            raw = token_text(s.token, s.probability), str(s.id), percent(s.probability)
            final = percent(s.final_probability), "forced" if s.forced else f"{s.draw:.6f}"
            rows.add_row(str(n), *raw, drawing.probability_bar(s.probability), *final)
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

    def _end(self) -> RenderableType:
        meaning = f": {STOPS[self.stop_reason]}" if self.stop_reason in STOPS else ""
        detail = f" ({self.stop_detail!r})" if self.stop_detail else ""
        return Group(
            f"Chance of this exact text: {chance(self.logprob)} from the model, "
            f"{chance(self.final_logprob)} with these settings.",
            one_line(f"Stopped by {self.stop_reason}{meaning}{detail}."),
            *(one_line(f"Notice: {notice}") for notice in self.notices),
        )

    def __rich__(self) -> RenderableType:
        steps = self._steps() if self.every_step else None
        return drawing.sections(self._heading(), self._prompt(), self._answer(), steps, self._ties(), self._end())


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
    prompt, steps = run.prompt, run.steps
    return Overview(
        run=run.id,
        parent=run.parent,
        model=run.model.name,
        settings=run.settings,
        parts=tuple(_sent(prompt, part) for part in prompt.parts),
        left_out=prompt.left_out,
        text=run.text,
        steps=tuple(Written(s.id, s.token, probability_of(s.logprob), s.probability, s.draw, s.forced) for s in steps),
        near_ties=tuple(_near_ties(steps)) if run.settings.top_logprobs > 1 else None,
        logprob=_product([step.logprob for step in steps]),
        final_logprob=_product([math.log(step.probability) if step.probability > 0 else None for step in steps]),
        stop_reason=run.stop_reason,
        stop_detail=run.stop_detail,
        notices=run.notices,
        every_step=every_step,
    )
