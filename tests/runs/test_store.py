import os
import random
import shutil
import sqlite3
import stat
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.runs.store import database

SAMPLES = Path(__file__).parents[1] / "samples"
RUN = replace(tg.open_run(SAMPLES / "run-1.json"), trusted=True)  # as if it had been made here


@pytest.fixture
def store():
    return tg.Store()


def numbered(number, **changes):
    return replace(RUN, id=f"{number:012x}", **changes)


def noise(seed, words):
    source = random.Random(seed)
    return " ".join(source.randbytes(5).hex() for _ in range(words))


def on_disk(store):
    return b"".join(file.read_bytes() for file in store.path.parent.iterdir())


def ids(entries):
    return [int(entry.id, 16) for entry in entries]


def test_schema_1_opens_and_takes_new_runs(store):
    store.path.parent.mkdir()
    shutil.copyfile(SAMPLES / "store-1.sqlite", store.path)
    assert (store.get("a1"), store.get("last").prompt.ids, store.get("c3").prompt.text) == (RUN, (5, 6, 7), "the rain")
    flags = [(e.pinned, e.imported, e.experiment) for e in store.runs(experiments=True)]
    assert flags == [(False, False, True), (False, True, False), (True, False, False)]
    assert store.keep(numbered(1))
    assert ([entry.id for entry in store.runs("hotel")], store.status().cap) == (["000000000001", RUN.id], 5_000_000)
    assert store.delete("a1") == [RUN.id, "c3c3c3c3c3c3"]


TEXTS = st.text(max_size=20) | st.text("ab \n\0é", min_size=64, max_size=70)


@given(question=TEXTS, system=TEXTS, texts=st.lists(TEXTS, max_size=2), raw=st.booleans())
def test_a_run_comes_back_as_it_went_in(llama, tmp_path_factory, question, system, texts, raw):
    documents = [tg.Document(f"d{n}", text) for n, text in enumerate(texts)]
    options = {"documents": documents, "max_tokens": 2, "seed": 2**64 - 1, "context": 400}
    try:
        run = llama.complete(question, **options) if raw else llama.chat(question, system=system, **options)
    except tg.InputError:  # empty, or too long
        reject()
    store = tg.Store(tmp_path_factory.mktemp("store"))
    assert store.keep(run)
    assert store.get("last") == run
    assert tg.to_json(store.get(run.id)) == tg.to_json(run)


def test_naming(store, tmp_path, monkeypatch):
    for name in ("ab0000000001", "ab1000000002"):
        store.keep(replace(RUN, id=name))
    store.keep(replace(RUN, id="cd0000000003"), experiment=True)
    assert [tg.open_run(name).id[-1] for name in ("AB0", "last", "c")] == ["1", "2", "3"]
    for name, cause in [("ab", "Several runs"), ("ee", "No stored run"), ("x.json", "no run or file"), ("", "no run")]:
        with pytest.raises(tg.InputError, match=cause):
            tg.open_run(name)
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(SAMPLES / "run-1.json", "c")
    assert tg.open_run("c") == RUN


def test_imports_files_and_their_branches_are_not_own(store):
    store.import_file(SAMPLES / "run-1.json")
    for run in (numbered(1), numbered(2, parent=f"{1:012x}"), numbered(3, parent=RUN.id), RUN):
        store.keep(run)
    refs = [RUN, f"{1:012x}", f"{2:012x}", f"{3:012x}", RUN.id, SAMPLES / "run-1.json"]
    assert [tg.open_run(ref).trusted for ref in refs] == [True, True, True, False, False, False]
    store.delete(RUN.id)
    store.keep(tg.open_run(refs[-1]))
    assert not tg.open_run(RUN.id).trusted


def test_an_import_never_replaces_a_run(store):
    store.keep(replace(RUN, text="mine"))
    with pytest.raises(tg.InputError, match="a different run with the id"):
        store.import_file(SAMPLES / "run-1.json")
    assert store.get(RUN.id).text == "mine"


def test_reading_makes_no_store(store):
    assert (store.runs(), store.status().bytes) == ([], 0)
    assert not store.path.parent.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")
def test_the_store_is_private_and_in_wal_mode(store):
    before = os.umask(0)
    try:
        store.keep(RUN)
        with closing(sqlite3.connect(store.path)) as db:
            assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            files = [store.path.parent, *store.path.parent.iterdir()]
            assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o700, 0o600, 0o600, 0o600]
    finally:
        os.umask(before)


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("PARIS", [2, 1]),
        ("cafe par", [1]),
        ('"in paris"', [1]),
        ("paris breakfast", [2, 1]),
        ("北京", [3]),
        ("🙂", [3]),
        ("%", [2]),
        ('NOT OR* ("', []),
        ("im_start", []),
    ],
)
def test_search_reads_messages_documents_and_answers(store, search, found):
    for number, text in enumerate(["A café in Paris.", "Paris, in 90% of cases", "我住在北京市。ok🙂"], 1):
        store.keep(numbered(number, text=text))
    assert ids(store.runs(search)) == found


def test_a_text_is_kept_once(store, table):
    model = table([{"next": {"a": 1}}], vocabulary=["<end>", *"0123456789abcdef :\nDoumnt"], context=10**5)
    document = tg.Document("d", noise(0, 3000))
    store.keep(model.complete("a", documents=[document], max_tokens=1))
    first = store.status().bytes
    for number in range(10):
        store.keep(model.complete(str(number), documents=[document], max_tokens=1))
    assert store.status().bytes - first < len(document.text)
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("SELECT count(*) FROM contents WHERE instr(content, ?)", [document.text]).fetchone() == (1,)


