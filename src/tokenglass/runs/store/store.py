"""The store: every run that was recorded or imported, in one SQLite file that is private to the user."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.notices import announce
from tokenglass.base.paths import data_folder
from tokenglass.base.sqlite import no_room
from tokenglass.runs.reading import read_run_file
from tokenglass.runs.record import Run
from tokenglass.runs.store import cap, database, listing, rows, traces
from tokenglass.runs.store.left_out import TreeKeys

STILL_READ = "Another program is reading the store. The deleted text leaves the disk once it has finished."
IN_PLACE_ROUND = 32_000_000  # bytes that are deleted at a time on a full disk; memory holds them twice


@dataclass(frozen=True)
class Status:
    path: str
    runs: int
    experiments: int
    pinned: int
    bytes: int
    cap: int


def _number(db: Connection, ref: Run | str) -> int:
    return listing.find(db, ref.id if isinstance(ref, Run) else ref)


def _id(db: Connection, number: int) -> str:
    return str(db.execute("SELECT id FROM runs WHERE number = ?", [number]).fetchone()[0])


def _with_experiments(db: Connection, refs: tuple[Run | str, ...]) -> dict[int, str]:
    """Return the ids of some runs, and then of the experiments that go with them, by number."""
    numbers = [_number(db, ref) for ref in refs]
    return {number: _id(db, number) for number in (*numbers, *sorted(rows.experiments_on(db, numbers)))}


def _delete_in_rounds(db: Connection, refs: tuple[Run | str, ...]) -> list[str]:
    going = _with_experiments(db, refs)
    waiting = sorted(going, reverse=True)
    while waiting:
        with database.transaction(db, write=True):
            freed = 0
            while waiting and freed < IN_PLACE_ROUND:
                freed += rows.remove(db, waiting[-64:])
                del waiting[-64:]
            rows.forget_words(db)
    return list(going.values())


class Store:
    """Stored runs. No connection is kept, so threads and processes may share it. A `ref` is an id prefix or `last`."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.path = (data_folder() if folder is None else Path(folder).expanduser()).absolute() / "store.sqlite"
        self._keys: TreeKeys | None = None  # of the latest run, whose left-out turns the next one may repeat

    def __repr__(self) -> str:
        return f"<Store {self.path}>"

    def keep(self, run: Run, *, experiment: bool = False) -> bool:
        """Record a run, or announce why not. An experiment is never `last`, and listings hide it unless asked."""
        try:
            self._insert(run, experiment=experiment)
        except Exception as error:  # whatever went wrong, the caller must get its answer
            announce(f"The run was not recorded. {error if isinstance(error, TokenglassError) else repr(error)}")
            return False
        return True

    def import_file(self, path: str | os.PathLike[str]) -> Run:
        """Add a run file. If the run is there already, nothing changes."""
        run = read_run_file(Path(path)).run
        self._insert(run)
        return run

    def get(self, ref: Run | str) -> Run:
        with self._transaction() as db:
            return rows.fetch(db, _number(db, ref))

    def is_own(self, ref: Run | str) -> bool:
        """False for an imported run, and for a branch of a run that was not recorded here."""
        with self._transaction() as db:
            return bool(db.execute("SELECT own FROM runs WHERE number = ?", [_number(db, ref)]).fetchone()[0])

    def runs(
        self,
        search: str | None = None,
        *,
        limit: int | None = 20,
        pinned: bool = False,
        experiments: bool = False,
        model: str | None = None,
        stop_reason: str | None = None,
        parent: str | None = None,
        model_contains: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | str | None = None,
    ) -> list[listing.Entry]:
        """List runs, newest first. `search` keeps those whose id, texts, documents or tools hold all its words.

        `model` is a whole name, and `model_contains` a part of one. `since` is a moment, or a text such as "2h".
        """
        wanted = listing.Filter(search, pinned, experiments, model, model_contains, stop_reason, parent, tags, since)
        with self._transaction() as db:
            return listing.entries(db, *listing.where(wanted), limit)

    def held_of(self, ids: Iterable[str]) -> set[str]:
        """Those of some whole ids that are in the store."""
        with self._transaction() as db:
            return {name for name in ids if db.execute("SELECT 1 FROM runs WHERE id = ?", [name]).fetchone()}

    def models(self) -> list[str]:
        """The names of the models that made the stored runs."""
        with self._transaction() as db:
            return [name for (name,) in db.execute("SELECT DISTINCT model FROM runs ORDER BY model")]

    def traces(self, search: str | None = None, *, limit: int | None = 20, **filters: Any) -> list[traces.TraceEntry]:
        """List the traces that hold a run which `runs` would list with these arguments."""
        with self._transaction() as db:
            return traces.entries(db, listing.Filter(search, **filters), limit)

    def trace_members(self, name: str) -> list[str]:
        """The ids of the runs in a trace, oldest first, given its name or the whole id of any of them."""
        with self._transaction() as db:
            return traces.members(db, name)

    def previous(self, run: Run) -> Run | None:
        """The stored run whose reply is the last one that this run's request quotes."""
        with self._transaction() as db:
            return traces.previous(db, run)

    def observed(self, mark: str, choice: int = 0) -> list[str]:
        """The ids of the whole answers that were recorded for this endpoint or request hash, oldest first."""
        with self._transaction() as db:
            return rows.observed(db, mark, choice)

    def pin(self, *refs: Run | str) -> list[str]:
        """Spare runs from the cap, and return their ids."""
        return self._set_pinned(refs, True)

    def unpin(self, *refs: Run | str) -> list[str]:
        return self._set_pinned(refs, False)

    def delete(self, *refs: Run | str) -> list[str]:
        """Erase runs and the experiments made on them, and return their ids. One bad name, and none is erased."""
        ids = None
        with database.reported(self.path):
            try:
                with closing(database.opened(self.path)) as db:
                    with database.transaction(db, write=True):
                        rows.remove(db, going := _with_experiments(db, refs))
                        rows.forget_words(db)
                    ids = list(going.values())
                    if not database.empty_log(db):
                        announce(STILL_READ)
                    return ids
            except database.FAULTS as error:
                if not no_room(error):
                    raise
            announce("The disk is full, so the store is changed in place. Let this finish: a kill could damage it.")
            with database.in_place(self.path) as db:  # which empties the log, if only that was left to do
                return _delete_in_rounds(db, refs) if ids is None else ids

    def status(self) -> Status:
        with self._transaction() as db:
            counts = db.execute("SELECT count(*), total(experiment), total(pinned) FROM runs").fetchone()
            everything, experiments, pinned = map(int, counts)
            size = database.size_of(db) if self.path.exists() else 0
            return Status(str(self.path), everything - experiments, experiments, pinned, size, cap.cap_of(db))

    def set_cap(self, size: int | str) -> None:
        """Set the cap in bytes, or as in "500MB". If the store is larger, its oldest unpinned runs go now."""
        size = cap.parse_cap(size)
        with database.connected(self.path, create=True) as db:
            with database.transaction(db, write=True):
                db.execute("INSERT OR REPLACE INTO options VALUES ('cap', ?)", [size])
            _trim(db)

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[Connection]:
        with database.connected(self.path) as db, database.transaction(db, write=write):
            yield db

    def _insert(self, run: Run, *, experiment: bool = False) -> None:
        if not isinstance(run, Run):
            raise InputError(f"The store keeps runs, not {type(run).__name__} objects. Give a Run.")
        committed, keys = False, TreeKeys(run, self._keys)
        self._keys = keys
        try:
            with database.connected(self.path, create=True) as db:
                with database.transaction(db, write=True):
                    rows.insert(db, run, experiment=experiment, keys=keys)
                committed = True
                _trim(db)
        except database.StoreError as error:
            if not committed:
                raise
            announce(f"The run was recorded, but the store could not be brought under its cap. {error}")

    def _set_pinned(self, refs: tuple[Run | str, ...], pinned: bool) -> list[str]:
        with self._transaction(write=True) as db:
            numbers = list(dict.fromkeys(_number(db, ref) for ref in refs))
            db.executemany("UPDATE runs SET pinned = ? WHERE number = ?", [(pinned, number) for number in numbers])
            return [_id(db, number) for number in numbers]


def _trim(db: Connection) -> None:
    removed, limit = cap.trim(db), cap.size_text(cap.cap_of(db))
    if removed:
        database.empty_log(db)
        gone = "its oldest unpinned run was" if removed == 1 else f"its {removed:,} oldest unpinned runs were"
        announce(f"The store passed its cap of {limit}, so {gone} deleted. See `tokenglass runs cap`.")
    if database.size_of(db) > cap.cap_of(db):
        announce(f"Pinned runs and the newest one exceed the store's cap of {limit}. Unpin some, or raise the cap.")
