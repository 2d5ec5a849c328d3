import io
import json
import os
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing, suppress
from dataclasses import replace

import pytest

import tokenglass as tg
from tokenglass.api.requests import build_request
from tokenglass.chat.note_selection import choose_notes


@pytest.fixture
def ask(llama):
    """Records a run as a chat would, with the notes of the moment."""

    def asked(question):
        chosen = choose_notes(tg.Notes().all(), question)
        request = replace(build_request(llama.language, question), notes=chosen.sent, left_out=chosen.left_out)
        run = llama.start(llama.prepare(request, {"max_tokens": 2})).run
        assert tg.Store().keep(run)
        return run.id

    return asked


def stored():
    return [entry.id for entry in tg.Store().runs(experiments=True)]


def everything_on_disk():
    """The bytes of every file, and whatever in them can be decompressed."""
    data = b"".join(file.read_bytes() for file in tg.Store().path.parent.rglob("*") if file.is_file())
    found = [data]
    for start in (n for n in range(len(data)) if data[n : n + 2] == b"\x78\x9c"):
        with suppress(zlib.error):
            found.append(zlib.decompressobj().decompress(data[start : start + 400]))
    return b"".join(found).lower()


def test_add_correct_expire_and_list(cli):
    assert "no note yet" in cli("notes")[2]
    assert cli("notes", "add", "Tea\x1b[2J\ntime")[1] == "  1  Tea\\x1b[2J time\n"
    cli("notes", "add", "Boiler", "--always", "--expires", "2999-01-02")
    cli("notes", "correct", 1, "Coffee")
    assert cli("notes")[1] == "  1  Coffee  [corrected]\n  2  Boiler  [always, expires 2999-01-02 00:00]\n"
    cli("notes", "expire", 2)
    assert [(n["text"], n["expired"]) for n in json.loads(cli("notes", "--json")[1])] == [("Coffee", 0), ("Boiler", 1)]


@pytest.mark.parametrize("words", [[1, 2], [1, "--yes", "--keep-runs"]])
def test_a_bad_delete_deletes_nothing(cli, words):
    tg.Notes().add("kept")
    assert (cli("notes", "delete", *words)[0], len(tg.Notes().all())) == (2, 1)


def test_erasing_leaves_no_byte_of_the_text_in_any_file(cli, ask):
    innocent = ask("before any note")
    cli("notes", "add", "The safe opens with qqzanzibarx.")
    with closing(sqlite3.connect(tg.Store().path)) as idle:  # while it is open, the write-ahead log stays
        idle.execute("SELECT count(*) FROM runs").fetchall()
        sent = ask("the safe?")
        cli("notes", "correct", 1, "The safe opens with wwtimbuktux.")
        left_out = ask("the weather?")
        cli("runs", "pin", sent)
        cli("notes", "add", "An innocent note.")
        assert tg.Store().path.with_name("store.sqlite-wal").stat().st_size
        assert all(word in everything_on_disk() for word in (b"zanzibar", b"timbuktu"))

        status, out, err = cli("notes", "delete", 1, "--yes", "--json")
        assert (status, json.loads(out)["erased"]) == (0, [left_out, sent])
        assert f"{left_out}  left out\n  {sent}  notes (pinned)" in err
        assert not [word for word in (b"zanzibar", b"timbuktu") if word in everything_on_disk()]
    assert (stored(), [note.text for note in tg.Notes().all()]) == ([innocent], ["An innocent note."])


@pytest.mark.parametrize(
    ("terminal", "typed", "flags", "erased"),
    [
        (True, "y\n", [], True),
        (True, "\n", [], False),
        (False, "y\n", [], False),
        (True, "y\n", ["--keep-runs"], False),
    ],
)
def test_runs_are_erased_only_with_consent(cli, ask, monkeypatch, terminal, typed, flags, erased):
    cli("notes", "add", "My dog is Biscuit.")
    run = ask("my dog?")
    monkeypatch.setattr(sys, "stdin", type("Input", (io.StringIO,), {"isatty": lambda _: terminal})(typed))
    _, out, err = cli("notes", "delete", 1, *flags)
    assert (out, run in err, stored()) == ("Deleted note 1.\n", True, [] if erased else [run])
    assert json.loads(cli("notes", "erase", "biscuit", "--yes", "--json")[1])["erased"] == ([] if erased else [run])


def test_a_conversation_that_holds_the_text_is_named_and_kept(cli, llama):
    for name, text in {"pets": "Note that my dog is Biscuit.", "other": "Hello."}.items():
        tg.Conversation(llama, name=name, max_tokens=1).send(text)
    cli("notes", "add", "My dog is Biscuit.")
    _, out, err = cli("notes", "delete", 1, "--yes", "--json")
    assert (json.loads(out)["conversations"], "chat --delete pets" in err) == (["pets"], True)
    assert len(tg.list_conversations()) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="TZ does not set the zone there")
def test_an_expiry_past_the_end_of_the_local_calendar_is_listed():
    tg.Notes().add("For ever", expires="9999-12-31T23:59:59Z")
    command, east = [sys.executable, "-m", "tokenglass", "notes"], os.environ | {"TZ": "JST-9"}
    listed = subprocess.run(command, env=east, capture_output=True, text=True)
    assert (listed.stderr, listed.stdout) == ("", "  1  For ever  [expires 9999-12-31T23:59:59+00:00]\n")


def test_an_evaluation_that_holds_the_text_is_named_and_kept(cli, llama):
    def evaluate(prompt, **options):
        return tg.evaluate(llama, [{"prompt": prompt, "contains": "x"}], max_tokens=1, record=True, **options)

    evaluate("Hello.")
    holding = [evaluate("My dog\nis BISCUIT."), evaluate("a " * 150 + "My dog is Biscuit.", context=8)]
    cli("notes", "add", "My dog is Biscuit.")
    _, out, err = cli("notes", "delete", 1, "--yes", "--json")
    assert sorted(json.loads(out)["evaluations"]) == sorted(result.id for result in holding)
    assert all(str(result.path) in err and result.path.exists() for result in holding)


def test_erasing_names_the_notes_and_conversations_that_hold_part_of_a_word(cli, llama):
    notes = tg.Notes()
    for text in ("Call +445551234567.", "Nothing.", "Fax 05551234567."):
        notes.add(text)
    notes.correct(3, "No fax.")
    tg.Conversation(llama, name="phone", max_tokens=1).send("Call +445551234567.")
    _, out, err = cli("notes", "erase", "5551234567", "--yes", "--json")
    assert (json.loads(out)["notes"], json.loads(out)["conversations"], len(notes.all())) == ([1, 3], ["phone"], 3)
    assert "Note 3 holds the text too. To delete it: tokenglass notes delete 3" in err
