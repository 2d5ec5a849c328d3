"""`sample`: one prompt many times, and a tally of the answers."""

import math
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.api.embedding import EmbedderLike, ranker_for
from tokenglass.api.protocol import RunFailed
from tokenglass.api.requests import check_think
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.validate import whole
from tokenglass.base.wording import counted
from tokenglass.display.drawing import chance, one_line, percent, sections, table, title
from tokenglass.display.phrases import quoted
from tokenglass.display.report import TableReport, as_row
from tokenglass.evals.jobs import Job, runner_for, shared_inputs
from tokenglass.evals.result_db import CUT
from tokenglass.explain.divergence import first_divergence, whole_answer
from tokenglass.runs.record import Document, Run
from tokenglass.sampling.settings import checked

MOST_SAMPLES, MOST_TEMPERATURES, MOST_FORKS, SHOWN = 10_000, 20, 20, 20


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
class Samples(TableReport):
    model: str
    kind: str
    seed: int | None
    prompt_tokens: int | None
    prompt_tokens_computed: int | None  # over all samples; the rest came from the prefix cache
    temperatures: tuple[Tally, ...]

    @property
    def answers(self) -> tuple[DistinctAnswer, ...]:
        """The answers at the first temperature."""
        return self.temperatures[0].answers

    def _table_rows(self) -> Iterable[Any]:
        return ({"temperature": t.temperature} | as_row(answer) for t in self.temperatures for answer in t.answers)

    def __rich__(self) -> RenderableType:
        facts = self.model + (", observed: an endpoint gives no exact probabilities" if self.kind != "exact" else "")
        facts += "" if self.seed is None else f", seed {self.seed}"
        return sections(*(Group(*self._lines(tally)) for tally in self.temperatures), Text(one_line(facts), "dim"))

    def _lines(self, tally: Tally) -> Iterator[RenderableType]:
        label = "The endpoint's own temperature" if tally.temperature is None else f"Temperature {tally.temperature:g}"
        failed = f", and {tally.failed:,} that failed" if tally.failed else ""
        yield title(f"{label}: {counted(len(tally.answers), 'answer')} in {counted(tally.samples, 'sample')}{failed}")
        exact = self.kind == "exact"
        grid = table(">count", ">share", *([">probability"] if exact else []), "run", "answer")
        for answer in tally.answers[:SHOWN]:
            cut = f" (cut by {answer.stop_reason})" if answer.stop_reason in CUT else ""
            shares = percent(answer.count / tally.samples), *([chance(answer.logprob)] if exact else [])
            grid.add_row(f"{answer.count:,}", *shares, Text(answer.run, "dim"), quoted(answer.text, 200) + cut)
        yield grid
        if len(tally.answers) > SHOWN:
            yield Text(f"and {len(tally.answers) - SHOWN:,} more (see --json)", "dim")
        if tally.repetition:
            yield from _repetition_lines(tally.repetition, "model" if exact else "endpoint")
        elif tally.probability_seen is not None:
            yield Text(f"These answers hold {percent(round(tally.probability_seen, 12))} of the probability.")


@dataclass
class _Seen:
    """One distinct answer, as the samples come in."""

    run: Run  # the sample with the lowest number
    count: int = 0
    paths: dict[tuple[int, ...], float] = field(default_factory=dict)  # the log-probability of each list of tokens
    drift: float | None = None

    def add(self, run: Run) -> None:
        if run.kind == "exact":
            self.paths[tuple(s.id for s in run.steps)] = math.fsum(math.log(s.probability) for s in run.steps)
        elif self.count and [s.token for s in run.steps] == [s.token for s in self.run.steps]:
            for one, other in zip(run.steps, self.run.steps, strict=True):
                if one.logprob is not None and other.logprob is not None:
                    self.drift = max(self.drift or 0.0, abs(one.logprob - other.logprob))
        self.count += 1
        self.run = min(self.run, run, key=lambda one: one.choice)

    def answer(self) -> DistinctAnswer:
        run, logprob = self.run, None
        if self.paths:
            best = max(self.paths.values())
            logprob = best + math.log(math.fsum(math.exp(path - best) for path in self.paths.values()))
        probability = None if logprob is None else min(1.0, math.exp(logprob))
        return DistinctAnswer(run.text, self.count, probability, logprob, run.stop_reason, run.id)


