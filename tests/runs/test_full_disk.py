"""A disk with no room left: imitated, and real where a process may mount a small one of its own."""

import io
import shutil
import sqlite3
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import talker

import tokenglass as tg

SAMPLES = Path(__file__).parents[1] / "samples"
RUN = tg.open_run(SAMPLES / "run-1.json")


class OnFullDisk(sqlite3.Connection):
    """A commit fails if it changed anything and needs a journal on the disk, or a larger file."""

    def execute(self, statement, *values):
        if statement.startswith("BEGIN"):
            self.writing = statement == "BEGIN IMMEDIATE"
        if statement == "COMMIT":
            self.check()
        return super().execute(statement, *values)

    def __exit__(self, error, *rest):
        if not error and self.in_transaction:
            self.check()
        return super().__exit__(error, *rest)

    def check(self):
        name = self.execute("PRAGMA database_list").fetchone()[2]
        mode, pages, free, size = (
            self.execute(f"PRAGMA {pragma}").fetchone()[0]
            for pragma in ("journal_mode", "page_count", "freelist_count", "page_size")
        )
        if name and self.writing and (mode != "memory" or (pages - free) * size > Path(name).stat().st_size):
            self.rollback()
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorcode = sqlite3.SQLITE_FULL
            raise error


@pytest.fixture
def fill_disk(monkeypatch):
    return lambda: monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=OnFullDisk))


@pytest.mark.parametrize("sample", ["store-1_chat", "store-2"])
def test_runs_can_be_read_and_deleted_even_before_a_migration(cli, fill_disk, sample):
    (store := tg.Store()).path.parent.mkdir()
    size = shutil.copy(SAMPLES / f"{sample}.sqlite", store.path).stat().st_size
    fill_disk()
    first, *others = [store.get(entry.id) for entry in store.runs()]
    assert not store.keep(RUN)
    assert cli("runs", "delete", "last")[:2] == (0, f"Deleted 1 run: {first.id}\n")
    assert [store.get(entry.id) for entry in store.runs()] == others
    assert cli("notes", "erase", "whale", "--yes")[0] == 0
    assert store.path.stat().st_size < size
    assert b"whale" not in store.path.read_bytes()
    assert sqlite3.connect(store.path).execute(
        "SELECT * FROM pragma_journal_mode, pragma_integrity_check"
    ).fetchall() == [("wal", "ok")]


def test_a_note_can_be_deleted(fill_disk):
    (notes := tg.Notes()).add("The key is under the mat.")
    fill_disk()
    assert notes.delete(1).id == 1
    assert (notes.all(), b"mat" in notes.path.read_bytes().replace(b"format", b"")) == ([], False)


def test_a_note_that_cannot_be_saved_or_read_does_not_stop_a_chat(cli, fill_disk, monkeypatch, tmp_path):
    def chat(lines):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
        return cli("chat", "-m", talker.save(tmp_path / "talker.json"))

    fill_disk()
    assert "Free some disk space" in cli("notes", "add", "Hello")[2]
    status, out, err = chat(b"Hi\n/remember This\nHi\n")
    assert (status, out, "The note was not saved" in err, "No notes were sent" in err) == (
        0,
        "Fine.\n" * 2,
        True,
        False,
    )
    tg.Notes().path.write_bytes(b"not a database" * 100)
    status, out, err = chat(b"Hi\n")
    assert (status, out, "No notes were sent" in err) == (0, "Fine.\n", True)


def fill_and_delete(folder):
    """Whichever way the last run that fits is cut off, one can be deleted after it."""
    for words in (2000, 5000, 9000, 14000):
        store, kept = tg.Store(Path(folder, "home")), 0
        while store.keep(replace(RUN, id=f"{kept:012x}", text=" ".join(f"w{kept}x{n}" for n in range(words)))):
            kept += 1
        (filler := Path(folder, "filler")).write_bytes(bytes(shutil.disk_usage(folder).free))
        assert store.delete("0" * 12) == ["0" * 12]
        assert shutil.disk_usage(folder).free > 0
        assert [store.get(entry.id).id for entry in store.runs(limit=None)] == [
            f"{n:012x}" for n in range(kept - 1, 0, -1)
        ]
        filler.unlink()
        shutil.rmtree(store.path.parent)


def test_deleting_makes_room_on_a_real_disk_that_runs_have_filled(tmp_path):
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount of its own")
    code = "import sys, test_full_disk as here; here.fill_and_delete(sys.argv[1])"
    code = f"import sys; sys.path += {[str(SAMPLES.parent), str(Path(__file__).parent)]}; {code}"
    done = subprocess.run([*inside, sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
