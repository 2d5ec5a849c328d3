"""The result of an evaluation, and finding it again. Nothing here loads a model."""

import os
import re
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.base.errors import InputError
from tokenglass.base.files import read_json
from tokenglass.base.notices import announce
from tokenglass.base.paths import data_folder
from tokenglass.base.rates import Interval, rate_interval
from tokenglass.base.wording import counted, local_time
from tokenglass.display.drawing import one_line, percent, sections, table, title
from tokenglass.display.phrases import quoted
from tokenglass.display.report import Report
from tokenglass.evals import result_db
from tokenglass.evals.result_db import CaseResult, Head, Paired
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.runs.store.finder import Finder

FORMAT = 1  # of the result as JSON
SHOWN = 10
_PREFIX = re.compile(r"[0-9a-f]{1,12}")
Folder = str | os.PathLike[str] | None


class Home:
    """The folder that holds results and the store of their runs. A scratch one goes when nothing refers to it."""

    def __init__(self, folder: Folder = None, *, scratch: bool = False) -> None:
        if scratch:
            folder = tempfile.mkdtemp(prefix="tokenglass-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.scratch, self.folder = scratch, data_folder() if folder is None else Path(folder).expanduser()
        self.store = Store(self.folder)

    def path(self, name: str) -> Path:
        return self.folder / "evals" / f"{name}.sqlite"

    def paths(self, prefix: str = "") -> list[Path]:
        return sorted((self.folder / "evals").glob(f"{prefix}*.sqlite"))


@dataclass(frozen=True)
class Totals:
    cases: int
    done: int  # cases, those that ended in an error included
    errors: int
    samples: int
    passed: int
    cut: int  # samples that a length limit ended
    pass_rate: float | None  # the mean score of the cases that are done; an error scores 0
    interval: Interval | None


class Evaluation(Report):
    """An evaluation's result, with its cases on disk. True if all were answered and any threshold was met."""

    def __init__(self, home: Home, path: Path) -> None:
        self.home, self.path = home, path
        with result_db.opened(path) as db:
            self.head = result_db.read_head(db)
        self.id = self.head.id

    @cached_property
    def totals(self) -> Totals:
        query = """SELECT count(*), count(score), total(error), total(samples), total(passed), total(cut),
            total(score), total(score * score) FROM cases"""
        with result_db.opened(self.path) as db:
            *counts, total, squares = db.execute(query).fetchone()
        cases, done, errors, samples, passed, cut = map(int, counts)
        if not done:
            return Totals(cases, 0, 0, 0, 0, 0, None, None)
        rate, interval = round(total / done, 12), rate_interval(done, total, squares, samples)
        return Totals(cases, done, errors, samples, passed, cut, rate, interval)

    @property
    def pass_rate(self) -> float | None:
        return self.totals.pass_rate

    @property
    def interval(self) -> Interval | None:
        return self.totals.interval

    @property
    def against(self) -> Paired | None:
        return self.head.against

    @property
    def finished(self) -> bool:
        return self.totals.done == self.totals.cases

    @property
    def meets_threshold(self) -> bool:
        return (self.pass_rate or 0) >= (self.head.threshold or 0)

    def __bool__(self) -> bool:
        return self.finished and not self.totals.errors and self.meets_threshold

    def results(self, offset: int = 0, limit: int | None = None, failed: bool = False) -> Iterator[CaseResult]:
        """Yield the cases that are done, in the file's order. `failed` keeps those with a failure or an error."""
        query = "SELECT result FROM cases WHERE score < ? ORDER BY number LIMIT ? OFFSET ?"
        with result_db.opened(self.path) as db:
            for (stored,) in db.execute(query, [1 if failed else 2, -1 if limit is None else limit, offset]):
                yield result_db.as_result(stored)

    def run(self, run_id: str) -> Run:
        """Return a run that the result names, from its own store or else the user's."""
        try:
            return self.home.store.get(run_id)
        except InputError:
            return Store().get(run_id)

    def summary(self) -> dict[str, Any]:
        head, totals = msgspec.to_builtins((self.head, self.totals), str_keys=True)
        return {"format": FORMAT, **head, **totals, "finished": self.finished, "ok": bool(self)}

    def to_data(self) -> dict[str, Any]:
        return self.summary() | {"results": msgspec.to_builtins(list(self.results()))}

    def __rich__(self) -> RenderableType:
        head = self.head
        settings = "".join(f", {name} {value}" for name, value in head.settings.items())
        observed = "" if head.kind == "exact" else ", observed at an endpoint"
        return sections(
            Group(title(rate_line(self)), *_remarks(self)),
            _failures(self),
            Group(*_comparison(head.against)) if head.against else None,
            Text(one_line(f"result {head.id}: {head.model}{observed}{settings}"), "dim"),
        )


ResultRef = Evaluation | str | os.PathLike[str]


def list_results(folder: Folder = None) -> list[Evaluation]:
    """Return the saved results, newest first."""
    home, found = Home(folder), []
    for path in home.paths():
        try:
            found.append(Evaluation(home, path))
        except InputError as error:
            announce(str(error))
    return sorted(found, key=lambda result: result.head.started, reverse=True)


def _holds(db: sqlite3.Connection, finder: Finder) -> bool:
    for (stored,) in db.execute("SELECT result FROM cases WHERE result NOTNULL"):
        case = result_db.as_result(stored)
        said = [(sample.text, sample.failures) for sample in case.samples], [choice.text for choice in case.choices]
        if finder.anywhere([case.name, case.prompt, case.error, said]):
            return True
    waiting = (msgspec.json.decode(body) for (body,) in db.execute("SELECT body FROM waiting"))
    return any(map(finder.anywhere, waiting)) or finder.as_whole_words(msgspec.to_builtins(result_db.read_head(db)))


def results_holding(texts: Iterable[str]) -> list[Path]:
    """Return the result files that hold any of the texts, in an answer, prompt, verdict or waiting case."""
    finder, found = Finder(texts), []
    for path in Home().paths():
        try:
            with result_db.opened(path) as db:
                if _holds(db, finder):
                    found.append(path)
        except InputError as error:
            announce(f"An evaluation's result was not searched. {error}")
    return found


def find_result(ref: str, folder: Folder = None) -> Evaluation:
    """Find a result by id, id prefix or `last`. It opens no other file, so `ref` may be untrusted."""
    home = Home(folder)
    if ref == "last" and (results := list_results(folder)):
        return results[0]
    paths = home.paths(ref) if _PREFIX.fullmatch(ref) else []
    if len(paths) != 1:
        many = f"{len(paths)} results have ids that start with" if paths else "There is no result named"
        raise InputError(f"{many} {ref!r:.200}. See them with `tokenglass eval --list`.")
    return Evaluation(home, paths[0])


def _from_json(path: Path) -> Evaluation:
    data = read_json(path)
    if type(data.get("format")) is not int or "results" not in data:
        raise InputError(f"{path} is not an evaluation's result. Write one with `tokenglass eval --json`.")
    if (version := data["format"]) > FORMAT:
        raise InputError(f"{path} has the newer format {version}; this tokenglass reads {FORMAT}. Upgrade tokenglass.")
    try:
        head = msgspec.convert({f.name: data[f.name] for f in fields(Head) if f.name in data}, Head)
        results = msgspec.convert(data["results"], list[CaseResult])
        msgspec.json.encode((head, results))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path} is not a valid result ({error!s:.200}). Get a fresh copy.") from None
    sound = all(0 <= result.score <= 1 and (result.samples or result.error) for result in results)
    if not sound or not len(results) == len({result.key for result in results}) == data.get("cases"):
        raise InputError(f"{path} is unfinished or was edited: its cases do not add up. Get a fresh copy.")
    home = Home(scratch=True)
    with result_db.opened(home.path("read"), create=True) as db:
        result_db.write_head(db, head)
        for number, result in enumerate(results):
            result_db.write_result(db, number, result)
    return Evaluation(home, home.path("read"))


