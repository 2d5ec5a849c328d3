"""The result of `sample`, and how it prints."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.base.wording import counted
from tokenglass.display.drawing import chance, one_line, percent, sections, table, title
from tokenglass.display.phrases import quoted
from tokenglass.display.report import Report
from tokenglass.evals.result_db import CUT

SHOWN = 20


@dataclass(frozen=True)
class DistinctAnswer:
    text: str
    count: int
    probability: float | None  # of the tokens that spelled it in these samples, after the stages; None at an endpoint
    logprob: float | None
    stop_reason: str
    run: str


@dataclass(frozen=True)
class SampleFork:
    """Where an answer leaves the commonest one."""

    run: str
    step: int | None  # None without log-probabilities
    character: int
    gap: float | None  # between the two tokens' log-probabilities, in the run where they were nearer
    description: str


@dataclass(frozen=True)
class Repetition:
    repeats: bool
    drift: float | None  # the most that a token's log-probability moved among an endpoint's equal answers
    forks: tuple[SampleFork, ...]


@dataclass(frozen=True)
class Tally:
    temperature: float | None  # None if it was left to an endpoint
    samples: int
    failed: int
    probability_seen: float | None
    answers: tuple[DistinctAnswer, ...]  # commonest first
    repetition: Repetition | None  # at temperature 0


def _repetition_lines(repetition: Repetition, who: str) -> Iterator[Text]:
    yield Text(f"The {who} {'repeated' if repetition.repeats else 'did not repeat'} itself.", "bold")
    for fork in repetition.forks:
        yield Text(one_line(f"{fork.run}: {fork.description}"))
    if repetition.drift:
        yield Text(f"Among equal answers, a token's log-probability moved by up to {repetition.drift:.2g}.")
    elif repetition.drift == 0:
        yield Text("Equal answers had equal log-probabilities.")


@dataclass(frozen=True, repr=False)
class Samples(Report):
    model: str
    kind: str
    seed: int | None
    prompt_tokens: int | None
    prompt_tokens_computed: int | None  # over all samples; the rest came from the prefix cache
    temperatures: tuple[Tally, ...]

    @property
    def answers(self) -> tuple[DistinctAnswer, ...]:
        """Those at the leading temperature."""
        return self.temperatures[0].answers

    def __rich__(self) -> RenderableType:
        facts = self.model + (", observed: an endpoint gives no exact probabilities" if self.kind != "exact" else "")
        facts += "" if self.seed is None else f", seed {self.seed}"
        return sections(*(Group(*self._lines(tally)) for tally in self.temperatures), Text(one_line(facts), "dim"))

    def _lines(self, tally: Tally) -> Iterator[RenderableType]:
        heat = "The endpoint's own temperature" if tally.temperature is None else f"Temperature {tally.temperature:g}"
        failed = f", and {tally.failed:,} that failed" * bool(tally.failed)
        yield title(f"{heat}: {counted(len(tally.answers), 'answer')} in {counted(tally.samples, 'sample')}{failed}")
        exact = self.kind == "exact"
        grid = table(">count", ">share", *[">probability"] * exact, "run", "answer")
        for answer in tally.answers[:SHOWN]:
            text = quoted(answer.text, 200) + f" (cut by {answer.stop_reason})" * (answer.stop_reason in CUT)
            odds = percent(answer.count / tally.samples), *[chance(answer.logprob)] * exact
            grid.add_row(f"{answer.count:,}", *odds, Text(answer.run, "dim"), text)
        yield grid
        if len(tally.answers) > SHOWN:
            yield Text(f"and {len(tally.answers) - SHOWN:,} more (see --json)", "dim")
        if tally.repetition:
            yield from _repetition_lines(tally.repetition, "model" if exact else "endpoint")
        elif tally.probability_seen is not None:
            yield Text(f"These answers hold {percent(round(tally.probability_seen, 12))} of the probability.")
