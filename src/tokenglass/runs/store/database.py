"""The store's SQLite file: its schema, and transactions that wait their turn and fail with a clear message."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tokenglass.base.errors import TokenglassError
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.base.sqlite import MARKS, Schema, connect, execute_all, no_room
from tokenglass.runs.store import linking, names

PATIENCE = 30.0  # seconds to wait for another writer
NEARLY_FULL = 100_000_000  # free bytes
FAULTS = (sqlite3.Error, OSError, UnicodeDecodeError)

TABLES = """
CREATE TABLE runs (
    number INTEGER PRIMARY KEY,  -- the order of arrival
    id TEXT NOT NULL UNIQUE,
    parent TEXT,
    started TEXT NOT NULL,
    model TEXT NOT NULL,
    question INTEGER NOT NULL,  -- in contents, like answer
    answer INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    stop_reason TEXT NOT NULL,
    experiment INTEGER NOT NULL,
    imported INTEGER NOT NULL,
    own INTEGER NOT NULL,  -- the paths that it names were given on this machine
    pinned INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_kind ON runs (experiment);
CREATE TABLE records (run INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE contents (number INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, content NOT NULL);
CREATE TABLE uses (
    content INTEGER NOT NULL, run INTEGER NOT NULL, searched INTEGER NOT NULL, PRIMARY KEY (content, run)
) WITHOUT ROWID;
CREATE INDEX uses_by_run ON uses (run);
CREATE VIRTUAL TABLE words USING fts5(text, content='', columnsize=0);
CREATE TABLE options (name TEXT PRIMARY KEY, value NOT NULL)
"""
# Version 2. Its records may point at slices of a text, and at a tree of what was left out.
LINKS = """
CREATE TABLE links (content INTEGER NOT NULL, holder INTEGER NOT NULL, PRIMARY KEY (content, holder)) WITHOUT ROWID;
CREATE INDEX links_by_holder ON links (holder);
CREATE TABLE aliases (key BLOB PRIMARY KEY, content INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX aliases_by_content ON aliases (content)
"""
TRACES = """
CREATE TABLE tags (
    run INTEGER NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (run, key)
) WITHOUT ROWID;
CREATE INDEX tags_by_value ON tags (key, value);
CREATE TABLE marks (run INTEGER NOT NULL, mark INTEGER NOT NULL, PRIMARY KEY (run, mark)) WITHOUT ROWID;
CREATE INDEX marks_by_mark ON marks (mark);
CREATE TABLE traces (
    run INTEGER PRIMARY KEY,
    trace INTEGER NOT NULL,  -- the number that its first run had
    previous INTEGER,  -- the run whose reply this one quotes
    name TEXT
);
CREATE INDEX traces_by_trace ON traces (trace);
CREATE INDEX traces_by_name ON traces (name) WHERE name IS NOT NULL
"""


def _add_traces(db: sqlite3.Connection) -> None:
    """Version 3."""
    execute_all(db, TRACES)
    linking.backfill(db)


# To add a version, append here. One that only adds tables can wait while the disk is full: see `Schema.stand_in`.
MIGRATIONS = (LINKS, _add_traces, names.backfill)


class StoreError(TokenglassError):
    """The store cannot be read or written."""


SCHEMA = Schema("The store", b"tkgl", TABLES, MIGRATIONS, StoreError)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _patiently(db: sqlite3.Connection, statement: str) -> sqlite3.Cursor:
    """Execute, retrying while busy. SQLite's own wait ignores Ctrl-C, and does not cover switching to WAL."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return db.execute(statement)
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _set_up(db: sqlite3.Connection, path: Path) -> None:
    _patiently(db, "PRAGMA page_size = 2048")  # a short run is a few kB, and would leave much of a larger page empty
    _patiently(db, "PRAGMA auto_vacuum = FULL")  # the file shrinks as runs go
    _patiently(db, "PRAGMA journal_mode = WAL")
    _patiently(db, "BEGIN IMMEDIATE")
    with db:
        SCHEMA.upgrade(db, path)  # it looks again: another process may have won the race
        _commit(db)


def opened(path: Path, create: bool = False, alone: bool = False) -> sqlite3.Connection:
    """Connect, with faults as SQLite raises them. With `alone`, other connections are locked out."""
    db = connect(path, create=create, timeout=0.1)
    try:
        if alone:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = SCHEMA.version_in(_patiently(db, MARKS), path)
        for pragma in ("synchronous = FULL", "secure_delete = ON", "temp_store = MEMORY"):
            _patiently(db, f"PRAGMA {pragma}")
        if version < SCHEMA.version:
            try:
                _set_up(db, path)
            except FAULTS as error:
                if create or not (no_room(error) or _code(error) == sqlite3.SQLITE_READONLY):
                    raise
                SCHEMA.stand_in(db)  # runs can still be read and deleted
    except BaseException as error:
        db.close()
        if alone or not getattr(error, "sqlite_errorname", "").startswith("SQLITE_IOERR_SHM"):
            raise
        return opened(path, create, alone=True)  # a full disk has no room for the file that connections share
    return db


def size_of(db: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size"
    return int(db.execute(f"{query} FROM pragma_page_count, pragma_freelist_count, pragma_page_size").fetchone()[0])


def _commit(db: sqlite3.Connection) -> None:
    """Commit. On a nearly full disk, keep room for the file's growth while the log is written.

    A log that fits on the disk but cannot then be moved into the file would block every change, deleting included.
    """
    db.execute("SAVEPOINT sized")  # makes the search index write what it holds in memory
    name = db.execute("PRAGMA database_list").fetchone()[2]
    growth = size_of(db) - Path(name).stat().st_size if name else 0
    with ExitStack() as held:
        if growth > 0 and shutil.disk_usage(name).free < NEARLY_FULL + 2 * growth:
            room = held.enter_context(tempfile.TemporaryFile(dir=Path(name).parent))
            room.write(bytes(growth))
            room.flush()
        _patiently(db, "COMMIT")


def explained(error: Exception) -> str:
    """What is wrong with a SQLite file and what to do, to follow its name."""
    if isinstance(error, UnicodeDecodeError):  # SQLite's own message quoted a damaged schema
        return "is damaged (its schema is not text). Move it aside, and a new one will be made"
    if no_room(error):
        return f"cannot be written ({getattr(error, 'strerror', error)}). Free some disk space"
    if isinstance(error, OSError):
        return f"cannot be opened ({error.strerror}). Check its folder's space and permissions, or set TOKENGLASS_HOME"
    if _code(error) == sqlite3.SQLITE_BUSY:
        return f"was locked by another program for {PATIENCE:g} s. Close that program, or try again"
    if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return f"is damaged ({error}). Move it aside, and a new one will be made"
    return f"cannot be used ({error}). Check its permissions, or set TOKENGLASS_HOME"


@contextmanager
def reported(path: Path) -> Iterator[None]:
    """Raise the block's faults as StoreError."""
    try:
        yield
    except FAULTS as error:
        raise StoreError(f"The store {path} {explained(error)}.") from None


@contextmanager
def connected(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open the store, with faults as StoreError. Without `create`, a missing one reads as empty."""
    with reported(path), closing(opened(path, create)) as db:
        yield db


@contextmanager
def transaction(db: sqlite3.Connection, *, write: bool) -> Iterator[None]:
    _patiently(db, "BEGIN IMMEDIATE" if write else "BEGIN")
    with db:
        _patiently(db, "SELECT count(*) FROM options").fetchall()  # takes the snapshot, which may have to wait
        yield
        if write:
            _commit(db)


@contextmanager
def in_place(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the store to change it with no log, which takes no room on the disk. A kill in a commit can damage it."""
    with interrupts_deferred(), closing(opened(path, create=False, alone=True)) as db:
        Path(f"{path}-shm").unlink(missing_ok=True)  # no one else has it open, and emptying the log may need its room
        db.execute("PRAGMA journal_mode = MEMORY")
        db.execute("PRAGMA cache_spill = OFF")  # nothing is written before the commit, which first shrinks the file
        try:
            yield db
        finally:
            db.execute("PRAGMA journal_mode = WAL")


def empty_log(db: sqlite3.Connection) -> bool:
    """Erase the old pages in the write-ahead log. False if a reader still needs them."""
    return any(not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] for _ in range(20))
