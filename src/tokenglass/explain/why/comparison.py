"""The result of `why A B`, as JSON and in a terminal."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from rich.console import RenderableType, group
from rich.text import Text

from tokenglass.base.prefix import common_length
from tokenglass.base.wording import finite, listed
from tokenglass.display.drawing import percent, probability_bar, probability_of, token_text
from tokenglass.display.phrases import escaped, quoted, signed
from tokenglass.display.report import Report
from tokenglass.display.tables import grid, line, section
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.cost import Cost
from tokenglass.explain.why.edits import InputEdit, described, spoken
from tokenglass.explain.why.experiments import Experiment, Pair, Score
from tokenglass.explain.why.moved import MovedWord
from tokenglass.explain.why.narrowing import EditExperiment
from tokenglass.prompt.messages import as_messages
from tokenglass.prompt.replies import reply_message
from tokenglass.runs.record import Alternative, Run, Step
from tokenglass.text.pieces import Piece, piece_bytes
from tokenglass.text.visible import visible

SHOWN_TOKENS, SHOWN_EXPERIMENTS, SHOWN_UNSENT, SHOWN_EDITS = 4, 16, 6, 12
Row = tuple[str | Text, ...]


@dataclass(frozen=True)
class Fork:
    """The first step at which the answers part. A side is None where its answer has ended."""

    step: int
    a: Step | None
    b: Step | None


@dataclass(frozen=True)
class Question:
    """What the experiments ask: with the holder's prefix forced, do its words come at this step?"""

    holder: str  # A or B
    step: int
    words: str | None  # None for the end of the answer
    held: tuple[Change, ...]  # the holder's in every experiment
    kind: str = "first_fork"  # or focus, or moved
    threshold: float | None = None  # if set, the words need not come: they must become this probable