def test_a_step_costs_under_300_bytes(store, llama):
    store.keep(RUN)
    before = store.path.stat().st_size
    for seed in range(10):
        store.keep(llama.chat(f"hi {seed}", seed=seed, temperature=0.8, top_p=0.9, max_tokens=40, ignore_eos=True))
    assert 50 < (store.path.stat().st_size - before) / 400 < 300


def test_deleting_erases_the_text_and_its_experiments(store):
    secret = replace(RUN.request, documents=(tg.Document("d", f"{noise(0, 2000)} zyxwvutsrq"),))
    for number in range(1, 30):
        store.keep(numbered(number, text=noise(number, 50), request=secret if number == 9 else RUN.request))
    store.keep(numbered(30, request=secret), experiment=True)
    store.keep(numbered(31, parent=f"{9:012x}"), experiment=True)
    store.keep(numbered(32, parent=f"{8:012x}"), experiment=True)
    with closing(sqlite3.connect(store.path)) as other:  # while a connection is open, the log outlives each call
        other.execute("SELECT count(*) FROM runs").fetchall()
        assert on_disk(store).count(b"zyxwvutsrq") == 2  # the text and the index
        assert [int(name, 16) for name in store.delete(f"{9:012x}")] == [9, 30, 31]
        left = on_disk(store)
    assert not [word for word in secret.documents[0].text.split() if word[2:].encode() in left]
    assert store.get(f"{8:012x}") == numbered(8, text=noise(8, 50))
    assert len(store.runs("hotel", limit=None, experiments=True)) == 29


def test_one_bad_name_deletes_nothing(store):
    store.keep(RUN)
    with pytest.raises(tg.InputError, match="No stored run"):
        store.delete("last", "ee")
    assert store.get("last") == RUN


def test_the_cap_takes_the_oldest_and_spares_the_pinned(store, caplog):
    store.set_cap("3MB")
    for number in range(60):
        store.keep(numbered(number, text=noise(number, 3000)))
        if number == 1:
            store.pin("last")
        assert store.path.stat().st_size <= 3_000_000
    assert "passed its cap of 3 MB" in caplog.text
    for cap in (3_000_000, 1_000_000):
        store.set_cap(cap)
        *newest, pinned = ids(store.runs(limit=None))
        assert (newest, pinned) == (list(range(59, 59 - len(newest), -1)), 1)
        assert 0.7 * cap < store.path.stat().st_size <= cap
    assert store.get(f"{1:012x}").text == noise(1, 3000)


def test_a_run_larger_than_the_cap_is_still_kept(store, caplog):
    store.set_cap("1MB")
    assert store.keep(numbered(1, text=noise(1, 70_000)))
    assert ids(store.runs()) == [1]
    assert "exceed the store's cap" in caplog.text


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("PRAGMA user_version = 99", "newer tokenglass"), ("PRAGMA application_id = 5", "another program's database")],
)
def test_a_database_that_is_not_understood_is_left_alone(store, caplog, statement, cause):
    store.keep(RUN)
    with closing(sqlite3.connect(store.path)) as db:
        db.execute(statement)
    before = on_disk(store)
    assert not store.keep(numbered(1))
    assert cause in caplog.text
    assert on_disk(store) == before


def test_a_damaged_run_is_named_and_can_be_deleted(store):
    store.keep(RUN)
    store.path.write_bytes(store.path.read_bytes().replace(b"is 600", b"is 750"))
    with pytest.raises(tg.TokenglassError, match="is damaged"):
        store.get("last")
    assert store.delete("last") == [RUN.id]


def test_a_stuck_writer_blocks_no_reader_and_is_waited_for_only_so_long(store, caplog, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0.2)
    store.keep(RUN)
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert store.get("last") == RUN
        assert not store.keep(numbered(1))
    assert "locked by another program" in caplog.text


def test_the_library_records_when_asked(llama_folder):
    tg.load(llama_folder).complete("a", max_tokens=1)
    run = tg.load(llama_folder, record=True).complete("b", max_tokens=1)
    assert [entry.id for entry in tg.Store().runs()] == [run.id]


def test_search_finds_ids_the_names_of_documents_and_tools(llama):
    tool = {"type": "function", "function": {"name": "tide_table", "description": "Gives the ebb."}}
    call = {"id": "c1", "type": "function", "function": {"name": "moon", "arguments": '{"phase": "gibbous"}'}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
    messages += [{"role": "tool", "tool_call_id": "c1", "content": "Up"}, {"role": "user", "content": "So?"}]
    store, made = tg.Store(), llama.chat("Hi", max_tokens=1)
    request = replace(
        made.request, messages=tuple(messages), tools=(tool,), documents=(tg.Document("almanac.md", "x"),)
    )
    store.keep(run := replace(made, request=request))
    store.keep(llama.chat("Hi", max_tokens=1))
    for words in (run.id, run.id[:6].upper(), "almanac.md", "tide_table", "ebb", "moon gibbous"):
        assert [entry.id for entry in store.runs(words)] == [run.id]
    store.delete(run)
    assert b"almanac" not in store.path.read_bytes()


@pytest.mark.parametrize("sample", ["store-1_chat", "store-4"])
def test_the_names_in_an_older_store_are_found_too(tmp_path, sample):
    shutil.copyfile(SAMPLES / f"{sample}.sqlite", (store := tg.Store(tmp_path)).path)
    runs = [store.get(entry.id) for entry in store.runs(limit=None)]
    names = [(run.id, document.name) for run in runs for document in run.request.documents]
    assert names
    assert all(name in [entry.id for entry in store.runs(f'"{document}"', limit=None)] for name, document in names)
