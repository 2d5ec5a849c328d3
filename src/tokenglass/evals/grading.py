"""From a case to a job, and from the job's runs to the case's result."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tokenglass.base.errors import InputError
from tokenglass.display.phrases import quoted
from tokenglass.evals.cases.case import Case
from tokenglass.evals.checks import Check, failures, function_failure
from tokenglass.evals.jobs import Job, JobResult, SharedInputs
from tokenglass.evals.result_db import CaseResult, Sample, ScoredChoice
from tokenglass.runs.record import Document, Run, hash_of_text

PROMPT_KEPT = 200  # characters; the run has the whole


def job_for(number: int, key: str, case: Case, shared: SharedInputs) -> Job:
    """Make a case's job, with its own seed: cases that shared their draws would be lucky together."""
    settings = dict(shared.settings)
    if "seed" in settings:
        settings["seed"] = int(hash_of_text(f"{settings['seed']} {key}")[:8], 16) >> 2
    instructed = not isinstance(case.prompt, str) and case.prompt[0]["role"] in ("system", "developer")
    options = {
        "raw": shared.raw,
        "system": shared.system if case.system is None and not instructed else case.system,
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


def grade(key: str, case: Case, done: JobResult, functions: Sequence[Check]) -> CaseResult:
    """Grade a job's runs. A check that cannot be made is the case's error; a broken Python check raises."""
    name = f"line {case.line}" if case.id is None else case.id
    blank = CaseResult(key, name, case.line, case.question[:PROMPT_KEPT], 0.0, done.error, (), ())
    if done.error is not None:
        return blank
    if case.choices:
        return _by_likelihood(case, done.runs, blank)
    samples = []
    for run in done.runs:
        try:
            reasons = list(failures(case, run))
        except InputError as error:
            return replace(blank, error=f"Run {run.id} could not be checked. {error}")
        reasons += filter(None, (function_failure(function, case, run) for function in functions))
        samples.append(Sample(run.id, run.digest, not reasons, run.text, run.stop_reason, tuple(reasons)))
    return replace(blank, score=sum(sample.passed for sample in samples) / len(samples), samples=tuple(samples))