def open_result(ref: ResultRef) -> Evaluation:
    """Open an evaluation's result by its id, an id prefix, `last`, or the path of its JSON file."""
    if isinstance(ref, Evaluation):
        return ref
    if not isinstance(ref, str | os.PathLike):
        raise InputError(f"{ref!r:.80} does not name a result. Give an id, last, or a file that --json wrote.")
    if isinstance(ref, str) and (ref == "last" or not os.path.lexists(ref)):
        return find_result(ref)
    return _from_json(Path(ref))


def rate_line(result: Evaluation) -> str:
    if result.pass_rate is None or result.interval is None:
        return "No case is done yet."
    totals, (low, high) = result.totals, result.interval
    counts = f"{totals.passed:,} of {counted(totals.done, 'case')}"
    if totals.samples > totals.done - totals.errors:
        counts = f"{totals.passed:,} of {totals.samples:,} samples, in {counted(totals.done, 'case')}"
    return f"Pass rate {percent(result.pass_rate)} (95% interval {percent(low)} to {percent(high)}): {counts}."


def _remarks(result: Evaluation) -> Iterator[Text]:
    totals, threshold = result.totals, result.head.threshold
    if threshold is not None:
        verb, colour = ("meets", "green") if result.meets_threshold else ("is below", "red")
        yield Text(f"That {verb} the threshold of {percent(threshold)}.", colour)
    if not result.finished:
        yield Text(f"Still to do: {counted(totals.cases - totals.done, 'case')}. Run the same command again.", "yellow")
    if totals.errors:
        yield Text(f"Errors, which count as failures: {totals.errors:,}. The same command tries them again.", "red")
    if totals.cut:
        yield Text(f"Answers cut short by max_tokens or the context: {totals.cut:,}.", "yellow")


