import gc
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import tiny

import tokenglass as tg
from tokenglass.base.paths import data_folder
from tokenglass.evals.results import find_result, list_results, open_result
from tokenglass.runs.store import batch_writer

SAMPLES = Path(__file__).parents[1] / "samples"
LARGEST = "Name the largest city."


def numbered(count):
    return [{"prompt": f"Case {n}: " + "x" * (n % 7), "contains": "e", "max_tokens": 2 + n % 5} for n in range(count)]


def digests(result):
    return [[sample.digest for sample in case.samples] for case in result.results()]


def stop_at(count):
    def progress(done, total):
        if done == count:
            raise KeyboardInterrupt

    return progress


def test_the_rate_nears_the_models_own_probabilities(quiz, capitals):
    result = tg.evaluate(quiz, capitals, n=100)
    assert [case.score for case in result.results()] == pytest.approx([0.9, 0.6, 0.3], abs=0.12)
    assert result.interval[0] < 0.3 and result.interval[1] > 0.8  # three cases say little, however many samples


def test_each_sample_names_a_run_that_replays(quiz, capitals):
    result = tg.evaluate(quiz, capitals, n=2)
    for sample in (sample for case in result.results() for sample in case.samples):
        run = result.run(sample.run)
        assert (run.text, run.digest) == (sample.text, sample.digest) and tg.replay(run, quiz)


def test_the_library_leaves_nothing_behind_unless_asked(quiz, capitals):
    folder = tg.evaluate(quiz, capitals).home.folder
    gc.collect()
    assert not folder.exists() and not data_folder().exists()


def test_batching_shares_passes_and_changes_no_digest(llama, monkeypatch):
    passes, forward = [], llama.engine.network.forward
    monkeypatch.setattr(llama.engine.network, "forward", lambda feeds: passes.append(len(feeds)) or forward(feeds))
    alone = tg.evaluate(llama, numbered(20), n=2, batch=1)
    assert max(passes) == 1
    assert digests(tg.evaluate(llama, numbered(20), n=2)) == digests(alone)
    assert max(passes) > 16


def test_a_case_keeps_its_draws_when_others_come_and_shares_them_with_none(quiz):
    cases = [{"prompt": f"Australia {n}", "contains": "Canberra"} for n in range(20)]
    result = tg.evaluate(quiz, cases)
    assert 0 < result.pass_rate < 1
    assert digests(tg.evaluate(quiz, cases[:4:-1])) == digests(result)[:4:-1]
    assert digests(tg.evaluate(quiz, cases, seed=1)) != digests(result)


def test_cases_that_open_alike_are_computed_together(llama, llama_folder):
    model = tg.load(llama_folder, prefix_cache_bytes=7 * llama.engine.cache.shape.bytes)  # room for one opening
    cases = [{"system": "abcd"[n % 4] * 150, "prompt": str(n), "contains": "e"} for n in range(16)]
    result = tg.evaluate(model, cases, max_tokens=1, batch=1)
    assert sum(result.run(case.samples[0].run).usage.cached_tokens < 150 for case in result.results()) == 4


@pytest.mark.parametrize(("prompt", "raw"), [("Which?", False), ("Say ", True)])
def test_choices_are_scored_as_score_does(llama, prompt, raw):
    choices = ["the one", "a", "in"]
    cases = [{"prompt": prompt, "choices": choices, "answer": answer} for answer in choices]
    results = list(tg.evaluate(llama, cases, raw=raw, n=3, temperature=2).results())
    wanted = [text.logprob for text in tg.score(llama, choices, after=prompt, chat=not raw).texts]
    assert [case.choices[0].logprob for case in results] == wanted
    assert [case.score for case in results] == [logprob == max(wanted) for logprob in wanted]


