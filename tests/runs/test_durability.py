"""Real processes: writing at once, killed, and out of space."""

import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import tokenglass as tg

SAMPLE = Path(__file__).parents[1] / "samples" / "run-1.json"
RUN = tg.open_run(SAMPLE)
WRITER = """
import dataclasses, sys, tokenglass as tg
run, first, count, words = tg.open_run(sys.argv[1]), *map(int, sys.argv[2:5])
if sys.argv[5:]:
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[5]),) * 2)
print("ready", flush=True)
sys.stdin.readline()
for n in range(first, first + count):
    if tg.Store().keep(dataclasses.replace(run, id=f"{n:012x}", text=f"w{n} " * words)):
        print(n, flush=True)
"""


def writer(*arguments):
    command = [sys.executable, "-c", WRITER, SAMPLE, *map(str, arguments)]
    process = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True)
    assert process.stdout.readline() == "ready\n"
    return process


def start(process):
    print(file=process.stdin, flush=True)


def check(numbers, words):
    store = tg.Store()
    for n in numbers:
        assert store.get(f"{n:012x}") == replace(RUN, id=f"{n:012x}", text=f"w{n} " * words)
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        db.execute("INSERT INTO words (words) VALUES ('integrity-check')")


def test_processes_and_threads_make_and_write_one_store_at_once():
    writers = [writer(25 * n, 25, 10) for n in range(4)]
    for process in writers:
        start(process)
    runs = [replace(RUN, id=f"{n:012x}", text=f"w{n} " * 10) for n in range(100, 140)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(tg.Store().keep, runs))
    assert [process.communicate(timeout=120)[1] for process in writers] == [""] * 4
    check(range(140), 10)


def test_a_kill_loses_no_run_that_was_reported_kept():
    kept, moments = [], random.Random(0)
    for turn in range(12):
        start(process := writer(turn * 10**6, 10**6, 2000))
        if turn > 3:  # the earlier kills fall while the store is being made
            kept.append(int(process.stdout.readline()))
        time.sleep(moments.random() * (0.05 if turn > 3 else 0.01))
        process.kill()
        kept += map(int, process.stdout.read().split())
        assert process.communicate()[1] == ""
    check({*kept, *(int(entry.id, 16) for entry in tg.Store().runs(limit=None))}, 2000)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_loses_no_kept_run():
    out, err = writer(0, 40, 5000, 300_000).communicate("\n", timeout=120)
    kept = [int(line) for line in out.split()]
    assert 3 < len(kept) < 40
    assert err.count("The run was not recorded") == err.count("Free some disk space") == 40 - len(kept)
    check(kept, 5000)
    assert len(tg.Store().runs(limit=None)) == len(kept)
    assert tg.Store().keep(RUN)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_runs_can_be_read_with_no_space_at_all():
    tg.Store().keep(RUN)
    code = "import resource, tokenglass as tg; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    done = subprocess.run([sys.executable, "-c", code + "print(tg.open_run('last').id)"], capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (RUN.id.encode(), b"")
