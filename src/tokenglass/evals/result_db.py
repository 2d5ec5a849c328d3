"""One evaluation as a SQLite file with a row for each case, so that memory stays flat and work resumes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.base.rates import Interval
from tokenglass.base.sqlite import MARKS, Schema

TABLES = """
CREATE TABLE head (head BLOB NOT NULL);
CREATE TABLE cases (
    number INTEGER PRIMARY KEY,  -- the order in the file
    key TEXT NOT NULL UNIQUE,  -- pairs it with the same case in another result
    result BLOB,  -- this and the rest are null until it is done
    score REAL, samples INTEGER, passed INTEGER, cut INTEGER, error INTEGER
);
CREATE TABLE waiting (number INTEGER PRIMARY KEY, opening BLOB NOT NULL, body BLOB NOT NULL);
CREATE INDEX waiting_in_order ON waiting (opening, number)
"""
SCHEMA = Schema("The result", b"tkev", TABLES, error=InputError)
CUT = ("max_tokens", "context_full")


@dataclass(frozen=True)
class Sample:
    run: str  # empty if a target made no request
    digest: str | None  # None for an observed run; of a target's several requests, a hash of theirs
    passed: bool
    text: str
    stop_reason: str
    failures: tuple[str, ...]
    scores: dict[str, float] = field(default_factory=dict)  # by check
    grading: str | None = None  # the grader's run
    runs: tuple[str, ...] = ()  # all of a target's, in order


@dataclass(frozen=True)
class Sought:
    """What a case's checks look for in an answer, so that a flip can be explained by it."""

    words: tuple[str, ...] = ()
    regexes: tuple[str, ...] = ()
    number: bool = False


@dataclass(frozen=True)
class ScoredChoice:
    text: str
    logprob: float | None  # None if the model rules it out
    run: str


@dataclass(frozen=True)
class CaseResult:
    key: str
    name: str
    line: int
    prompt: str  # its start
    score: float  # the share of its samples that passed
    error: str | None
    samples: tuple[Sample, ...]
    choices: tuple[ScoredChoice, ...]  # the right one first
    columns: dict[str, Any] = field(default_factory=dict)  # the file's own
    sought: Sought = Sought()


@dataclass(frozen=True)
class Cause:
    location: str
    name: str
    reached_model: bool


@dataclass(frozen=True)
class Flip:
    name: str
    line: int
    before: float
    now: float
    run_before: str
    run_now: str
    verdict: str | None = None  # None if `why` was not asked
    causes: tuple[Cause, ...] = ()
    focus: str | None = None  # the words that `why` was asked about


@dataclass(frozen=True)
class Paired:
    """Two results, on the cases that both have answered."""

    id: str
    pairs: int
    only_before: int
    only_now: int
    before: float
    now: float
    difference: float
    interval: tuple[float, float]
    better: int
    worse: int
    p_value: float
    flips: tuple[Flip, ...]
    regressions: int | None = None  # cases that passed in every sample and no longer do; None in an older result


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


@dataclass(frozen=True)
class Group:
    """The cases that have one value in a column."""

    value: str | None  # None for those that lack it
    cases: int
    pass_rate: float
    interval: Interval


@dataclass(frozen=True, kw_only=True)
class Head:
    id: str
    started: str
    source: str
    model: str
    kind: str
    samples_per_case: int
    settings: dict[str, Any]
    fingerprint: str  # of all that decides the results
    threshold: float | None = None
    against: Paired | None = None
    fail_on_regression: bool = False
    label: str | None = None
    variant: dict[str, str] = field(default_factory=dict)  # the target, template, system prompt and so on, if given
    columns: tuple[str, ...] = ()  # the names of the file's own
    by: tuple[str, ...] = ()  # those to break the rate down by
    scores: dict[str, float] = field(default_factory=dict)  # each check's mean
    waiting: bool = False  # for the rest of its matrix


def _connect(path: Path) -> sqlite3.Connection:
    """Connect. On a full disk, with no room for SQLite's shared file, finished work opens read-only."""
    address, log = path.absolute().as_uri(), Path(f"{path}-wal")
    db = sqlite3.connect(f"{address}?mode=rw", timeout=30, uri=True)
    try:
        db.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        db.close()
        if not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM") or (log.exists() and log.stat().st_size):
            raise
        return sqlite3.connect(f"{address}?immutable=1", uri=True)
    return db


@contextmanager
def opened(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a result's database. If the block fails, what it has not committed is undone."""
    try:
        if create:
            path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o600, exist_ok=False)
        with closing(_connect(path)) as db, db:
            if create:
                db.execute("PRAGMA journal_mode = WAL")
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
            if not (version := SCHEMA.version_in(db.execute(MARKS), path)) and not create:
                raise sqlite3.DatabaseError("it is empty")
            if version < SCHEMA.version:
                db.execute("BEGIN IMMEDIATE")
                SCHEMA.upgrade(db, path)
                db.commit()
            yield db
    except (sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be used ({error}). Free some disk space, or move the file aside.") from None


def read_head(db: sqlite3.Connection) -> Head:
    return msgspec.json.decode(db.execute("SELECT coalesce(max(head), '') FROM head").fetchone()[0], type=Head)


def write_head(db: sqlite3.Connection, head: Head) -> None:
    db.execute("INSERT OR REPLACE INTO head (rowid, head) VALUES (1, ?)", [msgspec.json.encode(head)])


def write_result(db: sqlite3.Connection, number: int, result: CaseResult) -> None:
    """Store a case's result. One that ended in an error stays waiting, to be tried again."""
    samples, failed = result.samples, result.error is not None
    counts = len(samples), sum(s.passed for s in samples), sum(s.stop_reason in CUT for s in samples)
    row = number, result.key, msgspec.json.encode(result), result.score, *counts, failed
    db.execute("INSERT OR REPLACE INTO cases VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    if not failed:
        db.execute("DELETE FROM waiting WHERE number = ?", [number])


def as_result(stored: bytes) -> CaseResult:
    return msgspec.json.decode(stored, type=CaseResult)


def waiting(db: sqlite3.Connection) -> Iterator[tuple[int, str, bytes]]:
    """Yield each waiting case's number, key and body. Those with a common prefix come together."""
    query = """SELECT opening, number, key, body FROM waiting JOIN cases USING (number)
        WHERE (opening, number) > (?, ?) ORDER BY opening, number LIMIT 1"""
    row = (b"", -1, "", b"")
    while row := db.execute(query, row[:2]).fetchone():
        yield row[1:]