@dataclass(frozen=True)
class Origin:
    """The earlier pair of requests at which two traces part, and the cause there."""

    comparison: "Comparison"
    chain: tuple[tuple[Run | None, Run | None], ...]  # the requests from there on; None once a trace has ended

    @property
    def a(self) -> Run:
        return self.comparison.a

    @property
    def b(self) -> Run:
        return self.comparison.b

    @property
    def causes(self) -> tuple[Change, ...]:
        return self.comparison.causes

    @property
    def edits(self) -> tuple[InputEdit, ...]:
        return self.comparison.edits


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Report):
    verdict: str
    a: Run
    b: Run
    changed: tuple[Change, ...]
    causes: tuple[Change, ...] = ()
    smallest_sets: tuple[tuple[Change, ...], ...] = ()  # the smallest sets of changes that are known to flip the words
    did_not_matter: tuple[Change, ...] = ()
    effect: str | None = None  # shift, boundary, draw, sampler, stop or forced
    complete: bool = True  # no set as small as the smallest went untested
    fork: Fork | None = None  # the first step at which the answers differ
    question: Question | None = None
    experiments: tuple[Experiment, ...] = ()
    baseline: tuple[Pair | None, Pair | None] = (None, None)  # both answers under A's inputs, and under B's
    scores: tuple[Score, ...] = ()  # how far each change shifts the whole answers
    cost: Cost | None = None  # if the quantisation or the cache type differs
    notes: tuple[str, ...] = ()
    moved: tuple[MovedWord, ...] = ()  # the largest move first
    edits: tuple[InputEdit, ...] = ()  # within the texts that changed
    edit_experiments: tuple[EditExperiment, ...] = ()
    origin: Origin | None = None  # where two traces part

    @property
    def runs(self) -> list[Run]:
        """Those that the experiments made."""
        own = [experiment.run for experiment in (*self.experiments, *self.edit_experiments) if experiment.run]
        return own + (self.origin.comparison.runs if self.origin else [])

    def to_data(self) -> dict[str, Any]:
        details = [_plain(change) | {"detail": change.detail} for change in self.changed]
        return {name: finite(_plain(value)) for name, value in vars(self).items()} | {"details": details}

    @group()
    def __rich__(self) -> Iterator[RenderableType]:
        yield line(self.verdict, "bold")
        yield section("Answers", grid([("A", *self._answer(self.a)), ("B", *self._answer(self.b))]))
        if self.origin:
            rows: list[Row] = [(str(n), *map(_chain_cell, pair)) for n, pair in enumerate(self.origin.chain, 1)]
            yield section("The traces, from where they part", grid(rows, ("", "A", "B")))
            if self.origin.edits:
                yield section("Edits there", _edit_table(self.origin.edits))
        if self.changed:
            yield section("What changed", self._change_table())
        if len(self.edits) > len({edit.name for edit in self.edits}):
            yield section("Edits", _edit_table(self.edits))
        if self.moved:
            words = [(w.holder, str(w.step), quoted(w.words, 30), *map(percent, w.probabilities)) for w in self.moved]
            header = "", "step", "", "under A", "under B"
            yield section("Words that the inputs moved", grid(words, header, right=(1, 3, 4)))
        if self.fork and (rows := list(self._fork_rows(self.fork))):
            yield section(f"Where they part: step {self.fork.step}", grid(rows, right=(3,)))
        if self.question and any(experiment.run for experiment in self.experiments):
            yield self._experiment_table(self.question)
        if self.scores:
            rows = [(s.change.name, signed(s.shift_into_a), signed(s.shift_out_of_b)) for s in self.scores]
            title = "Whole answers: how far each change moves the log-odds towards B's answer"
            yield section(title, grid(rows, ("", "made in A", "undone in B"), right=(1, 2)))
        if self.cost:
            yield section("What quantising cost", grid((row,) for row in str(self.cost).splitlines()))
        if self.notes:
            yield section("Notes", grid([("-", note) for note in self.notes]))

    def _answer(self, run: Run) -> Row:
        """Return the run's id, and its text around the place where the answers diverge."""
        shared = common_length(self.a.text, self.b.text)
        start, stop = (max(0, shared - 60), shared + 140) if self.fork else (0, 200)
        common, own = escaped(run.text[start : min(shared, stop)]), escaped(run.text[shared:stop])
        text = Text.assemble('"…' if start else '"', common, (own, "bold yellow"), '…"' if run.text[stop:] else '"')
        return Text(run.id, "dim"), text

    def _change_table(self) -> RenderableType:
        hidden = set([change for change in self.changed if change.left_out][SHOWN_UNSENT:])
        counts = Counter(edit.name for edit in self.edits)
        rows = [
            (self._role(c), c.location, c.name, f"{counts[c.name]:,} edits" if counts[c.name] > 1 else c.detail)
            for c in self.changed
            if c not in hidden
        ]
        if hidden:
            rows.append((Text("unused", "dim"), "", "", f"and {len(hidden):,} more that were left out (see --json)"))
        return grid(rows)

    def _role(self, change: Change) -> Text:
        if change in self.causes:
            return Text("cause", "bold red")
        if self.origin and change.name in [cause.name for cause in self.origin.causes]:
            return Text("origin", "bold red")
        if not change.reached_model:
            return Text("unused", "dim")
        if self.question and change in self.question.held:
            return Text("held", "dim")
        if change in self.did_not_matter or not self.fork:
            return Text("no flip", "green")
        return Text("not needed" if self.complete else "untested", "yellow")

    def _fork_rows(self, fork: Fork) -> Iterator[Row]:
        for side, run, step, other in (("A", self.a, fork.a, fork.b), ("B", self.b, fork.b, fork.a)):
            if step is None:
                yield side, "", "", "", f"ended by {run.stop_reason}"
                continue
            rival = other and other.token
            shown = [t for n, t in enumerate(step.top) if n < SHOWN_TOKENS or t.id == step.id or t.token == rival]
            if step.id not in [t.id for t in shown]:
                shown.append(Alternative(step.id, step.token, -math.inf if step.logprob is None else step.logprob))
            for n, t in enumerate(shown):
                yield token_row("" if n else side, t.token, t.logprob, _how_taken(run, step) if t.id == step.id else "")

    def _experiment_table(self, question: Question) -> RenderableType:
        words = "the end" if question.words is None else quoted(question.words, 30)
        *first, rest, everything = self.experiments
        shown = [*(e for n, e in enumerate(first) if n < SHOWN_EXPERIMENTS or e.flips), rest, everything]
        rows = [self._experiment_row(experiment, question.step) for experiment in shown]
        if hidden := len(self.experiments) - len(shown):
            rows.append((f"and {hidden} more with no flip (see --json)", "", "", "", ""))
        base = "A" if question.holder == "B" else "B"
        title = f"Experiments: {base}'s inputs with some of {question.holder}'s swapped in"
        if kept := [name for name, given in (("earlier words", question.step), ("draws", question.held)) if given]:
            title += f", keeping {question.holder}'s {listed(kept)}"
        if question.threshold is not None:
            title += f"; a flip is {percent(question.threshold)} or more"
        return section(title, grid(rows, ("swapped in", f"step {question.step}", "", f"P({words})", "run"), right=(3,)))

    def _experiment_row(self, experiment: Experiment, step: int) -> Row:
        swapped = " + ".join(change.name for change in experiment.swapped) or "nothing"
        if len(experiment.swapped) == max(2, *(len(e.swapped) for e in self.experiments)):
            swapped = "everything"
        if (run := experiment.run) is None:
            return swapped, "", Text("not run", "yellow"), "", ""
        wrote = visible(tuple(b"".join(piece_bytes(s.token) for s in run.steps[step:]))) or f"({run.stop_reason})"
        chance = "" if experiment.probability is None else percent(experiment.probability)
        return swapped, wrote, Text("flips" if experiment.flips else "", "bold red"), chance, Text(run.id, "dim")