def test_a_tie_or_an_impossible_choice_fails(table):
    model = table([{"after": "q", "next": {"a": 0.5, "b": 0.5}}], vocabulary=["<end>", "a", "b", "c", "d"])
    cases = [{"prompt": "q", "choices": list(pair), "answer": pair[0]} for pair in ("ab", "ac", "ca", "cd")]
    assert [case.score for case in tg.evaluate(model, cases, raw=True).results()] == [0, 1, 0, 0]


def test_a_schema_holds_the_model_just_when_the_case_says_so(llama):
    cases = [{"prompt": "q", "schema": {"enum": [1, "x"]}, "enforce_schema": enforce} for enforce in (True, False)]
    assert [case.score for case in tg.evaluate(llama, cases, max_tokens=12).results()] == [1, 0]


def test_a_tool_call_is_checked_end_to_end(table):
    call = '<tool_call>{"name": "tide", "arguments": {"port": "Oban"}}</tool_call>'
    model = table([{"after": "assistant\n", "next": {call: 1}}, {"next": {"<end>": 1}}], chat_template=tiny.CHATML)
    tools = [{"type": "function", "function": {"name": "tide", "strict": False}}]
    calls = [{"name": "tide", "arguments": {"port": port}} for port in ("Oban", "Hull")]
    result = tg.evaluate(model, [{"prompt": "q", "tools": tools, "tool_call": call} for call in calls])
    assert [case.score for case in result.results()] == [1, 0]


def test_interrupted_work_resumes_and_does_each_case_once(llama, caplog):
    with pytest.raises(KeyboardInterrupt):
        tg.evaluate(llama, numbered(20), record=True, batch=4, progress=stop_at(8))
    (unfinished,) = list_results()
    assert unfinished.totals.done == 8 and not unfinished and not llama.engine.tasks
    result = tg.evaluate(llama, numbered(20), record=True)
    assert result.id == unfinished.id and "with 8 of 20 cases done" in caplog.text
    assert tg.Store().status().runs == 20 and digests(result) == digests(tg.evaluate(llama, numbered(20)))


@pytest.mark.parametrize("change", [{"restart": True}, {"seed": 1}, {"system": "s"}, {"n": 2}, {"cases": numbered(4)}])
def test_other_work_is_not_taken_up(quiz, change):
    with pytest.raises(KeyboardInterrupt):
        tg.evaluate(quiz, numbered(3), record=True, progress=stop_at(1))
    tg.evaluate(quiz, **{"cases": numbered(3)} | change, record=True)
    assert [result.finished for result in list_results()] == [True, False]


def test_a_case_that_cannot_run_fails_by_line_and_the_rest_go_on(quiz, caplog):
    cases = [{"prompt": prompt, "contains": "Paris"} for prompt in ("France", "France" * 20)]
    result = tg.evaluate(quiz, cases, temperature=0, context=40)
    assert (result.pass_rate, result.totals.errors, bool(result)) == (0.5, 1, False)
    assert "line 2: The prompt has" in caplog.text


def test_a_bad_case_is_found_before_the_model_is_loaded():
    with pytest.raises(tg.InputError, match="line 3: The id 'a' is on line 1 too"):
        tg.evaluate(
            lambda: pytest.fail("loaded"), [{"id": n, "prompt": "q", "equals": "a"} for n in "aba"], record=True
        )
    assert not list((data_folder() / "evals").iterdir())


def test_python_checks(quiz):
    def short(run, case):
        assert len(run.text) <= case.extra["most"], "too long"
        return True

    cases = [{"prompt": "France", "most": most} for most in (5, 4)]
    good, bad = tg.evaluate(quiz, cases, checks=[short, partial(lambda ok, *_: ok, True)], temperature=0).results()
    assert good.score == 1 and bad.samples[0].failures[0].startswith("fails short: too long")
    for broken, message in (
        (lambda run, case: 1 / 0, "raised ZeroDivision"),
        (lambda run, case: "no", "returned 'no'"),
    ):
        with pytest.raises(tg.InputError, match=f"line 1: <lambda>.* {message}"):
            tg.evaluate(quiz, cases[:1], checks=[broken])


