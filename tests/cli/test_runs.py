import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tiny

import tokenglass as tg

SAMPLE = Path(__file__).parents[1] / "samples" / "run-1.json"
PAINT = Path(__file__).parents[2] / "examples" / "paint.json"


@pytest.fixture
def ask(cli, llama_folder):
    """Runs a prompt, and returns its run file's data."""
    return lambda *words: json.loads(cli("run", *words, "-m", llama_folder, "--max-tokens", 3, "--json")[1])


def listed(cli, *words):
    return [entry["id"] for entry in json.loads(cli("runs", *words, "--json")[1])]


def test_runs_are_recorded_unless_told_not_to(cli, ask):
    ask("secret", "--no-record")
    assert not tg.Store().path.exists()
    first, second = ask("a red fox"), ask("a fox, red")
    assert listed(cli) == listed(cli, "search", "red", "fox") == [second["id"], first["id"]]
    assert listed(cli, "search", "red fox") == [first["id"]]
    assert json.loads(cli("runs", "export", first["id"][:8])[1]) == first
    _, out, err = cli("runs", "-n", 1)
    assert (len(out.splitlines()), "a fox, red" in out, "the newest 1" in err) == (2, True, True)


def test_a_stepped_run_is_printed_and_recorded(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO('" blue"\ngo\n'))
    status, out, _ = cli("run", "Paint it", "--raw", "-m", PAINT, "--temperature", 0, "--step")
    assert (status, out, [step.forced for step in tg.open_run("last").steps]) == (0, " blue.\n", [True, False, False])
    assert cli("run", "-", "--step", "-m", PAINT)[0] == 2


def test_a_failed_run_is_recorded(cli, tmp_path):
    folder = tiny.llama(tmp_path, edit=lambda tensors: tensors["model.norm.weight"].fill(float("nan")))
    assert cli("run", "hi", "-m", folder)[0] == 1
    assert tg.open_run("last").stop_reason == "error"


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_cancelled_run_is_recorded(tmp_path):
    model = tiny.table(tmp_path / "m.json", [{"next": {"a": 1}}], context=10**6)
    process = subprocess.Popen([sys.executable, "-m", "tokenglass", "run", "a", "-m", model], stdout=-1, stderr=-1)
    first = process.stdout.raw.read(1)
    process.send_signal(2)
    shown = first + process.communicate(timeout=60)[0]
    assert (tg.open_run("last").stop_reason, tg.open_run("last").text) == ("cancelled", shown.decode().strip())


@pytest.mark.parametrize(("blocker", "cause"), [("home", "cannot be opened"), ("home/store.sqlite", "is damaged")])
def test_a_broken_store_never_loses_the_answer(cli, tmp_path, blocker, cause):
    (tmp_path / blocker).parent.mkdir(exist_ok=True)
    (tmp_path / blocker).write_text("not a database " * 99)
    model = tiny.scripted(tmp_path / "m.json", ["yes"])
    status, out, err = cli("run", ">", "--raw", "-m", model)
    assert (status, out, "was not recorded" in err, cause in err) == (0, "yes\n", True, True)
    assert json.loads(cli("run", ">", "--raw", "-m", model, "--json")[1])["text"] == "yes"


def test_export_and_import_move_runs_in_order(cli, ask, tmp_path, monkeypatch):
    runs = [ask(f"question {n}") for n in range(4)]
    assert cli("runs", "export", "--all", "--to", tmp_path / "backup")[0] == 0
    (tmp_path / "backup" / "0.json").write_text("{")
    monkeypatch.setenv("TOKENGLASS_HOME", str(tmp_path / "other"))
    for _ in range(2):
        status, out, err = cli("runs", "import", tmp_path / "backup")
        assert (status, out.startswith("Imported 4 runs"), "0.json is cut off" in err) == (2, True, True)
    assert [json.loads(cli("runs", "export", name)[1]) for name in listed(cli)] == runs[::-1]


def test_pinned_runs_survive_delete_all(cli, ask):
    kept, unpinned, last = (ask(word)["id"] for word in "abc")
    cli("runs", "pin", kept, unpinned)
    cli("runs", "unpin", unpinned)
    assert listed(cli, "--pinned") == [kept]
    assert cli("runs", "delete", "--all")[0] == 2
    assert json.loads(cli("runs", "delete", "--all", "--yes", "--json")[1]) == {"deleted": [last, unpinned]}
    assert listed(cli) == [kept]


def test_a_cap_that_would_delete_runs_needs_yes(cli):
    for n in range(3):
        tg.Store().keep(replace(tg.open_run(SAMPLE), id=f"{n:012x}", text=f"{n}" + "." * 600_000))
    assert "of a cap of 1.6 GB" in cli("runs", "cap", "1.5 GiB")[1]
    assert (cli("runs", "cap", "1MB")[0], len(listed(cli))) == (2, 3)
    status = json.loads(cli("runs", "cap", "1MB", "--yes", "--json")[1])
    assert (status["cap"], status["runs"]) == (10**6, 1)


def test_a_listing_shows_control_sequences_as_text(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    run = tg.open_run(SAMPLE)
    tg.Store().keep(replace(run, text="\x1b[2J[b]\n\u202e", model=replace(run.model, name="\x07"), trusted=True))
    row = cli("runs")[1].splitlines()[1]
    assert row.endswith("\\x1b[2J[b] \\u202e")
    assert row.isprintable()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["export", "last"], "no last run"),
        (["export", "a", "b"], "--to FOLDER"),
        (["export", "--all", "--to", "x.json"], "--to takes a folder"),
        (["delete"], "Name some runs"),
        (["delete", "run.json"], "does not name a stored run"),
        (["pin", "abc"], "No stored run"),
        (["cap", "500"], "such as 500MB"),
        (["search", " "], "1 to 32 words"),
        (["import", "nowhere.json"], "Cannot read"),
        (["--json", "cap"], "Options go after"),
        (["-n", "-1"], "--limit"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, words, cause):
    status, out, err = cli("runs", *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_listing_loads_no_kernel():
    tg.Store().import_file(SAMPLE)
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tokenglass", "runs"], capture_output=True, text=True
    )
    assert "a1a1a1a1a1a1" in done.stdout
    assert not [name for name in ("numpy", "llvmlite", "tokenizers") if name in done.stderr]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_documents_are_named_parts_and_are_not_altered(ask, tmp_path, encoding):
    files = [tmp_path / "a.txt", tmp_path / "v1" / "b.txt", tmp_path / "v2" / "b.txt"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(" é\r\n".encode(encoding))
    names = ["a.txt", files[1].as_posix(), files[2].as_posix()]
    run = ask("why?", *(word for file in files for word in ("--doc", file)))
    assert [part["name"] for part in run["prompt"]["parts"] if part["source"] == "document"] == names
    assert run["request"]["documents"][0] == {"name": "a.txt", "text": " é\r\n", "origin": str(files[0]), "lines": None}


@pytest.mark.parametrize(
    ("content", "times", "cause"),
    [(b"caf\xe9", 1, "not UTF-8"), (b"%PDF-1.7\n%\xe2\xe3", 1, "Of a PDF"), (b"a", 2, "given 2 times")],
)
def test_a_bad_document_is_refused_before_a_model_loads(cli, tmp_path, content, times, cause):
    (tmp_path / "d").write_bytes(content)
    status, _, err = cli("run", "hi", "-m", "./no/model", *["--doc", tmp_path / "d"] * times)
    assert (status, cause in err) == (2, True)