def _edit_table(edits: Sequence[InputEdit]) -> RenderableType:
    shown = [edit for n, edit in enumerate(edits) if n < SHOWN_EDITS or edit.cause]
    rows = [(Text("cause" * edit.cause, "bold red"), edit.name, described(edit)) for edit in shown]
    if hidden := len(edits) - len(shown):
        rows.append((Text(), "", f"and {hidden:,} more (see --json)"))
    return grid(rows)


def said(run: Run) -> str:
    """Return a run's answer, with a call written as name(arguments)."""
    return spoken(as_messages([reply_message(run)]))


def _chain_cell(run: Run | None) -> Text:
    return Text.assemble((f"{run.id} ", "dim"), quoted(said(run))) if run else Text()


def token_row(side: str, token: Piece, logprob: float, mark: str) -> Row:
    share = probability_of(logprob)
    return side, token_text(token, share), probability_bar(share), percent(share), mark


def _how_taken(run: Run, step: Step) -> str:
    if step.forced or step.interval is None:
        return "← forced"
    if run.settings.temperature == 0:
        return "← greedy"
    return f"← draw {step.draw:.4f} in [{step.interval[0]:.4f}, {step.interval[1]:.4f})"


def _plain(value: Any) -> Any:
    """Convert to JSON values: a run to its id, and a change to its location and name."""
    if isinstance(value, Run):
        return value.id
    if isinstance(value, Change):
        return {"location": value.location, "name": value.name, "reached_model": value.reached_model}
    if isinstance(value, Origin):
        names = "a", "b", "causes", "edits", "chain"
        return {name: _plain(getattr(value, name)) for name in names} | {"verdict": value.comparison.verdict}
    if isinstance(value, Experiment | Score | Question):
        return {name: _plain(item) for name, item in vars(value).items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else msgspec.to_builtins(value)
