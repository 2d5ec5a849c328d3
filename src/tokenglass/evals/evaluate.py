"""`evaluate`: stage the cases, resume earlier work, answer and grade the rest, and compare."""

import inspect
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.api.embedding import EmbedderLike, ranker_for
from tokenglass.api.requests import check_think
from tokenglass.base.errors import InputError
from tokenglass.base.files import bad_line
from tokenglass.base.notices import announce
from tokenglass.base.validate import invalid, whole
from tokenglass.evals import result_db
from tokenglass.evals.cases.case import Case, Cases, read_cases, source_name
from tokenglass.evals.cases.staging import Staged, stage
from tokenglass.evals.checks import Check, load_check
from tokenglass.evals.grading import grade, job_for
from tokenglass.evals.jobs import (
    Job,
    JobResult,
    LocalRunner,
    ModelSummary,
    Runner,
    SharedInputs,
    runner_for,
    shared_inputs,
)
from tokenglass.evals.pairing import EXPLAINED, MOST_FLIPS, compare
from tokenglass.evals.results import Evaluation, Home, ResultRef, list_results, open_result
from tokenglass.prompt.messages import json_copy
from tokenglass.prompt.retrieval.meaning import Ranker
from tokenglass.runs.record import Document, hash_of_text
from tokenglass.runs.store.batch_writer import in_batches, keep_together
from tokenglass.runs.versions import written_fields

MOST_SAMPLES, MOST_ERRORS_TOLD = 1000, 10
Progress = Callable[[int, int], None]


def _check_options(threshold: float | None, why: int) -> None:
    whole("why", why, 0, MOST_FLIPS)
    if threshold is not None and not (type(threshold) in (int, float) and 0 <= threshold <= 1):
        raise invalid("threshold", threshold, "a share from 0 to 1, such as 0.9")


def _named_functions(staged: Staged, cases: Cases, allowed: bool) -> dict[str, Check]:
    folder, functions = Path(cases).parent if isinstance(cases, str | os.PathLike) else Path(), {}
    for name, line in staged.functions.items():
        try:
            if not allowed:
                remedy = "Read it, and if you trust it, add --allow-python (in Python, allow_python=True)."
                raise InputError(f"The case asks to run the code in {name:.200}. {remedy}")
            functions[name] = load_check(name, folder)
        except InputError as error:
            raise bad_line(source_name(cases), line, error) from None
    return functions


def _code(function: Check) -> str:
    """Identify a check's code for the fingerprint. Without its source, work never resumes."""
    with suppress(AttributeError, OSError, TypeError):
        return function.__qualname__ + Path(inspect.getfile(function)).read_bytes().hex()
    return secrets.token_hex()


def _head(source: str, about: ModelSummary, shared: SharedInputs, decisive: list[Any]) -> result_db.Head:
    shown = {"temperature": about.temperature} if about.temperature is not None else {}
    return result_db.Head(
        id=secrets.token_hex(6),
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        source=source.encode(errors="replace").decode(),
        model=about.name,
        kind=about.kind,
        samples_per_case=shared.samples,
        settings=shown | shared.settings,
        fingerprint=hash_of_text(msgspec.json.encode([about.decisive, written_fields(shared), decisive]).decode()),
    )


def _unfinished(home: Home, fingerprint: str) -> Path | None:
    latest = next((found for found in list_results(home.folder) if found.head.fingerprint == fingerprint), None)
    if latest is None or (latest.finished and not latest.totals.errors):
        return None
    done = f"{latest.totals.done - latest.totals.errors:,} of {latest.totals.cases:,}"
    announce(f"Resuming result {latest.id}, with {done} cases done. --restart begins afresh.")
    return latest.path


def _last_finished(but: Path) -> Evaluation:
    """Return the newest finished result other than the one being resumed."""
    for found in list_results():
        if found.path != but and found.finished:
            return found
    raise InputError("There is no finished result to compare with. Leave --against out.")


def _work(
    result: Evaluation,
    runner: Runner,
    shared: SharedInputs,
    ranker: Ranker | None,
    functions: Callable[[Case], list[Check]],
    batch: int | None,
    progress: Progress,
) -> None:
    """Answer and grade the waiting cases. A case's runs are stored before it counts as done."""
    source, total, errors = result.head.source, result.totals.cases, 0
    running: dict[int, tuple[str, Case]] = {}
    with result_db.opened(result.path) as db:

        def jobs() -> Iterator[Job]:
            for number, key, body in result_db.waiting(db):
                running[number] = key, msgspec.json.decode(body, type=Case)
                yield replace(job_for(number, *running[number], shared), ranker=ranker)

        def write(cases: list[tuple[JobResult, result_db.CaseResult]]) -> None:
            keep_together(result.home.store, [run for done, _ in cases for run in done.runs])
            with db:
                for done, graded in cases:
                    result_db.write_result(db, done.number, graded)

        left = db.execute("SELECT count(*) FROM waiting").fetchone()[0]
        progress(total - left, total)
        with closing(runner.answer(jobs(), left, batch)) as answers, in_batches(write) as save:
            for count, done in enumerate(answers, total - left + 1):
                key, case = running.pop(done.number)
                try:
                    graded = grade(key, case, done, functions(case))
                except InputError as error:
                    raise bad_line(source, case.line, error) from error.__cause__
                save((done, graded))
                if graded.error is not None and (errors := errors + 1) <= MOST_ERRORS_TOLD:
                    announce(str(bad_line(source, case.line, graded.error)))
                progress(count, total)


