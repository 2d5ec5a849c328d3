import json

import endpoints
import pytest
from endpoints import refuses, says

import tokenglass as tg

CASES = [{"id": n, "prompt": f"Question {n}", "contains": "Hello"} for n in range(8)]


@pytest.fixture
def mock():
    with endpoints.Mock() as server:
        yield server


@pytest.fixture
def remote(mock):
    return tg.connect(mock.url, "mock-1", retries=0)


def test_at_temperature_0_it_says_where_an_endpoint_parts_from_itself_and_how_near_the_tie_was(mock, cli):
    def reply(word, red, blue):
        return says("It", " is", (word, {" red": red, " blue": blue}))

    mock.replies = [reply(" red", -0.69, -0.72), reply(" blue", -0.71, -0.70), reply(" red", -0.65, -0.75)]
    words = "sample", "Colour?", "--endpoint", mock.url, "-m", "mock-1", "--temperature", 0, "-n", 5, "--batch", 1
    status, out, _ = cli(*words, "--json")
    (tally,) = json.loads(out)["temperatures"]
    assert [(a["text"], a["count"], a["probability"]) for a in tally["answers"]] == [
        ("It is red", 4, None),
        ("It is blue", 1, None),
    ]
    (fork,) = tally["repetition"]["forks"]
    assert (status, tally["repetition"]["repeats"], fork["step"], fork["character"]) == (0, False, 2, 6)
    assert [fork["gap"], tally["repetition"]["drift"]] == pytest.approx([0.01, 0.04])
    played_back = " ".join(cli(*words, "--offline")[1].split())
    assert "did not repeat itself" in played_back and "0.01 nats" in played_back and len(mock.heard) == 5


def test_without_logprobs_it_says_no_more_than_it_knows(mock, remote):
    assert "The endpoint repeated itself" in repr(tg.sample(remote, "Hi", 3, temperature=0))
    mock.replies = [says("Hello", logprobs=False), says("Help", logprobs=False)]
    (fork,) = tg.sample(remote, "Hi", 3, temperature=0).temperatures[0].repetition.forks
    assert (fork.step, fork.character, fork.gap) == (None, 3, None)


def test_a_failed_sample_is_counted_apart(mock, remote):
    mock.replies = [refuses(500, "Out of order"), says("Hello")]
    (tally,) = tg.sample(remote, "Hi", 4).temperatures
    assert (tally.samples, tally.failed, tally.answers[0].count) == (3, 1, 3)


def test_a_case_that_failed_at_the_endpoint_is_all_that_is_asked_again(mock, remote):
    mock.replies = [says("Hello"), refuses(429, "Slow down"), says("Hello")]
    first = tg.evaluate(remote, CASES, record=True)
    assert (first.totals.errors, first.pass_rate, bool(first)) == (1, 7 / 8, False)
    again = tg.evaluate(remote, CASES, record=True)
    assert (again.id, again.pass_rate, again.head.kind, len(mock.heard)) == (first.id, 1, "observed", 9)
    assert not any("seed" in heard.body for heard in mock.heard)


def test_an_endpoint_that_refuses_everything_is_not_asked_everything(mock, remote):
    mock.replies = [refuses(401, "No such key")]
    with pytest.raises(tg.TokenglassError, match="5 times in a row"):
        tg.evaluate(remote, [{"prompt": str(n), "contains": "x"} for n in range(100)])
    assert len(mock.heard) < 20


def test_a_flip_at_an_endpoint_is_given_no_cause(mock, remote):
    before = tg.evaluate(remote, CASES[:1])
    mock.replies = [says("Bye")]
    (flip,) = tg.evaluate(remote, CASES[:1], system="Leave.", against=before).against.flips
    assert flip.causes == () and "system" in flip.verdict


def test_choices_need_a_local_model(remote):
    with pytest.raises(tg.InputError, match="line 1: An endpoint cannot score choices"):
        tg.evaluate(remote, [{"prompt": "q", "choices": ["a", "b"], "answer": "a"}])
