import csv
import json
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tokenglass as tg
from tokenglass.evals.results import list_results

CASES = [{"country": c, "contains": city} for c, city in (("France", "Paris"), ("Australia", "Canberra"))]


@pytest.fixture
def prompts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.json").write_text(json.dumps(CASES))
    (tmp_path / "capital.txt").write_text("The capital of {{ country }}?")
    (tmp_path / "largest.txt").write_text("The largest city of {{ country }}?")
    return ["capital.txt", "largest.txt"]


def digests(data):
    return data["pass_rate"], [[sample["digest"] for sample in case["samples"]] for case in data["results"]]


def test_a_matrix_gives_the_rates_and_digests_of_separate_evaluations(cli, quiz, llama, prompts):
    models = [quiz.identity.name, llama.identity.name]
    flags = "--prompt", prompts[0], "--prompt", prompts[1], "-m", models[0], "-m", models[1], "-n", 3, "--max-tokens", 4
    status, out, _ = cli("eval", "cases.json", *flags, "--json", "--csv", "o.csv", "--junit", "o.xml")
    variants = json.loads(out)["variants"]
    alone = [tg.evaluate(m, CASES, prompt=p, n=3, max_tokens=4).to_data() for m, p in product((quiz, llama), prompts)]
    assert (status, list(map(digests, variants))) == (0, list(map(digests, alone)))
    assert [one["against"] and one["against"]["pairs"] for one in variants] == [None, 2, 2, 2]
    labels = [one["label"] for one in variants]
    assert labels[:2] == ["quiz.json, capital.txt", "quiz.json, largest.txt"]
    with Path("o.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)] == [label for label in labels for _ in range(6)]
    assert len(ElementTree.parse("o.xml").findall("testsuite")) == 4


def test_the_table_and_the_list_show_what_differs(cli, quiz, capitals, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    given = "-m", quiz.identity.name, "--temperature", 0, "--system", "Be brief.", "--system", "The largest."
    status, out, _ = cli("eval", capitals, *given, "--why", 1)
    assert status == 0 and out.split("\n")[2].split()[:4] == ['"The', 'largest."', "33.3%", "-33.3"]
    assert "system prompt" in out and "Canberra" in out
    assert cli("eval", capitals, *given, "--against", list_results()[1].id, "--fail-on-regression")[0] == 1
    listing = cli("eval", "--list")[1]
    assert 'system "The largest."' in listing and "temperature" not in listing


def test_an_interrupted_matrix_resumes_and_a_finished_one_does_not(quiz, prompts):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tg.evaluate_matrix([quiz], CASES, prompts=prompts, record=True, progress=stop)
    begun = {result.id for result in list_results()}
    resumed = tg.evaluate_matrix([quiz], CASES, prompts=prompts, record=True)
    assert ({result.id for result in resumed}, tg.Store().status().runs, bool(resumed)) == (begun, 4, True)
    assert begun.isdisjoint(result.id for result in tg.evaluate_matrix([quiz], CASES, prompts=prompts, record=True))


def test_a_notice_about_the_cases_comes_once(quiz, prompts, caplog):
    tg.evaluate_matrix([quiz], [case | {"note": "x"} for case in CASES], prompts=prompts, systems=["a", "b"])
    assert caplog.text.count("not used: note") == 1


def test_a_bad_second_template_is_found_before_any_work(prompts, tmp_path):
    (tmp_path / "bad.txt").write_text("{{ city }}")
    with pytest.raises(tg.InputError, match="city is missing"):
        tg.evaluate_matrix([lambda: pytest.fail("loaded")], CASES, prompts=[prompts[0], "bad.txt"])
