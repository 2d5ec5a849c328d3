"""From a case to a job, and from the job's runs to the case's result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.display.phrases import quoted
from tokenglass.evals.cases.case import Case
from tokenglass.evals.checks import Answer, failures, wanted_words
from tokenglass.evals.jobs import Job, JobResult, SharedInputs, TargetAnswer, derived_seed
from tokenglass.evals.judging import BrokenCheckError, Judges, Verdict
from tokenglass.evals.result_db import CaseResult, Sample, ScoredChoice, Sought
from tokenglass.runs.record import Document, Run, hash_of_text

PROMPT_KEPT = 200  # characters; the run has the whole
NO_REQUEST = (
    "The target made no request that was recorded. If it should have, let its client read the base URL's variable."
)


@dataclass(frozen=True)
class Graded:
    result: CaseResult
    runs: Sequence[Run]  # to be stored
    notice: str | None = None


def job_for(number: int, key: str, case: Case, shared: SharedInputs) -> Job:
    """Make a case's job, with its own seed: cases that shared their draws would be lucky together."""
    settings = dict(shared.settings)
    if "seed" in settings:
        settings["seed"] = derived_seed(settings["seed"], key)
    options = {
        "raw": shared.raw,
        "system": case.system if case.instructed else shared.system,
        "think": shared.think,
        "documents": (*shared.documents, *(Document(name, text) for name, text in case.documents.items())),
        "tools": case.tools,
        "schema": case.schema if case.enforce_schema else None,
    }
    return Job(number, case.prompt, options, settings | case.settings, range(shared.samples), case.choices)


def _logprob(run: Run) -> float | None:
    logprobs = [step.logprob for step in run.steps if step.logprob is not None]
    return math.fsum(logprobs) if len(logprobs) == run.settings.max_tokens else None


def _by_likelihood(case: Case, runs: Sequence[Run], blank: CaseResult) -> CaseResult:
    """Grade by the likeliest choice. A tie fails, or their order would decide."""
    choices = [ScoredChoice(text, _logprob(run), run.id) for text, run in zip(case.choices, runs, strict=True)]
    right = choices.pop(case.answer or 0)
    best = max([*choices, right], key=lambda choice: -math.inf if choice.logprob is None else choice.logprob)
    passed, digest = best is right, next(run.digest for run in runs if run.id == best.run)
    reasons = () if passed else (f"is at least as likely as {quoted(right.text)}",)
    sample = Sample(best.run, digest, passed, best.text, "scored", reasons)
    return replace(blank, score=float(passed), samples=(sample,), choices=(right, *choices))


def _sample(answer: Answer, reasons: Sequence[str], verdicts: Sequence[Verdict]) -> Sample:
    judged: dict[str, Any] = {"scores": {one.name: one.score for one in verdicts if one.score is not None}}
    judged["grading"] = next((one.run.id for one in verdicts if one.run), None)
    if isinstance(answer, Run):
        return Sample(answer.id, answer.digest, not reasons, answer.text, answer.stop_reason, tuple(reasons), **judged)
    run, digests = answer.run, sorted(run.digest for run in answer.runs)  # requests may overtake each other
    digest = hash_of_text("".join(digests)) if digests[1:] else run.digest if run else None
    stop_reason = "error" if answer.failure else run.stop_reason if run else "no_request"
    judged["runs"] = tuple(run.id for run in answer.runs)
    return Sample(run.id if run else "", digest, not reasons, answer.text, stop_reason, tuple(reasons), **judged)


def grade(key: str, case: Case, done: JobResult, judges: Judges) -> Graded:
    """Grade a job's answers. A check that cannot be made is the case's error; a broken Python check raises."""
    name, runs = f"line {case.line}" if case.id is None else case.id, list(done.runs)
    blank = CaseResult(key, name, case.line, case.question[:PROMPT_KEPT], 0.0, done.error, (), ())
    blank = replace(blank, columns=case.columns or case.extra)
    if done.error is not None:
        return Graded(blank, runs, done.error)
    if case.choices:
        return Graded(_by_likelihood(case, done.runs, blank), runs)
    samples: list[Sample] = []
    for answer in done.answers or done.runs:
        if isinstance(answer, TargetAnswer) and answer.failure:
            samples.append(_sample(answer, [answer.failure], ()))
            continue
        try:
            reasons, verdicts = list(failures(case, answer)), list(judges.verdicts(case, answer))
        except BrokenCheckError:
            raise
        except InputError as error:
            notice = f"{f'Run {answer.id}' if isinstance(answer, Run) else 'The answer'} could not be checked. {error}"
            return Graded(replace(blank, error=notice), runs, notice)
        runs += (one.run for one in verdicts if one.run)
        samples.append(_sample(answer, [*reasons, *(one.failure for one in verdicts if one.failure)], verdicts))
    score, sought = (
        sum(sample.passed for sample in samples) / len(samples),
        Sought(wanted_words(case), case.regex, bool(case.close_to)),
    )
    silent = any(sample.stop_reason == "no_request" for sample in samples)
    return Graded(
        replace(blank, score=score, samples=tuple(samples), sought=sought), runs, NO_REQUEST if silent else None
    )
