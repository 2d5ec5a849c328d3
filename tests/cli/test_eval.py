import csv
import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import endpoints
import pexpect
import pytest
import tiny

import tokenglass as tg

EXAMPLES = Path(__file__).parents[2] / "examples"
QUIZ = ("-m", EXAMPLES / "quiz.json")
GREEDY = ("eval", EXAMPLES / "capitals.csv", *QUIZ, "--temperature", 0)


def test_the_threshold_sets_the_exit_status(cli):
    status, out, err = cli(*GREEDY)
    assert (status, err) == (0, "") and "Pass rate 66.7% (95% interval 20.8% to 93.9%): 2 of 3 cases." in out
    assert '"Istanbul" lacks "Ankara"' in out
    assert [cli(*GREEDY, "--threshold", threshold)[0] for threshold in (0.66, 0.67, 90)] == [0, 1, 2]


@pytest.mark.skipif(os.name == "nt", reason="pexpect has no pseudo-terminal on Windows")
def test_what_a_check_prints_goes_above_the_progress_bar(tmp_path):
    (tmp_path / "loud.py").write_text("def check(run, case):\n    print('checked')\n    return True\n")
    arguments = ["-m", "tokenglass", *map(str, GREEDY), "--check", f"{tmp_path / 'loud.py'}:check"]
    with pexpect.spawn(sys.executable, arguments, env=os.environ | {"TERM": "xterm"}, timeout=120) as child:
        shown = child.read().decode()
    assert "Evaluating" in shown and shown.count("checked") == 3
    assert "Evaluatingchecked" not in shown


def test_json_is_a_baseline_and_its_runs_are_in_the_store(cli, tmp_path):
    (baseline := tmp_path / "before.json").write_text(cli(*GREEDY, "--json")[1], encoding="utf-16")
    for against in ("last", baseline):
        found = json.loads(cli(*GREEDY, "--system", "The largest", "--against", against, "--json")[1])
        (flip,) = found["against"]["flips"]
        assert flip["causes"][0]["name"] == "system" and flip["run_now"] == found["results"][1]["samples"][0]["run"]
    assert [tg.open_run(flip[side]).text for side in ("run_before", "run_now")] == ["Canberra", "Sydney"]


def test_saved_results_are_listed_shown_and_compared(cli):
    first, second = (json.loads(cli(*GREEDY, *more, "--json")[1]) for more in ((), ("--system", "The largest")))
    assert [result["id"] for result in json.loads(cli("eval", "--list", "--json")[1])] == [second["id"], first["id"]]
    assert second["id"] in cli("eval", "--list")[1]
    assert json.loads(cli("eval", "--result", first["id"][:6], "--json")[1]) == first
    status, out, _ = cli("eval", "--result", "last", "--against", first["id"], "--threshold", 0.5)
    assert status == 1 and "0 better, 1 worse" in out and "Sydney" in out


def test_no_record_keeps_nothing(cli, tmp_path):
    assert cli(*GREEDY, "--no-record")[0] == cli("sample", "France", *QUIZ, "--no-record")[0] == 0
    assert not (tmp_path / "home").exists()


def test_exports_keep_text_as_text(cli, tmp_path):
    said = '=1+1;@SUM(A1)\x1b[2J<b>]]>&"\uffff'
    model = tiny.table(tmp_path / "m.json", [{"after": '&"\uffff', "next": {"<end>": 1}}, {"next": {said: 1}}])
    rows = [{"id": "-1", "prompt": " =A1", "contains": "1"}, {"id": "+b", "prompt": "q", "equals": "x"}]
    cases = tiny.write_json(tmp_path / "cases.json", [*rows, {"prompt": "long" * 9, "equals": "x", "context": 4}])
    outputs = "--csv", tmp_path / "out.csv", "--junit", tmp_path / "out.xml"
    status, out, _ = cli("eval", cases, "-m", model, "--raw", "--threshold", 0.5, *outputs)
    assert status == 1 and "\x1b" not in out

    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second, third = csv.DictReader(file)
    assert (first["case"], first["prompt"], second["case"]) == ("'-1", "' =A1", "'+b")
    assert first["answer"].startswith("'=1+1;'@SUM") and tg.open_run(first["run"]).text == said
    assert [row["passed"] for row in (first, second, third)] == ["1", "0", "0"] and "context holds 4" in third["error"]

    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error", "failure"]
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["4", "2", "1"]
    assert '<b>]]>&"' in suite[1][0].text

    assert "--force" in cli(*GREEDY, *outputs)[2] and cli(*GREEDY, *outputs, "--force")[0] == 0


