"""What is kept beside the runs, when its file is damaged or the disk is full. runs/test_durability.py has the store."""

import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import talker

import tokenglass as tg

SAMPLES = Path(__file__).parent / "samples"


@contextmanager
def no_file_beyond(size):
    resource = pytest.importorskip("resource")
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # so that a write fails, and the process lives
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def spoil_schema(path):
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE T\xffBLE"))


@pytest.mark.parametrize(
    "change",
    [
        "earlier = '[\"x'",
        "earlier = '[1]'",
        "expires = '2031-13'",
        "expires = '2031-01-01'",
        "text = CAST(x'ff' AS TEXT)",
    ],
)
def test_a_damaged_note_is_named_and_deleting_it_spares_the_others(cli, change):
    notes = tg.Notes()
    sound, _ = notes.add("Sound."), notes.add("Spoilt.")
    with closing(sqlite3.connect(notes.path)) as db, db:
        db.execute(f"UPDATE notes SET {change} WHERE id = 2")
    status, _, err = cli("notes")
    assert (status, "Note 2 is damaged. Remove it with `tokenglass notes delete 2`" in err) == (2, True)
    assert cli("notes", "delete", 2, "--keep-runs")[0] == 0
    assert notes.all() == [sound]


@pytest.mark.parametrize("kind", ["notes", "runs"])
def test_a_schema_that_is_not_text_is_reported_as_damage(cli, kind):
    tg.Notes().add("Sound.")
    tg.Store().import_file(SAMPLES / "run-1.json")
    spoil_schema(tg.Notes().path if kind == "notes" else tg.Store().path)
    status, _, err = cli(kind)
    assert (status, "is damaged" in err, "Move it aside" in err) == (1, True, True)


def test_a_full_disk_loses_no_note():
    notes = tg.Notes()
    kept = notes.add("Sound.")
    with pytest.raises(tg.TokenglassError, match="Free some disk space"), no_file_beyond(notes.path.stat().st_size):
        notes.add("x" * 10_000)
    assert notes.all() == [kept]


def test_a_turn_that_could_not_be_saved_is_saved_with_the_next(tmp_path, caplog):
    chat = tg.Conversation(tg.load(talker.save(tmp_path / "talker.json")), name="c")
    chat.send("One.")
    with no_file_beyond(100):
        assert chat.send("Two.").text == "Fine."
    assert "was not saved" in caplog.text
    assert [len(saved.turns) for saved in tg.list_conversations()] == [1]
    chat.send("Three.")
    assert [len(saved.turns) for saved in tg.list_conversations()] == [3]


def test_a_full_disk_spares_the_count_model_that_was_to_be_replaced(tmp_path):
    folder = tmp_path / "counts"
    tg.train_ngram(SAMPLES / "text.txt", folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(OSError) as failure, no_file_beyond(100):
        tg.train_ngram(SAMPLES / "text.txt", folder, order=2, force=True)
    assert failure.value.filename == str(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_full_disk_spares_the_page_that_was_to_be_replaced(cli, tmp_path):
    (page := tmp_path / "page.html").write_text("The old page.")
    with no_file_beyond(100):
        status, _, err = cli("show", SAMPLES / "run-1.json", "--html", page, "--force")
    assert (status, "Check its space" in err, page.read_text()) == (2, True, "The old page.")


@pytest.fixture
def result(tmp_path):
    model = tg.load(talker.save(tmp_path / "talker.json"))
    return tg.evaluate(model, [{"prompt": "Hi", "contains": "Fine"}], record=True)


def test_a_result_can_be_read_on_a_full_disk(result):
    with no_file_beyond(100):
        (case,) = tg.open_result("last").results()
    assert case.samples[0].text == "Fine."


def test_a_result_whose_schema_is_not_text_is_named_and_passed_over(cli, result):
    spoil_schema(result.path)
    status, _, err = cli("eval", "--list")
    assert (status, f"{result.path} cannot be used" in err) == (0, True)


def test_a_table_that_could_not_be_written_can_be_asked_for_again(cli, result, tmp_path):
    with no_file_beyond(100):
        status, _, err = cli("eval", "--result", "last", "--csv", tmp_path / "out.csv")
    assert (status, "out.csv cannot be written" in err, f"--result {result.id} --force" in err) == (2, True, True)
    assert cli("eval", "--result", result.id, "--force", "--csv", tmp_path / "out.csv")[0] == 0


def test_a_page_is_written_through_a_link(cli, tmp_path):
    (link := tmp_path / "link.html").symlink_to(tmp_path / "page.html")
    assert cli("show", SAMPLES / "run-1.json", "--html", link, "--force")[0] == 0
    assert link.is_symlink() and "<html" in (tmp_path / "page.html").read_text(encoding="utf-8")
