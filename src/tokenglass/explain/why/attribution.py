"""`why RUN`: which parts of the context an answer rests on, found by leaving each out and scoring the same answer."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rich.console import RenderableType, group
from rich.text import Text

from tokenglass.api.model import Model
from tokenglass.api.recorded_model import ModelRef, model_for
from tokenglass.api.recorded_request import at_most, prepare_again, unrecorded, without_origins
from tokenglass.api.scoring import start_forced
from tokenglass.base.errors import InputError
from tokenglass.base.wording import capital, counted, finite, listed
from tokenglass.display.drawing import percent, probability_bar
from tokenglass.display.phrases import quoted, signed, times
from tokenglass.display.report import Report
from tokenglass.display.tables import grid, line, section
from tokenglass.explain.why.experiments import Progress
from tokenglass.explain.why.omission import Missing, Passage, missing_parts, passages, phrase_for, with_text, without
from tokenglass.explain.why.target import steps_spelling
from tokenglass.explain.why.unsent import describe_left_out
from tokenglass.runs.record import Request, Run
from tokenglass.text.sentences import sentence_spans
from tokenglass.text.visible import visible

MATTERS = math.log(2)  # without the part, the answer is at most half as probable
LISTS = ("parts", "sentences", "left_out")


@dataclass(frozen=True)
class Omission:
    """A part of the context, or some sentences of one, and what leaving it out does to the answer.

    With a `reason`, the run itself left it out, and the figures are for putting it back.
    """

    source: str
    name: str
    characters: tuple[int, int] | None  # within the part's text; None for all of it
    text: str
    run: Run | None = None  # the same answer, forced; None if it could not be run
    drop: float | None = None  # in the answer's log-probability
    step: int | None = None  # the one that loses most
    probabilities: tuple[float, float] | None = None  # of that step's token, with the text and without
    problem: str | None = None
    reason: str | None = None

    @property
    def weight(self) -> float:
        return -math.inf if self.drop is None else self.drop

    @property
    def phrase(self) -> str:
        return phrase_for(self.source, self.name)


def _subject(focus: str | None) -> str:
    return "the answer" if focus is None else quoted(focus)


def _verdict_on_missing(subject: str, missing: Sequence[Omission]) -> str:
    """Name the unsent part that would have told most against the answer, if any."""
    if (top := max(missing, key=lambda omission: omission.weight, default=None)) is None or top.weight < MATTERS:
        return ""
    text = quoted(top.text.strip(), 120)
    return capital(f"{top.phrase} was left out ({top.reason}), and with it back {subject} is {_loss(top)}: {text}")


def _loss(omission: Omission) -> str:
    return f"{times(omission.weight)} less probable" if math.isfinite(omission.weight) else "ruled out"


def _verdict(subject: str, parts: Sequence[Omission], sentences: Sequence[Omission]) -> str:
    """Name what the answer rests on. Nearly all rest on their question, so any other part comes first."""
    mattering = [part for part in parts if part.weight >= MATTERS]
    untested = [part.phrase for part in parts if part.run is None]
    if top := min(mattering, key=lambda part: part.source == "user", default=None):
        aside = "the user's message aside, " if top is not mattering[0] else ""
        first = f"{aside}{subject} rests most on {top.phrase}: without that, it is {_loss(top)}."
    elif len(untested) < len(parts) or not (parts or any(sentence.weight >= MATTERS for sentence in sentences)):
        unit = "part" if parts else "sentence"
        if any(omission.run is None for omission in (*parts, *sentences)):
            unit += " that was tested"
        first = f"{subject} rests on no single {unit}: without any one, it is still over half as probable."
    else:
        first = ""
    best = max(sentences, key=lambda sentence: sentence.weight, default=None)
    if best and best.weight >= MATTERS and not (first and untested):
        second = f"Within {best.phrase}, this counts most: {quoted(best.text.strip(), 120)}"
    else:
        second = f"Leaving out {listed(untested)} could not be tested." if untested else ""
    return capital(f"{first} {second}".strip())


@dataclass(frozen=True, repr=False, kw_only=True)
class Attribution(Report):
    verdict: str
    run: Run
    focus: str | None
    logprob: float  # of the answer, or of its focus, with nothing left out
    parts: tuple[Omission, ...]  # largest drop first
    sentences: tuple[Omission, ...]  # of the part that was narrowed down, in its order
    complete: bool
    notes: tuple[str, ...]
    left_out: tuple[Omission, ...] = ()  # the turns and notes that the run was not sent; largest drop first

    @property
    def runs(self) -> list[Run]:
        """Those that the experiments made."""
        return [omission.run for omission in (*self.parts, *self.sentences, *self.left_out) if omission.run]

    def to_data(self) -> dict[str, Any]:
        def plain(omissions: Sequence[Omission]) -> list[dict[str, Any]]:
            return [vars(omission) | {"run": omission.run and omission.run.id} for omission in omissions]

        data = vars(self) | {"run": self.run.id} | {name: plain(getattr(self, name)) for name in LISTS}
        return {name: finite(value) for name, value in data.items()}

    @group()
    def __rich__(self) -> Iterator[RenderableType]:
        yield line(self.verdict, "bold")
        yield section("Answer", grid([(Text(self.run.id, "dim"), quoted(self.run.text, 160))]))
        what = _subject(self.focus)
        if self.parts:
            yield section(f"Each part left out: the log-probability that {what} loses", self._table(self.parts))
        if self.sentences:
            yield section(f"Sentences of {self.sentences[0].name} left out", self._table(self.sentences))
        if tested := [omission for omission in self.left_out if omission.run]:
            yield section(f"Not sent, and put back: the log-probability that {what} loses", self._table(tested))
        if self.notes:
            yield section("Notes", grid([("-", note) for note in self.notes]))

    def _table(self, omissions: Sequence[Omission]) -> RenderableType:
        full = max([MATTERS, *(o.weight for name in LISTS for o in getattr(self, name) if math.isfinite(o.weight))])
        rows = []
        for o in omissions:
            hit = ""
            if o.step is not None and o.probabilities and o.weight >= MATTERS:
                hit = f"{visible(self.run.steps[o.step].token)} {' → '.join(map(percent, o.probabilities))}"
            meter = probability_bar(o.weight / full, 10)
            name = quoted(o.text.strip(), 34) if o.characters else o.name
            rows.append((name, signed(o.drop), meter, hit, Text(o.run.id if o.run else "", "dim")))
        return grid(rows, ("", "loss", "", "token hit hardest", "run"), right=(1,))


BLOCKS = (
    12  # a longer text is left out in this many blocks of sentences, and the one that matters most is cut up in turn
)


@dataclass
class _Ablations:
    """Scores some steps of one answer under other requests, until the budget is spent."""

    run: Run
    model: Model
    steps: range
    left: int
    progress: Progress
    done: int = 0
    ran_out: bool = False

    def leave_out(self, jobs: Sequence[tuple[Passage, tuple[int, int] | None]]) -> list[Omission]:
        """Score without each passage, or without a span of its characters."""
        request, found, total = without_origins(self.run.request), [], self.done + len(jobs)
        for passage, span in jobs:
            text = passage.text[slice(*span)] if span else passage.text
            rest = span and passage.text[: span[0]] + passage.text[span[1] :]
            changed = partial(without, request, passage) if rest is None else partial(with_text, request, passage, rest)
            what = f"without {quoted(text.strip(), 30) if span else passage.name}"
            found.append(self._tried(Omission(passage.source, passage.name, span, text), changed, what, total))
        return found

    def put_back(self, missing: Sequence[Missing], most: int) -> list[Omission]:
        """Score with each missing part, in the model's whole context since it may have gone for want of room."""
        request, found, total = without_origins(self.run.request), [], self.done + min(most, len(missing))
        for n, part in enumerate(missing):
            omission = Omission(part.source, part.name, None, part.text, reason=part.reason)
            if n < most:
                omission = self._tried(omission, partial(part.put_back, request), f"with {part.name}", total)
            found.append(omission)
        return found

    def _tried(self, omission: Omission, changed: Callable[[], Request], what: str, total: int) -> Omission:
        if not self.left:
            self.ran_out = True
            return replace(omission, problem="The budget ran out. Raise it with --budget.")
        self.progress(self.done, total, what)
        self.done, self.left = self.done + 1, self.left - 1
        context = self.model.most_context if omission.reason else self.run.settings.context
        try:
            return self._measured(omission, self._forced(changed(), context))
        except InputError as error:
            how = "With" if omission.reason else "Without"
            return replace(omission, problem=f"{how} {omission.name} there is no score. {error}")

    def _forced(self, request: Request, context: int) -> Run:
        run, ids = self.run, [step.id for step in self.run.steps[: self.steps.stop]]
        settings = replace(at_most(run.settings, len(ids)), context=context)
        prepared = prepare_again(self.model, request, settings, run.setting_sources)
        again = start_forced(self.model, prepared, ids, choice=run.choice, parent=run.id).run
        if len(again.steps) < len(ids) and again.stop_reason != "no_continuation":
            raise InputError(f"The answer then ends early, as {again.stop_reason}.")
        return again

    def _measured(self, omission: Omission, again: Run) -> Omission:
        drops = {n: _logprob(self.run, n) - _logprob(again, n) for n in self.steps if _logprob(self.run, n) > -math.inf}
        step = max(drops, key=drops.__getitem__, default=self.steps.start)
        chances = math.exp(_logprob(self.run, step)), math.exp(_logprob(again, step))
        return replace(omission, run=again, drop=math.fsum(drops.values()), step=step, probabilities=chances)


