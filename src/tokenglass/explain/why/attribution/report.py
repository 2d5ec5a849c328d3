"""The result of `why RUN`: what leaving out each part of the context does to the answer, and the verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType, group
from rich.text import Text

from tokenglass.base.wording import capital, finite, listed
from tokenglass.display.drawing import percent, probability_bar
from tokenglass.display.phrases import quoted, signed, times
from tokenglass.display.report import TableReport, as_row
from tokenglass.display.tables import grid, line, section
from tokenglass.explain.why.names import phrase_for
from tokenglass.runs.record import Run
from tokenglass.text.visible import visible

MATTERS = math.log(2)  # without the part, the answer is at most half as probable
LISTS = ("parts", "sentences", "together", "left_out")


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
    question: bool = False  # it asks, so it is not named as a source of the answer

    @property
    def weight(self) -> float:
        return -math.inf if self.drop is None else self.drop

    @property
    def phrase(self) -> str:
        return phrase_for(self.source, self.name)


def subject_of(focus: str | None) -> str:
    return "the answer" if focus is None else quoted(focus)


def verdict_on_missing(subject: str, missing: Sequence[Omission]) -> str:
    """Name the unsent part that would have told most against the answer, if any."""
    if (top := max(missing, key=lambda omission: omission.weight, default=None)) is None or top.weight < MATTERS:
        return ""
    text = quoted(top.text.strip(), 120)
    return capital(f"{top.phrase} was left out ({top.reason}), and with it back {subject} is {_loss(top)}: {text}")


def _loss(omission: Omission) -> str:
    return f"{times(omission.weight)} less probable" if math.isfinite(omission.weight) else "ruled out"


def verdict(subject: str, parts: Sequence[Omission], sentences: Sequence[Omission]) -> str:
    """Name what the answer rests on. Nearly all answers rest on their question, so that is never named."""
    parts, sentences = ([omission for omission in some if not omission.question] for some in (parts, sentences))
    untested = [part.phrase for part in parts if part.run is None]
    top, best = (max(some, key=lambda omission: omission.weight, default=None) for some in (parts, sentences))
    if top and top.weight >= MATTERS:
        phrase = "the text around the question" if top.source == "user" else top.phrase
        first = f"{subject} rests most on {phrase}: without that, it is {_loss(top)}."
    elif not parts and not sentences:
        first = f"the prompt holds nothing but the question, so {subject} comes from the model's weights."
    elif len(untested) < len(parts) or not (parts or (best and best.weight >= MATTERS)):
        unit = "part" if parts else "sentence"
        if any(omission.run is None for omission in (*parts, *sentences)):
            unit += " that was tested"
        first = f"apart from the question, {subject} rests on no single {unit}: leaving one out changes little."
    else:
        first = ""
    if best and best.weight >= MATTERS and not (first and untested):
        second = f"Within {best.phrase}, this counts most: {quoted(best.text.strip(), 120)}"
    else:
        second = f"Leaving out {listed(untested)} could not be tested." if untested else ""
    return capital(f"{first} {second}".strip())


def verdict_on_repeats(subject: str, together: Sequence[Omission]) -> str:
    places = listed(f"{quoted(sentence.text.strip(), 120)} in {sentence.phrase}" for sentence in together)
    return capital(
        f"{subject} rests on {len(together)} sentences, of which any one is enough: without them all, it is "
        f"{_loss(together[0])}. They are {places}."
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class Attribution(TableReport):
    verdict: str
    run: Run
    focus: str | None
    logprob: float  # of the answer, or of its focus, with nothing left out
    parts: tuple[Omission, ...]  # largest drop first
    sentences: tuple[Omission, ...]  # of the part that was narrowed down, in its order
    complete: bool
    notes: tuple[str, ...]
    left_out: tuple[Omission, ...] = ()  # the turns and notes that the run was not sent; largest drop first
    together: tuple[Omission, ...] = ()  # sentences that each supply the answer; the figures are for leaving out all

    @property
    def runs(self) -> list[Run]:
        """Those that the experiments made."""
        omissions = (*self.parts, *self.sentences, *self.together[:1], *self.left_out)
        return [omission.run for omission in omissions if omission.run]

    def to_data(self) -> dict[str, Any]:
        def plain(omissions: Sequence[Omission]) -> list[dict[str, Any]]:
            return [vars(omission) | {"run": omission.run and omission.run.id} for omission in omissions]

        data = vars(self) | {"run": self.run.id} | {name: plain(getattr(self, name)) for name in LISTS}
        return {name: finite(value) for name, value in data.items()}

    def _table_rows(self) -> Iterable[Any]:
        return (as_row(one) | {"run": one.run and one.run.id} for one in (*self.parts, *self.sentences, *self.left_out))

    @group()
    def __rich__(self) -> Iterator[RenderableType]:
        yield line(self.verdict, "bold")
        yield section("Answer", grid([(Text(self.run.id, "dim"), quoted(self.run.text, 160))]))
        what = subject_of(self.focus)
        if self.parts:
            yield section(f"Each part left out: the log-probability that {what} loses", self._table(self.parts))
        if self.sentences:
            yield section(f"Sentences of {self.sentences[0].name} left out", self._table(self.sentences))
        if self.together:
            yield section("Sentences left out together", self._table(self.together))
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
            name += " (the question)" * o.question
            rows.append((name, signed(o.drop), meter, hit, Text(o.run.id if o.run else "", "dim")))
        return grid(rows, ("", "loss", "", "token hit hardest", "run"), right=(1,))
