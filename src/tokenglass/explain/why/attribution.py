"""The result of `why RUN`, its verdict, and how it prints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.base.wording import capital, finite, listed
from tokenglass.display.drawing import percent, probability_bar
from tokenglass.display.phrases import quoted, signed, times
from tokenglass.display.report import Report
from tokenglass.display.tables import grid, line, section
from tokenglass.explain.why.omission import phrase_for
from tokenglass.runs.record import Run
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


def verdict_on_missing(focus: str | None, missing: Sequence[Omission]) -> str:
    """Empty unless something that the run left out would have told against its answer."""
    if (top := max(missing, key=lambda omission: omission.weight, default=None)) is None or top.weight < MATTERS:
        return ""
    subject = "the answer" if focus is None else quoted(focus)
    return capital(
        f"{top.phrase} was left out ({top.reason}), and with it back {subject} is {_loss(top)}: "
        f"{quoted(top.text.strip(), 120)}"
    )


def _loss(omission: Omission) -> str:
    return f"{times(omission.weight)} less probable" if math.isfinite(omission.weight) else "ruled out"


def verdict_on(focus: str | None, parts: Sequence[Omission], sentences: Sequence[Omission]) -> str:
    """Nearly every answer rests on its question, so any other part that matters is named ahead of it."""
    subject = "the answer" if focus is None else quoted(focus)
    weighty = [part for part in parts if part.weight >= MATTERS]
    untested = [part.phrase for part in parts if part.run is None]
    if top := min(weighty, key=lambda part: part.source == "user", default=None):
        aside = "the user's message aside, " * (top is not weighty[0])
        first = f"{aside}{subject} rests most on {top.phrase}: without that, it is {_loss(top)}."
    elif len(untested) < len(parts) or not (parts or any(sentence.weight >= MATTERS for sentence in sentences)):
        unit = ("part" if parts else "sentence") + " that was tested" * any(o.run is None for o in (*parts, *sentences))
        first = f"{subject} rests on no single {unit}: without any one, it is still over half as probable."
    else:
        first = ""
    best = max(sentences, key=lambda sentence: sentence.weight, default=None)
    if best and best.weight >= MATTERS and not (first and untested):
        second = f"Within {best.phrase}, this counts most: {quoted(best.text.strip(), 120)}"
    else:
        second = f"Leaving out {listed(untested)} could not be tested." * bool(untested)
    return capital(f"{first} {second}".strip())


@dataclass(frozen=True, repr=False, kw_only=True)
class Attribution(Report):
    verdict: str
    run: Run
    focus: str | None
    logprob: float  # of the answer, or of its focus, with nothing left out
    parts: tuple[Omission, ...]  # the weightiest leads
    sentences: tuple[Omission, ...]  # of the part that was narrowed down, in its order
    complete: bool
    notes: tuple[str, ...]
    left_out: tuple[Omission, ...] = ()  # the turns and notes that the run was not sent; the weightiest leads

    @property
    def runs(self) -> list[Run]:
        """Those that the experiments made."""
        return [omission.run for omission in (*self.parts, *self.sentences, *self.left_out) if omission.run]

    def to_data(self) -> dict[str, Any]:
        def plain(omissions: Sequence[Omission]) -> list[dict[str, Any]]:
            return [vars(omission) | {"run": omission.run and omission.run.id} for omission in omissions]

        data = vars(self) | {"run": self.run.id} | {name: plain(getattr(self, name)) for name in LISTS}
        return {name: finite(value) for name, value in data.items()}

    def __rich__(self) -> RenderableType:
        return Group(*self._blocks())

    def _blocks(self) -> Iterator[RenderableType]:
        yield line(self.verdict, "bold")
        yield section("Answer", grid([(Text(self.run.id, "dim"), quoted(self.run.text, 160))]))
        what = "the answer" if self.focus is None else quoted(self.focus)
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