def _logprob(run: Run, step: int) -> float:
    logprob = run.steps[step].logprob if step < len(run.steps) else None
    return -math.inf if logprob is None else logprob


def _narrow(ablations: _Ablations, passage: Passage) -> list[Omission]:
    spans, found = sentence_spans(passage.text), list[Omission]()
    while len(spans) > 1:
        size = math.ceil(len(spans) / BLOCKS)
        blocks = [spans[at : at + size] for at in range(0, len(spans), size)]
        scored = ablations.leave_out([(passage, (block[0][0], block[-1][1])) for block in blocks])
        best = max(range(len(blocks)), key=lambda n: scored[n].weight)
        spans = blocks[best] if scored[best].weight >= MATTERS and not ablations.ran_out else []
        found += [omission for n, omission in enumerate(scored) if n != best or len(spans) <= 1]
    return sorted(found, key=lambda omission: omission.characters or ())


def _remarks(run: Run, steps: range, missing: Sequence[Omission]) -> list[str]:
    remarks = [f"Not sent: {names} ({reason})." for names, reason in describe_left_out(run.request)]
    if untried := [omission.name for omission in missing if not omission.run and not omission.problem]:
        remarks.append(f"The budget did not reach to putting back {listed(untried)}. Raise it with --budget.")
    if overruled := sum(step in steps for step in run.overruled):
        remarks.append(
            f"The {'schema' if run.request.schema else 'grammar of tool calls'} overruled the model at "
            f"{counted(overruled, 'step')}. The figures are the model's own, before that mask."
        )
    return remarks


