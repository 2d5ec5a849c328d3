"""The result of an evaluation, and finding it again. Nothing here loads a model."""

import json
import math
import os
import re
import shutil
import sqlite3
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from rich.console import RenderableType

from tokenglass.base.errors import InputError
from tokenglass.base.files import read_json
from tokenglass.base.notices import announce
from tokenglass.base.paths import data_folder
from tokenglass.base.rates import Interval, rate_interval
from tokenglass.display.report import TableReport, as_row
from tokenglass.evals import result_db
from tokenglass.evals.drawing import drawn
from tokenglass.evals.result_db import CaseResult, Group, Head, Paired, Totals
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.runs.store.finder import Finder

FORMAT = 1  # of the result as JSON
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


class Evaluation(TableReport):
    """An evaluation's result, with its cases on disk. True if all were answered and any gate was passed."""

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

    @property
    def regressed(self) -> bool:
        """Whether `fail_on_regression` fails it. So does a comparison in which no case could be paired."""
        return self.head.fail_on_regression and (self.against is None or bool(self.against.regressions))

    def __bool__(self) -> bool:
        return self.finished and not self.totals.errors and self.meets_threshold and not self.regressed

    def save(self, head: Head) -> None:
        with result_db.opened(self.path) as db:
            result_db.write_head(db, head)
        self.head = head

    def mean_scores(self) -> dict[str, float]:
        """Return each check's mean score, over the samples that it scored."""
        totals, counts = defaultdict[str, float](float), defaultdict[str, int](int)
        for case in self.results():
            for name, score in (item for sample in case.samples for item in sample.scores.items()):
                totals[name] += score
                counts[name] += 1
        return {name: total / counts[name] for name, total in totals.items()}

    def by(self, column: str) -> list[Group]:
        """Break the pass rate down by the values of one of the file's own columns, the lowest rate first."""
        sums = defaultdict[str | None, list[float]](lambda: [0, 0, 0, 0])
        for case in self.results():
            value = case.columns.get(column)
            own = sums[value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)]
            own[:] = map(math.fsum, zip(own, (1, case.score, case.score**2, len(case.samples)), strict=True))
        groups = [
            Group(value, int(cases), round(total / cases, 12), rate_interval(int(cases), total, squares, int(samples)))
            for value, (cases, total, squares, samples) in sums.items()
        ]
        return sorted(groups, key=lambda group: group.pass_rate)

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
        groups = msgspec.to_builtins({column: self.by(column) for column in self.head.by})
        return {"format": FORMAT, **head, **totals, "groups": groups, "finished": self.finished, "ok": bool(self)}

    def to_data(self) -> dict[str, Any]:
        return self.summary() | {"results": msgspec.to_builtins(list(self.results()))}

    def _table_rows(self) -> Iterable[Any]:
        for case in self.results():
            about = case.columns | {name: getattr(case, name) for name in ("name", "prompt", "score", "error")}
            yield from [about | as_row(sample) for sample in case.samples] or [about]

    def __rich__(self) -> RenderableType:
        return drawn(self)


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
        if finder.anywhere(
            [case.name, case.prompt, case.error, said, case.columns, case.sought.words, case.sought.regexes]
        ):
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
    if "variants" in data:
        raise InputError(
            f"{path} holds a matrix. Give the id of one of its results, or write that with --result ID --json."
        )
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
