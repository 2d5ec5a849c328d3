"""`sample`: one prompt many times, and the answers that come of it."""

import math
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from tokenglass.api.requests import build_request
from tokenglass.api.stream import RunFailed
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.validate import whole
from tokenglass.evals.evaluate import LARGEST_BATCH
from tokenglass.evals.jobs import MAX_TOKENS, Job, runner_for
from tokenglass.evals.result_db import CUT
from tokenglass.evals.tally import DistinctAnswer, Repetition, SampleFork, Samples, Tally
from tokenglass.explain.divergence import first_divergence, whole_answer
from tokenglass.runs.record import Document, Run
from tokenglass.sampling.settings import checked

MOST_SAMPLES, MOST_TEMPERATURES, MOST_FORKS = 10_000, 20, 20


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


def _said(run: Run) -> object:
    """An endpoint's tool calls are not in its text."""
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
    documents: Sequence[Document] = (),
    batch: int | None = None,
    on_run: Callable[[Run], object] | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Samples:
    """Answer a prompt `n` times at each temperature. Sample k is the run with this seed and the choice k."""
    n, temperatures = whole("n", n, 1, MOST_SAMPLES), _temperatures(temperature)
    if batch is not None:
        whole("batch", batch, 1, LARGEST_BATCH)
    if raw and system is not None:
        raise InputError("A system prompt needs the chat template, which raw switches off. Use one or the other.")
    runner, given = runner_for(model), {"max_tokens": MAX_TOKENS} | checked(settings)
    about, documents = runner.describe(), build_request(None, "", documents=documents, raw=True).documents
    if about.kind == "exact":
        given.setdefault("seed", secrets.randbits(32))

    def jobs() -> Iterator[Job]:
        for number in range(n * len(temperatures)):
            stated, choice = given | {"temperature": temperatures[number // n]}, number % n
            asked = {"prompt": prompt, "raw": raw, "system": system, "documents": documents}
            yield Job(number=number, settings=stated, samples=range(choice, choice + 1), **asked)

    seen, failed, computed, length = [dict[object, _Seen]() for _ in temperatures], Counter[int](), 0, None
    with closing(runner.answer(jobs(), n * len(temperatures), batch)) as answers:
        for count, done in enumerate(answers, 1):
            if not done.runs:
                raise InputError(done.error)
            run, place = done.runs[0], done.number // n
            if on_run:
                on_run(run)
            if done.error is None:
                seen[place].setdefault(_said(run), _Seen(run)).add(run)
            elif run.kind == "exact" or failed.total() + 1 == n * len(temperatures):
                raise RunFailed(run)
            else:
                failed[place] += 1
                announce(f"Run {run.id} failed, and is not counted. {done.error}")
            if run.kind == "exact":
                length, computed = run.usage.prompt_tokens, computed + run.usage.prompt_tokens - run.usage.cached_tokens
            if progress:
                progress(count, n * len(temperatures))
    used = [about.temperature if one is None else one for one in temperatures]
    tallies = tuple(_tally(one, seen[place], failed[place]) for place, one in enumerate(used))
    return Samples(about.name, about.kind, given.get("seed"), length, computed if length else None, tallies)
