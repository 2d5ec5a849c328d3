"""Scores, numbers, similarity and rubrics."""

import json

import embedders
import numpy as np
import pytest

import tokenglass as tg


@pytest.fixture
def saying(table):
    return lambda text: table([{"after": "q", "next": {text: 1}}, {"next": {"<end>": 1}}])


def test_a_score_passes_from_the_least_that_is_asked_and_has_a_mean(quiz, capitals):
    def brevity(run, case):
        return np.float32(4) / len(run.text)  # Paris, Canberra, Istanbul

    usual, strict = (
        tg.evaluate(quiz, capitals, temperature=0, checks=[brevity], **o) for o in ({}, {"min_score": 0.6})
    )
    assert [[case.score for case in result.results()] for result in (usual, strict)] == [[1, 1, 0], [1, 0, 0]]
    assert usual.head.scores == {"brevity": pytest.approx(0.6)} and "Mean score on brevity: 0.600" in repr(usual)
    for wrong in (1.5, -0.1, float("nan"), 2):
        with pytest.raises(tg.InputError, match="a score from 0 to 1"):
            tg.evaluate(quiz, capitals, checks=[lambda run, case, wrong=wrong: wrong])


@pytest.mark.parametrize(
    ("text", "wanted", "tolerance", "passes"),
    [
        ("6 times 7 is 42.", 42, None, True),
        ("42 is not it, 43 is", 42, None, False),
        ("About $1,250.50", "1250.5", None, True),
        ("It is 0.3", 0.1, 0.2, True),  # in floats, 0.3 - 0.1 is not 0.2
        ("It is \u22123", -3, None, True),
        ("In 2020-21", 21, None, True),
        ("3e8 m/s", "299792458", "0.1%", True),
        ("103", 100, "2%", False),
        ("none", 0, 5, False),
    ],
)
def test_the_last_number_must_be_within_the_tolerance(saying, text, wanted, tolerance, passes, caplog):
    result = tg.evaluate(saying(text), [{"prompt": "q", "close_to": wanted, "tolerance": tolerance}], raw=True)
    assert (result.pass_rate, caplog.text) == (passes, "")


@pytest.mark.parametrize("fields", [{"close_to": "3,14"}, {"close_to": "1,250"}, {"close_to": 1, "tolerance": "-1"}])
def test_a_doubtful_number_is_refused(quiz, fields):
    with pytest.raises(tg.InputError, match=r"line 1.*cannot be"):
        tg.evaluate(quiz, [{"prompt": "q", **fields}])


def test_similarity_is_the_embedders_cosine(saying, tmp_path):
    embedder = tg.load_embedder(embedders.encoder(tmp_path / "e"))
    a, b = embedder.embed(["the tide is out", "a quick fox"]).vectors.astype(float)
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    cases = [{"prompt": "q", "similar_to": "a quick fox", "min_similarity": cosine + gap} for gap in (-1e-4, 1e-4)]
    results = list(tg.evaluate(saying("the tide is out"), cases, raw=True, embedder=embedder).results())
    assert [case.score for case in results] == [1, 0]
    assert results[0].samples[0].scores == {"similar_to": pytest.approx(cosine)}


def test_a_rubric_is_graded_by_a_run_that_opens_and_replays(quiz, table):
    yes, no = (json.dumps({"reason": reason, "pass": reason == "Right."}) for reason in ("Right.", "Not the capital."))
    rules = [{"after": "Grade:", "contains": "Paris", "next": {yes: 1}}, {"after": "Grade:", "next": {no: 1}}]
    grader = table([*rules, {"next": {"<end>": 1}}], chat_template="{{ messages[0].content }}Grade:")
    cases = [{"prompt": country, "rubric": "Names the capital"} for country in ("France", "Turkey")]
    result = tg.evaluate(quiz, cases, temperature=0, grader=grader, record=True)
    (good,), (bad,) = (case.samples for case in result.results())
    assert (good.passed, bad.failures) == (True, (f"fails the rubric in run {bad.grading}: Not the capital.",))
    grading = tg.open_run(bad.grading)
    assert "Istanbul" in grading.prompt.text and "Names the capital" in grading.prompt.text and tg.replay(grading)
    with pytest.raises(tg.InputError, match="needs a model to grade"):
        tg.evaluate(quiz, cases)


def test_a_column_named_rubric_still_goes_to_a_python_check(quiz):
    cases = [{"prompt": "France", "rubric": "Paris", "tolerance": "high"}]
    assert tg.evaluate(
        quiz, cases, temperature=0, checks=[lambda run, case: run.text == case.extra["rubric"]]
    ).pass_rate
