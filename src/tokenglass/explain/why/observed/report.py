"""The result of `why A B` for observed runs, as JSON and in a terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import RenderableType, group
from rich.text import Text

from tokenglass.base.rates import Interval
from tokenglass.base.wording import counted
from tokenglass.display.phrases import quoted
from tokenglass.display.tables import grid, section
from tokenglass.explain.divergence import Divergence
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.comparison import SHOWN_EXPERIMENTS, SHOWN_TOKENS, Comparison, Fork, Row, token_row
from tokenglass.explain.why.edits import described
from tokenglass.runs.record import Run


@dataclass(frozen=True)
class MixRate:
    """How often one mix of the two requests was answered with the words in question, in one test."""

    test: str  # requests, search or check
    from_b: tuple[str, ...]  # the names of the changes made in A's request, wholly or in part
    edits: tuple[int, ...]  # the places, among all edits, of those made
    count: int
    answers: int
    interval: Interval  # Wilson's, of 95%
    flips: bool | None  # whether the test found this rate to be the high one; None if it could not tell

    @property
    def span(self) -> str:
        return f"{self.interval[0]:.0%} to {self.interval[1]:.0%}"

    def __str__(self) -> str:
        return f"{self.count} of {counted(self.answers, 'answer')} ({self.span})"


@dataclass(frozen=True)
class Inquiry:
    """What an endpoint was asked, and how it answered."""

    endpoint: str
    budget: int
    requests: int  # sent, retries included
    holder: str  # A or B: the answer that has the words
    words: str
    differ: bool  # the two requests were shown to give the words at different rates
    rates: tuple[MixRate, ...]


@dataclass(frozen=True, repr=False, kw_only=True)
class ObservedComparison(Comparison):
    """`reached_model` says that a change was sent. `causes` is empty unless an endpoint was `asked`."""

    parting: Divergence | None
    asked: Inquiry | None = None
    answers: tuple[Run, ...] = ()  # those that asking got

    @property
    def runs(self) -> list[Run]:
        return list(self.answers)

    @group()
    def __rich__(self) -> Iterator[RenderableType]:
        yield super().__rich__()
        if asked := self.asked:
            shown = [r for n, r in enumerate(asked.rates) if n < SHOWN_EXPERIMENTS or r.test != "search"]
            rows: list[Row] = [(r.test, self._mix(r), f"{r.count} of {r.answers}", r.span) for r in shown]
            if hidden := len(asked.rates) - len(shown):
                rows.append(("", f"and {hidden} more (see --json)", "", ""))
            title = f"Answers with {quoted(asked.words, 30)}: {counted(asked.requests, 'request')} to {asked.endpoint}"
            yield section(title, grid(rows, ("test", "A's request, with B's", "", "95% interval"), right=(2, 3)))

    def _mix(self, rate: MixRate) -> str:
        if not rate.from_b or rate.test == "requests":
            return "everything" if rate.from_b else "nothing"
        parts = []
        for name in rate.from_b:
            own = [n for n, edit in enumerate(self.edits) if edit.name == name]
            made = [n for n in own if n in rate.edits]
            some = described(self.edits[made[0]]) if len(made) == 1 else f"{len(made)} of {len(own)} edits"
            parts.append(name if made == own else f"{name}: {some}")
        return " + ".join(parts)

    def _role(self, change: Change) -> Text:
        if change in self.causes or change in self.did_not_matter or not change.reached_model:
            return super()._role(change)
        return Text("not shown", "yellow")

    def _answer(self, run: Run) -> Row:
        name, text = super()._answer(run)
        return name, run.kind, text

    def _change_table(self) -> RenderableType:
        return super()._change_table() if self.asked else grid((c.location, c.name, c.detail) for c in self.changed)

    def _fork_rows(self, fork: Fork) -> Iterator[Row]:
        taken = [step.token for step in (fork.a, fork.b) if step]
        for side, step in (("A", fork.a), ("B", fork.b)):
            if step is None:
                continue
            shown = {t.token: t.logprob for n, t in enumerate(step.top) if n < SHOWN_TOKENS or t.token in taken}
            shown |= {} if step.logprob is None else {step.token: step.logprob}
            for n, (token, logprob) in enumerate(shown.items()):
                yield token_row("" if n else side, token, logprob, "← taken" if token == step.token else "")