def test_a_case_files_code_runs_just_when_allowed(quiz, tmp_path):
    (tmp_path / "c.py").write_text("open(__file__ + '.ran', 'w').close()\ndef f(run, case): return run.text == 'Paris'")
    (cases := tmp_path / "cases.csv").write_text("prompt,python\nFrance,c.py:f\nTurkey,c.py:f\n")
    with pytest.raises(tg.InputError, match=r"line 2: .*--allow-python"):
        tg.evaluate(quiz, cases)
    assert not (tmp_path / "c.py.ran").exists()
    assert tg.evaluate(quiz, cases, allow_python=True, temperature=0).pass_rate == 0.5


def test_against_pairs_cases_and_says_why_one_flipped(quiz):
    cases = [{"prompt": p, "equals": a} for p, a in (("France", "Paris"), ("Australia", "Canberra"), ("?", "?"))]
    before = tg.evaluate(quiz, cases, temperature=0)
    moved = [{"prompt": "Turkey", "equals": "Ankara"}, cases[1], cases[0] | {"equals": "Lyon"}]
    paired = tg.evaluate(quiz, moved, temperature=0, system=LARGEST, against=before).against
    assert (paired.pairs, paired.only_before, paired.only_now, paired.worse, paired.difference) == (2, 1, 1, 2, -1)
    answer, check = paired.flips
    assert [cause.name for cause in answer.causes] == ["system"] and '"Canberra" into "Sydney"' in answer.verdict
    assert "the check must have changed" in check.verdict


def test_resumed_work_is_not_compared_with_itself(quiz, capitals):
    before = tg.evaluate(quiz, capitals, record=True)
    with pytest.raises(KeyboardInterrupt):
        tg.evaluate(quiz, capitals, system=LARGEST, against="last", record=True, progress=stop_at(1))
    assert tg.evaluate(quiz, capitals, system=LARGEST, against="last", record=True).against.id == before.id


def test_flips_among_samples_and_among_choices(quiz):
    cases = [{"prompt": "Australia", "equals": "Canberra"}]
    cases += [{"prompt": "Australia?", "choices": ["Sydney", "Canberra"], "answer": "B"}]
    result = tg.evaluate(quiz, cases, n=20, system=LARGEST, against=(before := tg.evaluate(quiz, cases, n=20)))
    chosen, sampled = result.against.flips
    assert "from 60.0% to 20.0%" in chosen.verdict and [cause.name for cause in chosen.causes] == ["system"]
    picked = before.run(chosen.run_before), result.run(chosen.run_now)
    assert [run.text for run in picked] == ["Canberra", "Sydney"]
    assert [cause.name for cause in tg.why(*picked, model=quiz).causes] == ["system"]
    a, b = before.run(sampled.run_before), result.run(sampled.run_now)
    assert (a.text, b.text, a.steps[0].draw) == ("Canberra", "Sydney", b.steps[0].draw)


def test_memory_does_not_grow_with_the_cases(quiz, monkeypatch):
    blocks = {}
    monkeypatch.setattr(batch_writer, "SECONDS", 1e9)  # so that as many results await writing at each count

    def progress(done, total):
        if done in (128, 640):
            gc.collect()
            blocks[done] = sys.getallocatedblocks()

    tg.evaluate(tg.load(quiz.identity.name, prefix_cache_bytes=0), numbered(680), batch=1, progress=progress)
    assert blocks[640] - blocks[128] < 512  # less than one small object for each case


