"""Each released SQLite sample, taken through migrations such as a later release would add."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import tokenglass as tg
from tokenglass.chat import notes
from tokenglass.evals import result_db
from tokenglass.evals.results import list_results
from tokenglass.runs.store import database

SAMPLES = Path(__file__).parents[1] / "samples"
# By kind of file: its module, its place in the home folder, a table, and all that a user can read from it.
KINDS = {
    "store": (database, "store.sqlite", "runs", lambda: [tg.Store().get(e.id) for e in tg.Store().runs(limit=None)]),
    "notes": (notes, "notes.sqlite", "notes", lambda: tg.Notes().all()),
    "eval": (result_db, "evals/0123456789ab.sqlite", "cases", lambda: [list(r.results()) for r in list_results()]),
}
KILLED = """
import os, sys, test_migrations as here
module, _, table, read = here.KINDS[sys.argv[1]]
module.SCHEMA = here.grown(module.SCHEMA, table, lambda db: os.kill(os.getpid(), 9))
read()
"""


def grown(schema, table, *more):
    def fill(db):
        db.execute("PRAGMA cache_size = 1")  # so that changed pages reach the disk before the commit
        db.execute(f"UPDATE {table} SET extra = zeroblob(200000)")

    return replace(schema, migrations=(*schema.migrations, f"ALTER TABLE {table} ADD COLUMN extra", fill, *more))


def state(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return db.execute("PRAGMA user_version").fetchone()[0], db.execute("SELECT sql FROM sqlite_master").fetchall()


@pytest.fixture(params=sorted(SAMPLES.glob("*.sqlite")), ids=lambda path: path.stem)
def sample(request, tmp_path):
    kind = request.param.stem.rpartition("-")[0]
    (path := tmp_path / "home" / KINDS[kind][1]).parent.mkdir(parents=True)
    return kind, shutil.copy(request.param, path)


def test_a_sample_is_migrated_once_and_opens_whole(sample, monkeypatch):
    (kind, path), calls = sample, []
    module, _, table, read = KINDS[kind]
    before = read()
    monkeypatch.setattr(module, "SCHEMA", grown(module.SCHEMA, table, calls.append))
    assert before and read() == read() == before
    assert (len(calls), state(path)[0]) == (1, module.SCHEMA.version)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute(f"SELECT min(length(extra)) FROM {table}").fetchone() == (200000,)


def test_a_kill_during_a_migration_leaves_the_file_as_it_was(sample, monkeypatch):
    kind, path = sample
    module, _, table, read = KINDS[kind]
    before = read(), state(path)
    done = subprocess.run([sys.executable, "-c", KILLED, kind], cwd=Path(__file__).parent)
    assert done.returncode == -signal.SIGKILL
    assert (read(), state(path)) == before
    monkeypatch.setattr(module, "SCHEMA", grown(module.SCHEMA, table))
    assert read() == before[0]


def test_a_new_store_has_the_tables_of_a_migrated_one(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "SCHEMA", grown(database.SCHEMA, "runs"))
    old, new = tg.Store(tmp_path), tg.Store(tmp_path / "new")
    shutil.copy(SAMPLES / "store-1.sqlite", old.path)
    for store in (old, new):
        store.set_cap("1GB")
    assert state(old.path) == state(new.path)
