"""Notes that outlive a conversation, in a SQLite file of their own that is private to the user."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.paths import data_folder
from tokenglass.base.sqlite import MARKS, Schema, connect, no_room
from tokenglass.runs.store import database

MOST_NOTES, LONGEST_NOTE = 10_000, 10_000

# AUTOINCREMENT never gives a number twice, so "note 3" means one note in every run.
TABLE = """CREATE TABLE notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    text TEXT NOT NULL, added TEXT NOT NULL, expires TEXT, always INTEGER NOT NULL, earlier TEXT NOT NULL
)"""
SCHEMA = Schema("The file of notes", b"tkgn", TABLE)
COLUMNS = "id, text, added, expires, always, earlier"
_SPAN = re.compile(r"(\d{1,5}) ?(h|d|w|hours?|days?|weeks?)")

When = str | datetime | timedelta | None


class NotesError(TokenglassError):
    """The file of notes cannot be read or written."""


@dataclass(frozen=True)
class Note:
    """A saved fact, which a conversation sends when it matches the question."""

    id: int
    text: str
    added: str  # ISO 8601 in UTC, like `expires`
    expires: str | None = None
    always: bool = False  # sent whatever the question
    earlier: tuple[str, ...] = ()  # its wordings before each correction, kept so that erasing can find them

    @property
    def name(self) -> str:
        return f"note {self.id}"

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, *self.earlier)

    @property
    def expired(self) -> bool:
        return self.expires is not None and datetime.fromisoformat(self.expires) <= datetime.now(UTC)


def _moment(when: When) -> str | None:
    """Return a time as ISO 8601 in UTC. One with no zone is local, and a date is its midnight."""
    text = when.strip().lower() if isinstance(when, str) else None
    if when is None or text == "never":
        return None
    if text == "now":
        when = timedelta()
    elif span := _SPAN.fullmatch(text or ""):
        when = int(span[1]) * timedelta(hours={"h": 1, "d": 24, "w": 168}[span[2][0]])
    try:
        if isinstance(when, str):
            when = datetime.fromisoformat(when.strip())
        moment = datetime.now(UTC) + when if isinstance(when, timedelta) else when.astimezone(UTC)
    except (ValueError, OverflowError, OSError, AttributeError):
        raise InputError(
            f"{when!r:.80} is not a time. Give a date such as 2031-12-31, a span such as 12h, 30d or 2w, now or never."
        ) from None
    return moment.isoformat(timespec="seconds")


def _checked(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError("A note cannot be empty. Give some text.")
    if len(text) > LONGEST_NOTE:
        raise InputError(f"A note holds at most {LONGEST_NOTE:,} characters. Send a longer text as a document.")
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError("The note is not valid text: it holds a NUL or a lone surrogate. Give it as UTF-8.")
    return text.strip()


def _text_or_bytes(stored: bytes) -> str | bytes:
    """Decode if possible, so that a damaged note does not fail the whole file."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored


def _note(row: Any) -> Note:
    number, text, added, expires, always, earlier = row
    with suppress(ValueError, TypeError):
        note = Note(number, text, added, expires, bool(always), tuple(json.loads(earlier)))
        zoned = expires is None or datetime.fromisoformat(expires).tzinfo
        if zoned and all(isinstance(value, str) for value in (added, *note.texts)):
            return note
    raise InputError(f"Note {number} is damaged. Remove it with `tokenglass notes delete {number}`, and add it again.")


def _remains(row: Any) -> Note:
    """Read a note even if it is damaged, so that it can be deleted."""
    try:
        return _note(row)
    except InputError:
        return Note(row[0], str(row[1]), "")


def _find(db: sqlite3.Connection, number: int, read: Callable[[Any], Note] = _note) -> Note:
    valid = type(number) is int and 0 < number < 2**63
    if row := valid and db.execute(f"SELECT {COLUMNS} FROM notes WHERE id = ?", [number]).fetchone():
        return read(row)
    raise InputError(f"There is no note {number!r:.40}. List them with `tokenglass notes`.")