def _answer_key(run: Run) -> object:
    """Return what tells answers apart. An endpoint's tool calls are not in its text."""
    return run.text, whole_answer(run), run.stop_reason in CUT


def _repetition(seen: Sequence[_Seen]) -> Repetition:
    usual, forks = seen[0].run, []
    for other in seen[1 : MOST_FORKS + 1]:
        if found := first_divergence(usual, other.run):
            gaps = [abs(gap) for gap in found.gaps if gap is not None]
            forks.append(SampleFork(other.run.id, found.step, len(found.shared), min(gaps, default=None), str(found)))
    drift = max((one.drift for one in seen if one.drift is not None), default=None)
    return Repetition(len(seen) == 1, drift, tuple(forks))


def _tally(temperature: float | None, answers: dict[object, _Seen], failed: int) -> Tally:
    seen = sorted(answers.values(), key=lambda one: (-one.count, one.run.choice))
    found, samples = tuple(one.answer() for one in seen), sum(one.count for one in seen)
    exact = bool(seen) and seen[0].run.kind == "exact"
    covered = min(1.0, math.fsum(answer.probability or 0 for answer in found)) if exact else None
    repetition = _repetition(seen) if temperature == 0 and samples > 1 else None
    return Tally(temperature, samples, failed, covered, found, repetition)


def _temperatures(given: float | Sequence[float] | None) -> list[float | None]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not 1 <= len(listed) <= MOST_TEMPERATURES:
        raise InputError(f"Give from 1 to {MOST_TEMPERATURES} temperatures.")
    return list(dict.fromkeys(checked({"temperature": one}).get("temperature") for one in listed))


def sample(
    model: Any,
    prompt: Any,
    n: int = 20,
    *,
    temperature: float | Sequence[float] | None = None,
    raw: bool = False,
    system: str | None = None,
    think: bool | None = None,
    documents: Sequence[Document] = (),
    embedder: EmbedderLike = None,
    batch: int | None = None,
    on_run: Callable[[Run], object] | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Samples:
    """Answer a prompt `n` times at each temperature. Sample k is the run with this seed and the choice k."""
    n, temperatures = whole("n", n, 1, MOST_SAMPLES), _temperatures(temperature)
    shared, runner = shared_inputs(raw, system, documents, settings, n, batch, think), runner_for(model)
    about, given, total = runner.describe(), shared.settings, n * len(temperatures)
    check_think(think, remote=about.kind != "exact")
    if about.kind == "exact":
        given.setdefault("seed", secrets.randbits(32))

    ranker = ranker_for(embedder)

    def jobs() -> Iterator[Job]:
        options = {"raw": raw, "system": system, "think": think, "documents": shared.documents}
        for number, (one, choice) in enumerate(product(temperatures, range(n))):
            yield Job(number, prompt, options, given | {"temperature": one}, range(choice, choice + 1), ranker=ranker)

    seen, failed, computed, length = [dict[object, _Seen]() for _ in temperatures], Counter[int](), 0, None
    with closing(runner.answer(jobs(), total, batch)) as answers:
        for count, done in enumerate(answers, 1):
            if not done.runs:
                raise InputError(done.error)
            run, place = done.runs[0], done.number // n
            if on_run:
                on_run(run)
            if done.error is None:
                seen[place].setdefault(_answer_key(run), _Seen(run)).add(run)
            elif run.kind == "exact" or failed.total() + 1 == total:
                raise RunFailed(run)
            else:
                failed[place] += 1
                announce(f"Run {run.id} failed, and is not counted. {done.error}")
            if run.kind == "exact":
                length, computed = run.usage.prompt_tokens, computed + run.usage.prompt_tokens - run.usage.cached_tokens
            if progress:
                progress(count, total)
    used = [about.temperature if one is None else one for one in temperatures]
    tallies = tuple(_tally(one, seen[place], failed[place]) for place, one in enumerate(used))
    return Samples(about.name, about.kind, given.get("seed"), length, computed if length else None, tallies)