def _failure(case: CaseResult) -> tuple[str, str, str, str]:
    if case.error is not None:
        return one_line(case.name), "error", "", one_line(case.error)
    sample = next((sample for sample in case.samples if not sample.passed), case.samples[0])
    told = f"{quoted(sample.text.strip(), 60)} {one_line('; '.join(sample.failures))}"
    return one_line(case.name), f"{sum(s.passed for s in case.samples)}/{len(case.samples)}", one_line(sample.run), told


def _failures(result: Evaluation) -> RenderableType | None:
    failed, grid = list(result.results(limit=SHOWN + 1, failed=True)), table("case", ">passed", "run", "answer")
    for case in failed[:SHOWN]:
        grid.add_row(*_failure(case))
    more = [Text("More failed: --json, --csv and --junit have every case.", "dim")] if len(failed) > SHOWN else []
    return Group(title("Failed"), grid, *more) if failed else None


def _comparison(paired: Paired) -> Iterator[RenderableType]:
    low, high = paired.interval
    yield title(f"Against {one_line(paired.id)}, on {counted(paired.pairs, 'case')}")
    yield Text(
        f"{percent(paired.before)} → {percent(paired.now)}: {100 * paired.difference:+.1f} points "
        f"(95% interval {100 * low:+.1f} to {100 * high:+.1f}). "
        f"{paired.better:,} better, {paired.worse:,} worse; sign test p = {paired.p_value:.2g}."
    )
    if paired.only_before or paired.only_now:
        yield Text(f"Left out, with no answer on the other side: {paired.only_before:,} then, {paired.only_now:,} now.")
    shown = [flip for n, flip in enumerate(paired.flips) if n < SHOWN or flip.verdict]
    for flip in shown:
        change = f"{flip.before:.0%} → {flip.now:.0%}", "red" if flip.now < flip.before else "green"
        runs = one_line(f"  tokenglass why {flip.run_before} {flip.run_now}"), "dim"
        yield Text.assemble("\n", one_line(flip.name), "  ", change, runs)
        if flip.verdict:
            yield Text(one_line(flip.verdict))
    if hidden := paired.better + paired.worse - len(shown):
        yield Text(f"\nand {hidden:,} more (see --json)", "dim")


def draw_listing(results: Sequence[Evaluation]) -> RenderableType:
    grid = table("result", "started", ">pass rate", ">cases", "file", "model")
    for result in results:
        head, totals = result.head, result.totals
        rate = "" if totals.pass_rate is None else percent(totals.pass_rate)
        cases = f"{totals.done:,}" if result.finished else f"{totals.done:,} of {totals.cases:,}"
        grid.add_row(head.id, local_time(head.started), rate, cases, one_line(head.source), one_line(head.model))
    return sections(grid)
