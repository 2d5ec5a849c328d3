"""SQLite files of tokenglass's own: private to the user, marked with their kind and version, and migrated."""

import errno
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tokenglass.base.errors import TokenglassError
from tokenglass.base.forking import fork_safe_lock

MARKS = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"

# Closing any descriptor of a file drops the whole process's locks on it, so no thread connects while one is open.
_creating = fork_safe_lock()


@dataclass(frozen=True)
class Schema:
    """The tables of one kind of file. Version 1 is `tables`, and each migration leads to the next version."""

    title: str  # what a message calls the file, before its path
    application: bytes  # four letters
    tables: str  # statements, with semicolons between them
    migrations: tuple[str | Callable[[sqlite3.Connection], object], ...] = ()
    error: type[TokenglassError] = TokenglassError

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def version_in(self, marks: sqlite3.Cursor, path: Path) -> int:
        """Read the result of `MARKS`. An empty file has version 0; one of another kind or a newer one is refused."""
        application, version, tables = marks.fetchone()
        if tables and application != int.from_bytes(self.application):
            raise self.error(f"{path} is another program's database. Move it aside, or set TOKENGLASS_HOME.")
        if version > self.version:
            raise self.error(
                f"{self.title} {path} was written by a newer tokenglass (schema {version}). Upgrade tokenglass."
            )
        return max(1, version) if tables else 0

    def upgrade(self, db: sqlite3.Connection, path: Path) -> None:
        """Create or migrate the tables, within the caller's write transaction, so that a kill undoes all of it."""
        found = self.version_in(db.execute(MARKS), path)
        for step in (self.tables, *self.migrations)[found:]:
            if callable(step):
                step(db)
            else:
                execute_all(db, step)
        if found < self.version:
            db.execute(f"PRAGMA application_id = {int.from_bytes(self.application)}")
            db.execute(f"PRAGMA user_version = {self.version}")

    def stand_in(self, db: sqlite3.Connection) -> None:
        """Show the tables that a file lacks as empty ones that take no rows, for when it cannot be migrated now."""
        with closing(sqlite3.connect(":memory:")) as newest:
            self.upgrade(newest, Path())
            tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
            for (name,) in set(newest.execute(tables)) - set(db.execute(tables)):
                columns = ", ".join(column[1] for column in newest.execute(f"PRAGMA table_info({name})"))
                db.execute(f"CREATE TEMP TABLE {name} ({columns}, CHECK (0))")


def execute_all(db: sqlite3.Connection, statements: str) -> None:
    for statement in statements.split(";"):  # `executescript` would commit
        db.execute(statement)


def no_room(error: BaseException) -> bool:
    """Whether a write failed as it does on a full disk, or at a quota."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def connect(path: Path, *, create: bool, timeout: float) -> sqlite3.Connection:
    """Open a file. Without `create`, a missing one opens as an empty database in memory."""
    with _creating:
        if create:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)  # SQLite gives its side files the same mode
        return sqlite3.connect(path if path.exists() else ":memory:", timeout=timeout, isolation_level=None)
