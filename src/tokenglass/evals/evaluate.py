"""`evaluate`: stage the cases, resume earlier work, answer and grade the rest, and compare."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from typing import Any

import msgspec

from tokenglass.api.embedding import EmbedderLike, ranker_for
from tokenglass.api.requests import check_think
from tokenglass.base.errors import InputError
from tokenglass.base.files import bad_line
from tokenglass.base.notices import announce
from tokenglass.base.validate import boolean, invalid, real, whole
from tokenglass.base.wording import counted
from tokenglass.evals import result_db
from tokenglass.evals.cases.case import Case, Reading
from tokenglass.evals.cases.columns import Columns, column_names
from tokenglass.evals.cases.source import Cases, read_cases, source_name
from tokenglass.evals.cases.staging import Staged, stage
from tokenglass.evals.grading import Graded, grade, job_for
from tokenglass.evals.jobs import (
    Job,
    LocalRunner,
    ModelSummary,
    Runner,
    SharedInputs,
    opened_model,
    runner_for,
    shared_inputs,
)
from tokenglass.evals.judging import MIN_SCORE, BrokenCheckError, Check, Judges, judges_for
from tokenglass.evals.pairing import EXPLAINED, MOST_FLIPS, compare
from tokenglass.evals.results import Evaluation, Home, ResultRef, open_result
from tokenglass.evals.resuming import LONGEST_LABEL, last_finished, new_head, unfinished, variant_of
from tokenglass.evals.target.function import Target, locate
from tokenglass.prompt.messages import json_copy
from tokenglass.runs.record import Document
from tokenglass.runs.store.batch_writer import in_batches, keep_together

MOST_SAMPLES, MOST_TOLD, TARGET_SECONDS = 1000, 10, 600
Progress = Callable[[int, int], None]


def _check_options(threshold: float | None, why: int, against: object, fail_on_regression: bool) -> None:
    whole("why", why, 0, MOST_FLIPS)
    if threshold is not None and not (type(threshold) in (int, float) and 0 <= threshold <= 1):
        raise invalid("threshold", threshold, "a share from 0 to 1, such as 0.9")
    if boolean("fail_on_regression", fail_on_regression) and against is None:
        raise InputError("--fail-on-regression needs an earlier result. Add --against (in Python, against=).")


def _target_runner(stack: ExitStack, runner: Runner, home: Home, *arguments: Any) -> Runner:
    from tokenglass.evals.target.runner import TargetRunner  # with the whole server

    if not isinstance(runner, LocalRunner):
        raise InputError("A target's requests go to a model in this process. Give a local model, with no --ray.")
    stack.enter_context((calling := TargetRunner(runner.model, home.store)).started(*arguments))
    return calling


def _check_suited(staged: Staged, source: str, shared: SharedInputs, about: ModelSummary, checks: bool) -> None:
    check_think(shared.think, remote=about.kind != "exact")
    if staged.choices_at is not None and about.kind != "exact":
        raise bad_line(source, staged.choices_at, "An endpoint cannot score choices. Use a local model.")
    if staged.choices_at is not None and checks:
        announce("Python checks skip the cases with choices, since the model writes no answer to those.")
    if staged.instructed and shared.system is not None:
        announce(
            f"--system is not used for {counted(staged.instructed, 'case')} with a system prompt already. "
            "To replace those, add --column old_system=system."
        )


def _work(
    result: Evaluation,
    runner: Runner,
    job: Callable[[int, str, Case], Job],
    judges: Judges,
    batch: int | None,
    progress: Progress,
) -> None:
    """Answer and grade the waiting cases. A case's runs are stored before it counts as done."""
    source, total, told = result.head.source, result.totals.cases, 0
    running: dict[int, tuple[str, Case]] = {}
    with result_db.opened(result.path) as db:

        def jobs() -> Iterator[Job]:
            for number, key, body in result_db.waiting(db):
                running[number] = key, msgspec.json.decode(body, type=Case)
                yield job(number, *running[number])

        def write(cases: list[tuple[int, Graded]]) -> None:
            keep_together(result.home.store, [run for _, graded in cases for run in graded.runs])
            with db:
                for number, graded in cases:
                    result_db.write_result(db, number, graded.result)

        left = db.execute("SELECT count(*) FROM waiting").fetchone()[0]
        progress(total - left, total)
        with closing(runner.answer(jobs(), left, batch)) as answers, in_batches(write) as save:
            for count, done in enumerate(answers, total - left + 1):
                key, case = running.pop(done.number)
                try:
                    graded = grade(key, case, done, judges)
                except BrokenCheckError as error:
                    raise bad_line(source, case.line, error) from error.__cause__
                save((done.number, graded))
                if graded.notice and (told := told + 1) <= MOST_TOLD:
                    announce(str(bad_line(source, case.line, graded.notice)))
                progress(count, total)


def report_on(
    result: ResultRef,
    *,
    threshold: float | None = None,
    against: ResultRef | None = None,
    why: int = EXPLAINED,
    fail_on_regression: bool = False,
    by: str | Sequence[str] = (),
) -> Evaluation:
    """Return a saved result with another threshold, comparison or breakdown. The saved one does not change."""
    _check_options(threshold, why, against, fail_on_regression)
    head = (found := copy(open_result(result))).head
    Columns(by=column_names(by)).require_all(f"result {head.id}", head.columns, head.columns)
    if against is not None:
        paired = compare(open_result(against), found, why, None)
        head = replace(head, against=paired, fail_on_regression=fail_on_regression)
    found.head = replace(
        head, threshold=head.threshold if threshold is None else threshold, by=column_names(by) or head.by
    )
    return found