def _update(db: sqlite3.Connection, note: Note) -> Note:
    values = [note.text, note.expires, note.always, json.dumps(note.earlier, ensure_ascii=False), note.id]
    db.execute("UPDATE notes SET text = ?, expires = ?, always = ?, earlier = ? WHERE id = ?", values)
    return note


class Notes:
    """The user's saved notes. No connection is held between calls, so threads and processes may share it."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.path = (data_folder() if folder is None else Path(folder).expanduser()).absolute() / "notes.sqlite"

    def __repr__(self) -> str:
        return f"<Notes {self.path}>"

    def all(self, *, even_damaged: bool = False) -> list[Note]:
        """Return the notes, oldest first, expired ones included."""
        with self._transaction(write=False) as db:
            rows = db.execute(f"SELECT {COLUMNS} FROM notes ORDER BY id")
            return list(map(_remains if even_damaged else _note, rows))

    def get(self, id: int, *, even_damaged: bool = False) -> Note:
        with self._transaction(write=False) as db:
            return _find(db, id, _remains if even_damaged else _note)

    def add(self, text: str, expires: When = None, always: bool = False) -> Note:
        """Save a note. `expires` is a time, or a span such as "30d". An `always` note goes with every question."""
        values = [_checked(text), _moment("now"), _moment(expires), bool(always)]
        with self._transaction(write=True) as db:
            if db.execute("SELECT count(*) FROM notes").fetchone()[0] >= MOST_NOTES:
                raise InputError(f"There are {MOST_NOTES:,} notes already, which is the limit. Delete some.")
            return _find(db, db.execute("INSERT INTO notes VALUES (NULL, ?, ?, ?, ?, '[]')", values).lastrowid or 0)

    def correct(self, id: int, text: str) -> Note:
        text = _checked(text)
        with self._transaction(write=True) as db:
            old = _find(db, id)
            return _update(db, replace(old, text=text, earlier=tuple(t for t in old.texts if t != text)))

    def expire(self, id: int, when: When = "now") -> Note:
        """Keep a note but stop sending it from `when`. "never" brings it back."""
        moment = _moment(when)
        with self._transaction(write=True) as db:
            return _update(db, replace(_find(db, id), expires=moment))

    def delete(self, id: int) -> Note:
        """Delete a note and overwrite its bytes. Runs that were sent it still hold it: see `tokenglass.holders`."""
        try:
            return self._delete(id, in_place=False)
        except NotesError as error:
            if not error.__context__ or not no_room(error.__context__):
                raise
        return self._delete(id, in_place=True)

    def _delete(self, id: int, *, in_place: bool) -> Note:
        with self._transaction(write=True, in_place=in_place) as db:
            note = _find(db, id, _remains)
            db.execute("DELETE FROM notes WHERE id = ?", [id])
            return note

    @contextmanager
    def _transaction(self, *, write: bool, in_place: bool = False) -> Iterator[sqlite3.Connection]:
        """Open a transaction. SQLite's plain journal is removed at each commit, so it keeps no deleted text.

        Reading writes nothing, and `in_place` keeps the journal in memory, so both work on a full disk.
        """
        try:
            with closing(connect(self.path, create=write, timeout=database.PATIENCE)) as db, db:
                db.text_factory = _text_or_bytes
                db.execute("PRAGMA secure_delete = ON")
                db.execute("PRAGMA temp_store = MEMORY")
                if in_place:
                    db.execute("PRAGMA journal_mode = MEMORY")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if write or SCHEMA.version_in(db.execute(MARKS), self.path):
                    SCHEMA.upgrade(db, self.path)
                else:  # no note was ever saved
                    SCHEMA.stand_in(db)
                yield db
        except database.FAULTS as error:
            raise NotesError(f"The file of notes {self.path} {database.explained(error)}.") from None