def report_on(
    result: ResultRef, *, threshold: float | None = None, against: ResultRef | None = None, why: int = EXPLAINED
) -> Evaluation:
    """Return a saved result with another threshold or comparison. The saved one does not change."""
    _check_options(threshold, why)
    found = copy(open_result(result))
    threshold = found.head.threshold if threshold is None else threshold
    paired = found.against if against is None else compare(open_result(against), found, why, None)
    found.head = replace(found.head, threshold=threshold, against=paired)
    return found


def evaluate(
    model: Any,
    cases: Cases,
    *,
    n: int = 1,
    raw: bool = False,
    system: str | None = None,
    think: bool | None = None,
    documents: Sequence[Document] = (),
    embedder: EmbedderLike = None,
    checks: Sequence[Check] = (),
    allow_python: bool = False,
    threshold: float | None = None,
    against: ResultRef | None = None,
    why: int = EXPLAINED,
    record: bool = False,
    restart: bool = False,
    batch: int | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Answer each case `n` times and check the answers. `cases` is a file, or dicts with the same fields.

    `model` is a loaded or connected model, `RayWorkers`, or a function that gives one once the cases have been read.
    Each of `checks`, called with a run and its case, returns True or False. `why` flips `against` an earlier result
    are explained. With `record` the result and its runs are kept, and interrupted work resumes; otherwise they lie in
    a scratch folder for as long as the result is in use. `progress(done, total)` counts cases.
    """
    _check_options(threshold, why)
    shared = shared_inputs(raw, system, documents, settings, whole("n", n, 1, MOST_SAMPLES), batch, think)
    if not isinstance(checks, list | tuple) or not all(map(callable, checks)):
        raise InputError("checks must be a list of functions, each taking a run and a case.")
    json_copy([system, *(document.text for document in shared.documents)], "The system prompt")
    ranker = ranker_for(embedder)
    earlier, source = None if against is None else open_result(against), source_name(cases)
    home = Home(scratch=not record)
    draft = home.path(secrets.token_hex(6)).with_suffix(".draft")
    try:
        with result_db.opened(draft, create=True) as db:
            staged = stage(db, read_cases(cases, checked_elsewhere=bool(checks)), source, raw)
            named = _named_functions(staged, cases, allow_python)
            runner = runner_for(model() if inspect.isroutine(model) else model)
            about, local = runner.describe(), runner.model if isinstance(runner, LocalRunner) else None
            check_think(think, remote=about.kind != "exact")
            if local:
                local.resolve(shared.settings)  # a setting that suits no case is one error, not one for each
            if about.kind == "exact":
                shared = replace(shared, settings={"seed": 0} | shared.settings)  # so that a rate never moves by chance
            elif staged.choices_at is not None:
                raise bad_line(source, staged.choices_at, "An endpoint cannot score choices. Use a local model.")
            if staged.choices_at is not None and checks:
                announce("Cases with choices are scored, not written, so Python checks pass them by.")
            decisive = [staged.hash, [*map(_code, [*checks, *named.values()])]]
            head = _head(source, about, shared, [*decisive, ranker.embedder.identity] if ranker else decisive)
            result_db.write_head(db, head)
        path = (None if restart else _unfinished(home, head.fingerprint)) or draft.replace(home.path(head.id))
    finally:
        draft.unlink(missing_ok=True)
    if against == "last" and earlier is not None and (earlier.path == path or not earlier.finished):
        earlier = _last_finished(but=path)

    def functions(case: Case) -> list[Check]:
        return [*checks, *([] if case.python is None else [named[case.python]])]

    _work(Evaluation(home, path), runner, shared, ranker, functions, batch, progress or (lambda done, total: None))
    result = Evaluation(home, path)  # with the totals as they are now
    paired = None if earlier is None else compare(earlier, result, why, local)
    result.head = replace(result.head, threshold=threshold, against=paired)
    with result_db.opened(path) as db:
        result_db.write_head(db, result.head)
    return result