def evaluate(
    model: Any,
    cases: Cases,
    *,
    target: Target | None = None,
    prompt: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    n: int = 1,
    raw: bool = False,
    system: str | None = None,
    think: bool | None = None,
    documents: Sequence[Document] = (),
    embedder: EmbedderLike = None,
    checks: Sequence[Check] = (),
    min_score: float = MIN_SCORE,
    grader: Any = None,
    allow_python: bool = False,
    threshold: float | None = None,
    against: ResultRef | None = None,
    fail_on_regression: bool = False,
    why: int = EXPLAINED,
    by: str | Sequence[str] = (),
    label: str | None = None,
    record: bool = False,
    restart: bool = False,
    batch: int | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    in_matrix: bool = False,
    **settings: Any,
) -> Evaluation:
    """Answer each case `n` times and check the answers. `cases` is a file, or dicts with the same fields.

    `model` is a loaded or connected model, `RayWorkers`, or a function that gives one once the cases have been read.
    A `target` is a function from a case to text, or app.py:answer. It runs in `batch` other processes, for `timeout`
    seconds a call, and the model answers its requests. `prompt` is a template's file, and `columns` maps a field to the
    column that holds it. Each of `checks`, called with a run and its case, returns True or False, or a score that must
    reach `min_score`. The model `grader` judges rubrics. `why` flips `against` an earlier result are explained.

    With `record` the result and its runs are kept, and interrupted work resumes; otherwise they lie in a scratch folder
    for as long as the result is in use. `progress(done, total)` counts cases. `in_matrix` is for `evaluate_matrix`.
    """
    _check_options(threshold, why, against, fail_on_regression)
    shared = shared_inputs(raw, system, documents, settings, whole("n", n, 1, MOST_SAMPLES), batch, think)
    if not isinstance(checks, list | tuple) or not all(map(callable, checks)):
        raise InputError("checks must be a list of functions, each taking a run and a case.")
    if not (label is None or (isinstance(label, str) and 0 < len(label) <= LONGEST_LABEL)):
        raise invalid("label", label, f"a text of up to {LONGEST_LABEL} characters")
    json_copy([system, label, *(document.text for document in shared.documents)], "The system prompt")
    location = None if target is None else locate(target)
    if location and (raw or system is not None or documents):
        raise InputError(
            "A target writes its own requests, so --system, --doc and --raw have no effect. Leave them out."
        )
    if timeout is not None and not location:
        raise InputError("timeout is the time that a target may take. Give a target, or leave it out.")
    seconds, source = real("timeout", TARGET_SECONDS if timeout is None else timeout, 0.001, 1e6), source_name(cases)
    reading = Reading(Columns.of(columns, prompt, by, bool(location)), bool(checks), grader is not None)
    ranker, earlier = ranker_for(embedder), None if against is None else open_result(against)
    home = Home(scratch=not record)
    draft = home.path(secrets.token_hex(6)).with_suffix(".draft")

    with ExitStack() as stack:
        stack.callback(draft.unlink, missing_ok=True)
        with result_db.opened(draft, create=True) as db:
            staged = stage(db, read_cases(cases, reading), source, raw)
            if location and (line := staged.choices_at) is not None:
                raise bad_line(source, line, "A target writes text, so it cannot score choices. Use equals.")
            meaning = ranker.embedder if ranker else None
            judges = judges_for(staged, cases, checks, allow_python, min_score, meaning, grader)
            runner = runner_for(opened_model(model, stack))
            if local := runner.model if isinstance(runner, LocalRunner) else None:
                local.resolve(shared.settings)  # a setting that suits no case is one error, not one for each
            if location:
                runner = _target_runner(stack, runner, home, location, meaning, think, batch, seconds)
            _check_suited(staged, source, shared, about := runner.describe(), bool(checks))
            if about.kind == "exact":
                shared = replace(shared, settings={"seed": 0} | shared.settings)  # so that a rate never moves by chance
            head = new_head(source, about, shared, staged, judges)
            told: dict[str, Any] = {"label": label, "variant": variant_of(shared, reading.columns, location)}
            told |= {"columns": staged.columns, "by": reading.columns.by, "waiting": in_matrix}
            result_db.write_head(db, head := replace(head, **told))
        path = (None if restart else unfinished(home, head)) or draft.replace(home.path(head.id))
        if against == "last" and earlier is not None and (earlier.path == path or not earlier.finished):
            earlier = last_finished(but=path)

        def job(number: int, key: str, case: Case) -> Job:
            return replace(job_for(number, key, case, shared), ranker=ranker, case=case if location else None)

        _work(Evaluation(home, path), runner, job, judges, batch, progress or (lambda done, total: None))

    result = Evaluation(home, path)  # with the totals as they are now
    paired = None if earlier is None else compare(earlier, result, why, local)
    told |= {"threshold": threshold, "against": paired, "fail_on_regression": fail_on_regression}
    result.save(replace(result.head, scores=result.mean_scores(), **told))
    return result