def attribute(
    run: Run,
    model: ModelRef | None,
    focus: str | None,
    narrow: str | None,
    budget: int,
    threads: int | None,
    progress: Progress,
) -> Attribution:
    if run.request.ids is not None:
        raise InputError(f"The prompt of run {run.id} was given as ids, so it has no parts. Run it as text.")
    if not run.steps:
        raise InputError(f"Run {run.id} has no steps, so there is no answer to explain. Use another run.")
    parts = passages(run.request)
    if narrow is not None and narrow not in [part.name for part in parts]:
        names = listed((part.name for part in parts), "or", 12)
        raise InputError(f"Run {run.id} has no part named {narrow}. Give {names}.")
    bare = len(parts) == 1 and run.request.template is None  # without that part there would be no prompt
    if not parts or (bare and len(sentence_spans(parts[0].text)) < 2):
        raise InputError(
            f"The prompt of run {run.id} is one sentence at most, so nothing can be left out. Use a longer one."
        )
    steps = range(len(run.steps)) if focus is None else steps_spelling(focus, run)
    ablations = _Ablations(run, unrecorded(model_for(run, model, threads=threads)), steps, budget, progress)
    missing = ablations.put_back(missing_parts(run.request), max(budget // 2, budget - len(parts) - BLOCKS))
    scored = ablations.leave_out([(part, None) for part in parts if not bare])
    ranked = sorted(zip(parts, scored, strict=False), key=lambda pair: -pair[1].weight)
    if narrow is not None:
        chosen = [part for part in parts if part.name == narrow]
    else:
        chosen = [part for part, omission in ranked if part.source != "user" and omission.weight >= MATTERS]
        chosen = chosen if len(parts) > 1 else parts
    sentences = _narrow(ablations, chosen[0]) if chosen and chosen[0].is_prose else []
    notes = list(dict.fromkeys(omission.problem for omission in (*scored, *sentences, *missing) if omission.problem))
    notes += _remarks(run, steps, missing)
    if narrow is not None and not sentences:
        notes.append(f"{narrow} is one sentence, so it cannot be narrowed down.")
    ordered, subject = tuple(omission for _, omission in ranked), _subject(focus)
    return Attribution(
        verdict=f"{_verdict(subject, ordered, sentences)} {_verdict_on_missing(subject, missing)}".strip(),
        run=run,
        focus=focus,
        logprob=math.fsum(_logprob(run, n) for n in steps),
        parts=ordered,
        sentences=tuple(sentences),
        complete=all(omission.run for omission in (*scored, *sentences, *missing)),
        notes=tuple(notes),
        left_out=tuple(sorted(missing, key=lambda omission: -omission.weight)),
    )