def test_a_check_named_on_the_command_line_runs(cli, tmp_path):
    (tmp_path / "c.py").write_text("def short(run, case):\n    print(run)\n    return len(run.text) < 6\n")
    _, out, err = cli(*GREEDY, "--check", f"{tmp_path / 'c.py'}:short", "--json")
    assert json.loads(out)["passed"] == 1 and "Istanbul" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("eval",), "nothing to evaluate"),
        (("eval", "--list", "--temperature", 0), "--temperature has no effect"),
        ((*GREEDY, "--result", "last"), "has no effect"),
        ((*GREEDY, "--workers", 2), "without --ray"),
        ((*GREEDY, "--ray", "--workers", 0), "workers or replicas cannot be 0"),
        (("eval", "--ray", *GREEDY[1:], "--workers", 0), "workers or replicas cannot be 0"),
        ((*GREEDY, "--ray=nowhere"), "A Ray address cannot be"),
        ((*GREEDY, "--ray", "--offline"), "--ray spreads a local model"),
        (("serve", "--ray", "auto"), "needs --replicas"),
        (("serve", "--replicas", 0, "--port", 0), "workers or replicas cannot be 0"),
        ((*GREEDY, "--against", "last"), "no result named"),
        ((*GREEDY, "--csv", GREEDY[1], "--force"), "a file each"),
        ((*GREEDY, "--check", "missing.py:f"), "Cannot read missing.py"),
        ((*GREEDY, "--logit-bias", "9999=1"), "out of range"),
        ((*GREEDY, "--system", "\udce9"), "Unicode"),
        ((*GREEDY, "-n", 0), "n cannot be 0"),
    ],
)
def test_bad_input(cli, words, message):
    status, out, err = cli(*words)
    assert (status, out) == (2, "") and message in err


def test_a_ray_address_with_no_cluster_is_refused_at_once(cli):
    with endpoints.closed_port() as url:
        status, _, err = cli(*GREEDY, "--ray", url.split("/")[2])
    assert status == 2 and "No Ray cluster answers at 127.0.0.1" in err


def test_sample(cli):
    status, out, _ = cli(
        "sample", "France", *QUIZ, "-n", 30, "--temperature", 1, "--temperature", 0, "--seed", 1, "--json"
    )
    warm, greedy = json.loads(out)["temperatures"]
    assert status == 0 and tg.Store().status().runs == 60 and greedy["repetition"]["repeats"]
    assert [(tg.open_run(a["run"]).text, round(a["probability"], 6)) for a in warm["answers"]] == [
        ("Paris", 0.9),
        ("Lyon", 0.1),
    ]


@pytest.mark.parametrize("flag", ["--csv", "--junit"])
def test_an_export_that_fails_halfway_leaves_the_old_file(cli, tmp_path, monkeypatch, flag):
    def full(*_):
        raise OSError(28, "No space left on device")

    (folder := tmp_path / "out").mkdir()
    (out := folder / "report").write_text("old")
    monkeypatch.setattr("tokenglass.evals.exports.harmless", full)
    status, _, err = cli(*GREEDY, flag, out, "--force")
    assert (status, "No space" in err, out.read_text(), list(folder.iterdir())) == (2, True, "old", [out])


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such links, modes or pipes")
def test_an_export_follows_a_link_keeps_its_mode_and_goes_into_a_pipe(cli, tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert cli(*GREEDY, "--csv", link, "--junit", pipe, "--force")[0] == 0
        assert b"</testsuites>" in reader.read()
    assert (b"Paris" in private.read_bytes(), private.stat().st_mode & 0o777) == (True, 0o600)
