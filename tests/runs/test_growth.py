"""What a long chat, a long document and erasing cost, in bytes and operations; and that sharing loses nothing."""

import cProfile
import hashlib
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import talker

import tokenglass as tg
from tokenglass.chat.saved import path_of
from tokenglass.runs.store import database, rows

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tg.load(talker.save(tmp_path_factory.mktemp("talker") / "talker.json"), record=True)


@pytest.fixture
def store(model):
    model.on_run = (store := tg.Store()).keep
    return store


def noise(seed, words):
    source = random.Random(seed)
    return " ".join(source.randbytes(4).hex() for _ in range(words))


def is_empty(store):
    with closing(sqlite3.connect(store.path)) as db:
        return not any(db.execute(f"SELECT 1 FROM {table}").fetchone() for table in ("contents", "links", "aliases"))


@pytest.mark.parametrize(("overflow", "context"), [("trim", 200), ("summarise", 300)])
def test_a_late_turn_costs_what_an_early_one_does(model, store, overflow, context):
    chat = tg.Conversation(model, name="long", overflow=overflow, context=context, temperature=0)

    def send(turns):
        for _ in range(turns):
            chat.send(noise(len(chat.saved.turns), 6))

    def cost():
        before = store.status().bytes, path_of("long").stat().st_size
        with cProfile.Profile() as profile:
            send(12)
        calls = sum(entry.callcount for entry in profile.getstats())
        return calls, store.status().bytes - before[0], path_of("long").stat().st_size - before[1]

    send(12)
    early = cost()
    send(36)
    assert [late < 1.3 * first for first, late in zip(early, cost(), strict=True)] == [True] * 3
    assert len(chat.runs[-1].request.left_out) > 120
    assert tg.to_json(tg.Store().get("last")) == tg.to_json(chat.runs[-1])


def test_a_turn_that_was_left_out_is_found_and_stays_until_the_last_run_that_holds_it_goes(model, store):
    chat = tg.Conversation(model, context=120, temperature=0)
    runs = [chat.send(f"Remark{n}x, of no weight.") for n in range(20)]
    later = [run.id for run in reversed(runs[3:])]
    assert [entry.id for entry in store.runs("remark3x")] == [h.id for h in tg.holders(store, "mark3x")] == later
    store.keep(replace(runs[-1], id="e" * 12), experiment=True)
    assert store.delete(*later[1:]) == later[1:]
    assert store.get("last") == runs[-1]
    assert store.delete("last") == [runs[-1].id, "e" * 12]
    assert b"emark3x" not in store.path.read_bytes()
    store.delete(*runs[:3])
    assert is_empty(store)


def test_a_document_is_kept_once_wherever_its_passages_are_cut(model, store):
    lines = [noise(n, 7) for n in range(1500)]
    documents, sizes, runs = [tg.Document("long", "\n".join(lines)), tg.Document("short", "Short.")], [], []
    for n in range(6):
        chat = tg.Conversation(model, documents=documents, context=1500, temperature=0)
        runs.append(chat.send(f"What of {lines[n * 200][:8]}{', then' * 4 * n}?"))
        sizes.append(store.status().bytes)
    passage = runs[-1].request.documents[0]
    for name, changed in (("a", ()), ("b", (replace(passage, text="Other words."),))):  # as `why` would
        runs.append(replace(runs[-1], id=name * 12, request=replace(runs[-1].request, documents=changed)))
        store.keep(runs[-1], experiment=True)
    assert store.status().bytes - sizes[0] < len(documents[0].text) / 2
    assert [tg.to_json(store.get(run)) for run in runs] == list(map(tg.to_json, runs))
    assert len(store.runs(lines[999])) == len(tg.holders(store, lines[999][3:20])) - 2 == 6
    assert len(store.delete(*runs[:6])) == 8
    assert is_empty(store)


def test_erasing_takes_no_more_steps_for_each_run_when_there_are_more(tmp_path, monkeypatch):
    run, steps, connect = tg.open_run(SAMPLES / "run-1.json"), [], database.connect

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(1), 10)
        db.set_trace_callback(lambda statement: segments.append(1) if "words_idx" in statement else None)
        return db

    def erase(count):
        store = tg.Store(tmp_path / str(count))
        with database.connected(store.path, create=True) as db, database.transaction(db, write=True):
            for n in range(count):
                rows.insert(db, replace(run, id=f"{n:012x}", text=f"secret {noise(n, 5)}"))
        steps.clear()
        segments.clear()
        assert len(store.delete(*(holder.id for holder in tg.holders(store, "secret")))) == count
        return len(steps) / count

    segments = []
    monkeypatch.setattr(database, "connect", counting)
    assert erase(30) * 1.1 > erase(300)
    assert len(segments) < 30  # the search index is not written, and merged, once for each text


@pytest.mark.parametrize(("name", "digest"), [("store-1_chat", "62bf1b902796a2a9"), ("store-2", "ad93f287392b7e13")])
def test_a_sample_with_trimmed_turns_and_passages_opens_whole(name, digest):
    (store := tg.Store()).path.parent.mkdir()
    shutil.copy(SAMPLES / f"{name}.sqlite", store.path)
    runs = [store.get(entry.id) for entry in store.runs()]
    assert hashlib.sha256("".join(map(tg.to_json, runs)).encode()).hexdigest()[:16] == digest  # as its writer read it
    assert len(store.runs('"remark 0"')) == len(tg.holders(store, "mark 0 on")) == 8
    store.keep(again := replace(runs[2], id="a" * 12))
    store.delete(*runs)
    assert tg.to_json(store.get("last")) == tg.to_json(again)
    store.delete("last")
    assert is_empty(store)
