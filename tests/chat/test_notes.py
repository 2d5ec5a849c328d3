import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import tokenglass as tg
from tokenglass.chat.note_selection import choose_notes

SAMPLE = Path(__file__).parents[1] / "samples" / "notes-1.sqlite"


@pytest.fixture
def notes():
    return tg.Notes()


def test_reading_makes_no_file(notes):
    assert (notes.all(), notes.path.exists()) == ([], False)


def test_a_note_keeps_its_number_and_no_other_ever_gets_it(notes):
    notes.add("The limit is 600.")
    assert notes.correct(1, "The limit is 750.").texts == ("The limit is 750.", "The limit is 600.")
    assert tg.Notes().all() == [notes.delete(1)]
    assert notes.add("Another").name == "note 2"


def test_writers_at_once_lose_nothing(notes):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(notes.add, map(str, range(12))))
    assert sorted(int(note.text) for note in notes.all()) == list(range(12))


def test_expiry(notes):
    left = datetime.fromisoformat(notes.add("Boiler", expires="2W").expires) - datetime.now(UTC)
    assert timedelta(days=13.9) < left <= timedelta(days=14)
    assert [notes.expire(1, when).expired for when in ("now", "never", "2001-01-01", "2999-01-01")] == [1, 0, 1, 0]
    assert notes.expire(1, "2031-01-01T02:00+02:00").expires == "2031-01-01T00:00:00+00:00"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda notes: notes.add(" \n"), "empty"),
        (lambda notes: notes.add("x" * 10_001), "at most 10,000"),
        (lambda notes: notes.add("\ud800"), "not valid"),
        (lambda notes: notes.add("x", expires="01/02/2031"), "not a time"),
        (lambda notes: notes.add("x", expires=3), "not a time"),
        (lambda notes: notes.correct(7, "x"), "no note 7"),
        (lambda notes: notes.delete(10**30), "no note"),
    ],
)
def test_bad_input_changes_nothing(notes, call, cause):
    kept = notes.add("kept")
    with pytest.raises(tg.InputError, match=cause):
        call(notes)
    assert notes.all() == [kept]


def test_schema_1_opens_and_a_newer_one_is_refused(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "notes.sqlite")
    assert [(n.id, n.texts, n.always, n.expired) for n in tg.Notes(tmp_path).all()] == [
        (1, ("The limit is 750.", "The limit is 600."), False, False),
        (2, ("Je suis végétarien.",), True, True),
    ]
    with closing(sqlite3.connect(tmp_path / "notes.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(tg.TokenglassError, match="newer tokenglass"):
        tg.Notes(tmp_path).all()
    (tmp_path / "notes.sqlite").write_text("not a database" * 20)
    with pytest.raises(tg.TokenglassError, match=r"is damaged .* Move it aside"):
        tg.Notes(tmp_path).add("x")


def test_relevant_notes_are_sent_and_each_other_has_its_reason(notes):
    notes.add("My dog is called Biscuit.")
    notes.add("What I like is my tea.")
    notes.add("The dog is at the vet.", expires="2001-02-03T12:00")
    notes.add("I am vegetarian.", always=True)
    notes.add("Dogs need a long walk on each and every day of the week, whatever the weather.")
    notes.add("The dog bites.")
    chosen = choose_notes(notes.all(), "What is my dog called?", room=80, withheld=[6])
    assert chosen.sent == (
        tg.Document("note 1", "My dog is called Biscuit."),
        tg.Document("note 4", "I am vegetarian."),
    )
    assert {w.name: w.reason for w in chosen.left_out} == {
        "note 2": "it shares no word with the question",
        "note 3": "it expired on 2001-02-03",
        "note 5": "there was no room for it",
        "note 6": "it was withheld",
    }