def test_the_samples_of_format_1_open(quiz, capitals, tmp_path):
    (tmp_path / "evals").mkdir()
    shutil.copy(SAMPLES / "eval-1.sqlite", tmp_path / "evals" / "0.sqlite")
    saved, exported = find_result("0", tmp_path), open_result(SAMPLES / "eval-1.json")
    assert json.loads(json.dumps(saved.to_data())) == json.loads(json.dumps(exported.to_data()))
    assert saved.pass_rate == pytest.approx(1 / 3) and saved.against.flips[0].causes[0].name == "system"
    (flip,) = tg.evaluate(quiz, capitals, temperature=0, against=exported).against.flips
    assert (flip.name, flip.now) == ("australia", 1) and "not in the store" in flip.verdict


def test_a_newer_or_damaged_result_is_refused(quiz, capitals, tmp_path, caplog):
    result = tg.evaluate(quiz, capitals, record=True)
    data = result.to_data()
    for change, message in (({"format": 2}, "newer format 2"), ({"results": []}, "edited"), ({"id": 1}, "not a valid")):
        with pytest.raises(tg.InputError, match=message):
            open_result(tiny.write_json(tmp_path / "result.json", data | change))
    with closing(sqlite3.connect(result.path)) as db:
        db.execute("PRAGMA user_version = 2")
    result.path.with_stem("0").write_text("no database" * 100)
    assert (
        list_results() == []
        and "newer tokenglass (schema 2)" in caplog.text
        and "0.sqlite cannot be used" in caplog.text
    )
    with pytest.raises(tg.InputError, match="no result named"):
        find_result("../*")


def test_a_flip_is_explained_by_what_the_check_wanted(table):
    rules = [{"after": ">", "contains": "Be brief", "next": {"For": 0.99, "It is": 0.01}}]
    rules += [{"after": ">", "next": {"For": 0.01, "It is": 0.99}}]
    for after in ("For", "It is"):
        rules += [{"after": after, "contains": "new", "next": {" 750": 0.6, " 600": 0.4}}]
        rules += [{"after": after, "next": {" 750": 0.4, " 600": 0.6}}]
    model = table(
        [*rules, {"next": {"<end>": 1}}], chat_template="{% for m in messages %}{{ m.content }} {% endfor %}>"
    )
    for check in ({"contains": "600"}, {"regex": r"6\d+"}, {"close_to": 600}):
        before = tg.evaluate(model, [{"id": "a", "prompt": "old", **check}], temperature=0)
        now = tg.evaluate(
            model, [{"id": "a", "prompt": "new", **check}], temperature=0, system="Be brief", against=before
        )
        (flip,) = now.against.flips
        assert (flip.focus, [cause.name for cause in flip.causes]) == ("600", ["user"])


def test_only_a_case_that_passed_and_now_fails_is_a_regression(quiz, capitals):
    def gate(against, cases=capitals, **options):
        return tg.evaluate(quiz, cases, temperature=0, against=against, fail_on_regression=True, why=0, **options)

    good, bad = (tg.evaluate(quiz, capitals, temperature=0, system=system) for system in (None, LARGEST))
    assert [bool(result) for result in (gate(good), gate(bad), gate(good, system=LARGEST))] == [True, True, False]
    assert "cannot be ruled out" in repr(unpaired := gate(good, [{"prompt": "x", "contains": "?"}])) and not unpaired
    with pytest.raises(tg.InputError, match="needs an earlier result"):
        gate(None)


def test_an_evaluation_that_the_release_left_unfinished_resumes(quiz, caplog):
    (folder := data_folder() / "evals").mkdir(parents=True)
    shutil.copy(SAMPLES / "eval-1_unfinished.sqlite", folder / "0.sqlite")
    model, begun = copy(quiz), list_results()[0]
    model.identity = replace(quiz.identity, name="quiz.json")
    cases = [{"prompt": f"France {n}", "contains": "Paris", "topic": "1.10", "logit_bias": {1: 0.5}} for n in range(4)]
    assert begun.totals.done == 2
    result = tg.evaluate(model, cases, record=True, n=2)
    assert (result.id, result.finished, digests(result)) == (begun.id, True, digests(tg.evaluate(model, cases, n=2)))
