"""SQLite files of tokenglass's own: made private to the user, and marked with what they are and which version."""

import sqlite3
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenglass.base.errors import TokenglassError

MARKS = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"

# Closing any descriptor of a file drops the whole process's locks on it, so no thread connects while one is open.
_creating = threading.Lock()


@dataclass(frozen=True)
class Schema:
    title: str  # what a message calls the file, ahead of its path
    application: bytes  # four letters
    version: int
    tables: str  # statements, with semicolons between them
    error: type[TokenglassError] = TokenglassError

    def is_in(self, marks: sqlite3.Cursor, path: Path) -> bool:
        """From the result of `MARKS`. False for an empty file; one of another kind or a newer version is refused."""
        application, version, tables = marks.fetchone()
        if tables and application != int.from_bytes(self.application):
            raise self.error(f"{path} is another program's database. Move it aside, or set TOKENGLASS_HOME.")
        if version > self.version:
            raise self.error(
                f"{self.title} {path} was written by a newer tokenglass (schema {version}). Upgrade tokenglass."
            )
        return bool(tables)

    def create(self, db: sqlite3.Connection) -> None:
        """Within the caller's transaction, which `executescript` would commit."""
        for statement in self.tables.split(";"):
            db.execute(statement)
        db.execute(f"PRAGMA application_id = {int.from_bytes(self.application)}")
        db.execute(f"PRAGMA user_version = {self.version}")


def connect(path: Path, *, create: bool, timeout: float) -> sqlite3.Connection:
    """Without `create`, a file that does not exist opens as an empty database in memory."""
    with _creating:
        if create:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)  # SQLite gives its side files the same mode
        return sqlite3.connect(path if path.exists() else ":memory:", timeout=timeout, isolation_level=None)
