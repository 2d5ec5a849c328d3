"""A run as a whole, from its record alone: what was sent, what came back, and how probable that was."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenglass.base.wording import counted, listed
from tokenglass.display import drawing
from tokenglass.display.drawing import Coloured, chance, one_line, percent, probability_of, title, token_text
from tokenglass.display.report import TableReport
from tokenglass.inspect import circumstances
from tokenglass.inspect.loops import RepetitionLoop, find_loop
from tokenglass.inspect.timeline import Timeline
from tokenglass.runs.interventions import Intervention
from tokenglass.runs.record import (
    STOPS,
    Alternative,
    Exchange,
    LeftOut,
    Part,
    Prompt,
    Reply,
    Retrieval,
    Reuse,
    Run,
    Step,
    Usage,
)
from tokenglass.sampling.settings import Settings
from tokenglass.text.pieces import Piece, piece_bytes
from tokenglass.text.visible import visible, visible_passage

NEAR_TIE = 2 / 3  # the runner-up is at least this share as probable as the best
MOST_TIES = 12
MOST_UNSENT = 5  # of the passages, and of the notes, whose scores are listed


@dataclass(frozen=True)
class SentPart:
    source: str
    name: str
    tokens: tuple[int, int]
    text: str
    added: tuple[Piece, ...]  # tokens that stand for no text, as a BOS that the tokenizer put in


@dataclass(frozen=True, slots=True)
class StepSummary:
    """One step. What an endpoint does not tell is None."""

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
class Overview(TableReport):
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
    tags: dict[str, str] = field(default_factory=dict)
    trace: Timeline | None = None  # the requests around this one, if it is one of several
    retrieval: Retrieval | None = None
    interventions: tuple[Intervention, ...] = ()

    def _table_rows(self) -> Iterable[Any]:
        return self.steps

    def __rich__(self) -> RenderableType:
        answer = _answer(self), _reply(self.reply) if self.reply else None, _steps(self) if self.every_step else None
        prompt = _prompt(self), _retrieval(self.retrieval, self.parts) if self.retrieval else None
        return drawing.sections(_heading(self), self.trace, *prompt, *answer, _ties(self), Group(*_end(self)))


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
        tags=run.request.tags or {},
        retrieval=run.request.retrieval,
        interventions=run.request.interventions,
    )


def _tokens(count: int | None) -> str:
    return "" if count is None else f" ({counted(count, 'token')})"


def _heading(view: Overview) -> RenderableType:
    tags = [one_line(f"Tags: {', '.join(map('='.join, view.tags.items()))}")] if view.tags else []
    if view.exchange:
        lines = map(one_line, circumstances.observed(view.exchange))
        return Group(title(one_line(f"Run {view.run}: {view.model}")), *lines, *tags)
    s = view.settings
    stated = {name: value for name, value in vars(s).items() if value != getattr(Settings(), name)}
    shown = {"temperature": s.temperature} | stated | {"seed": s.seed, "context": s.context}
    listed = ", ".join(f"{name} {value!r}" for name, value in shown.items() if name != "end_ids")
    changes = map(one_line, circumstances.intervened(view.interventions))
    relation = "branched from" if any(step.forced for step in view.steps) else "asked again after"
    parent = f", {relation} {view.parent}" if view.parent else ""
    return Group(title(one_line(f"Run {view.run}{parent}: {view.model}")), one_line(listed), *changes, *tags)


def _prompt(view: Overview) -> RenderableType:
    rows = drawing.table("part", ">characters" if view.exchange else ">tokens", "text")
    for part in view.parts:
        name = circumstances.part_name(part.source, part.name)
        text = Text(visible_passage(part.text).removesuffix("\n"), "dim" if part.source == "template" else "")
        text.append("".join(map(visible, part.added)))
        size = len(part.text) if view.exchange else part.tokens[1] - part.tokens[0]
        rows.add_row(Text(one_line(name), "cyan"), f"{size:,}", text)
    rows.columns[0].max_width = 22
    lines = *circumstances.left_out(view.left_out), *circumstances.reused(view.usage.cached_tokens, view.reuse)
    heading = f"Prompt, as sent{_tokens(view.usage.prompt_tokens)}"
    return Group(title(heading), rows, *map(one_line, lines))


def _retrieval(retrieval: Retrieval, parts: Sequence[SentPart]) -> RenderableType:
    sent, unsent = {(part.source, part.name) for part in parts}, Counter[str]()
    rows = drawing.table("part", ">cosine", ">score", "")
    for one in retrieval.scores:
        unsent[one.source] += not (was_sent := (one.source, one.name) in sent)
        if was_sent or unsent[one.source] <= MOST_UNSENT:
            name = Text(one_line(circumstances.part_name(one.source, one.name)), "cyan")
            rows.add_row(name, f"{one.cosine:.3f}", f"{one.score:.3f}", "sent" if was_sent else "left out")
    return Group(title(one_line(f"Chosen by meaning, with {retrieval.embedder.name}")), rows)


def _reply(reply: Reply) -> RenderableType:
    rows = drawing.table("part", "text")
    texts = [("reasoning", reply.reasoning), ("content", reply.content)]
    for name, text in texts + [("tool call", f"{call.name} {call.arguments}") for call in reply.tool_calls]:
        if text:
            rows.add_row(Text(name, "cyan"), Text(visible_passage(text).removesuffix("\n")))
    return Group(title("Reply, taken apart"), rows)


def _answer(view: Overview) -> RenderableType:
    parts: list[RenderableType] = [title(f"Answer{_tokens(view.usage.completion_tokens)}")]
    spelled = b"".join(piece_bytes(step.token) for step in view.steps).decode(errors="replace")
    if view.exchange and view.text not in spelled:
        parts.append(Text(visible_passage(view.text)))
        if view.steps:
            parts.append("The tokens that have logprobs:")
    if view.steps:
        parts.append(Coloured([(s.token, s.probability) for s in view.steps]))
    if view.steps and view.stop_reason == "stop_string" and not view.exchange:
        parts.append(one_line(f"The answer ends before the stop string {view.stop_detail!r}. The rest was not sent."))
    if forced := ", ".join(f"{n} ({visible(step.token)})" for n, step in enumerate(view.steps) if step.forced):
        parts.append(f"Forced steps: {forced}")
    if steps := listed(map(str, view.overruled), most=12):
        parts.append(f"Steps at which the grammar removed the model's best token: {steps}")
    return Group(*parts)


def _steps(view: Overview) -> Table:
    rows = drawing.table(">step", "token", ">id", ">model", "", *(() if view.exchange else (">after stages", ">draw")))
    for n, s in enumerate(view.steps):
        share = "-" if s.probability is None else percent(s.probability)
        raw = token_text(s.token, s.probability), "-" if s.id is None else str(s.id), share
        final = () if view.exchange else (percent(s.final_probability or 0), "forced" if s.forced else f"{s.draw:.6f}")
        rows.add_row(str(n), *raw, drawing.probability_bar(s.probability or 0), *final)
    return rows


def _ties(view: Overview) -> RenderableType:
    if view.near_ties is None:
        return "Near ties are unknown: the run kept fewer than two alternatives for each step (top_logprobs)."
    if not view.near_ties:
        return "No step was a near tie."
    closest = sorted(view.near_ties, key=lambda tie: tie.best.logprob - tie.second.logprob)[:MOST_TIES]
    rows = drawing.table(">step", "after", "best", ">", "runner-up", ">", "taken")
    for tie in sorted(closest, key=lambda tie: tie.step):
        before = drawing.ending([step.token for step in view.steps[: tie.step]], 3)
        rivals = (
            cell for a in (tie.best, tie.second) for cell in (visible(a.token), percent(probability_of(a.logprob)))
        )
        rows.add_row(str(tie.step), Text(before, "dim"), *rivals, visible(tie.taken))
    some = f" (the closest {len(closest)} of {len(view.near_ties):,})" if len(closest) < len(view.near_ties) else ""
    return Group(title(f"Near ties{some}"), rows)


def _end(view: Overview) -> Iterator[str]:
    raw = chance(view.logprob)
    if not view.exchange:
        yield f"Chance of this exact text: {raw} from the model, {chance(view.final_logprob)} with these settings."
    elif view.steps and view.logprob is not None:
        yield f"Chance of the {counted(len(view.steps), 'token')} with logprobs: {raw}, by the endpoint's account."
    known = view.stop_reason in STOPS and not (view.exchange and view.stop_reason == "error")
    meaning = f": {STOPS[view.stop_reason]}" if known else ""
    detail = f" ({view.stop_detail!r})" if view.stop_detail else ""
    yield one_line(f"Stopped by {view.stop_reason}{meaning}{detail}.")
    if view.loop:
        yield str(view.loop)
    yield from (one_line(f"Notice: {notice}") for notice in view.notices)
