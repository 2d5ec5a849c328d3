import json
import math

import pytest
from endpoints import entry, says, whole

import tokenglass as tg
from tokenglass.runs.file import checksum_of

RED, BLUE = (" red", {" red": -0.69, " blue": -0.7}), (" blue", {" blue": -0.68, " red": -0.71})


def changed(result):
    return [(change["location"], change["name"]) for change in result.to_data()["changed"] if change["reached_model"]]


def test_an_endpoint_that_does_not_repeat_itself(remote, mock):
    mock.replies = [says("It is", RED), says("It is", BLUE)]
    result = tg.why(remote.chat("Colour?", temperature=0), remote.chat("Colour?", temperature=0))
    assert "does not repeat itself" in result.verdict and "0.01 nats apart in one run, and 0.03" in result.verdict
    assert (result.parting.step, result.parting.gaps) == (1, pytest.approx((0.01, 0.03)))
    assert (result.changed, result.causes, result.runs) == ((), (), [])
    assert "50.2%  ← taken" in repr(result)


def test_what_changed_is_listed_and_no_cause_is_claimed(remote, mock, cli):
    mock.replies = [says(RED, system_fingerprint="a"), says(BLUE, system_fingerprint="b")]
    a = remote.chat("Colour?", documents=[tg.Document("paint.txt", "red")], top_logprobs=2)
    b = remote.chat("Colour?", documents=[tg.Document("paint.txt", "blue")], seed=1)
    result = tg.why(a, b)
    assert changed(result) == [("context", "paint.txt"), ("sampler", "seed"), ("numerics", "fingerprint")]
    data = json.loads(cli("why", a.id, b.id, "--json")[1])
    assert (data["causes"], "The cause cannot be shown" in data["verdict"], len(mock.heard)) == ([], True, 2)


def test_a_system_prompt_renames_no_other_message(remote):
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    result = tg.why(remote.chat(turns), remote.chat(turns, system="Be brief."))
    assert (changed(result), result.verdict.startswith("The answers are the same")) == ([("context", "system")], True)


def test_the_listing_marks_it_and_its_models_name_vouches_for_no_path(cli, mock, scripted, tmp_path):
    (path := tmp_path / "theirs.json").write_text(tg.to_json(theirs := scripted("a").complete(">")))
    tg.connect(mock.url, theirs.model.name, record=True).chat("Hi")
    assert "not opened unasked" in cli("replay", path)[2]
    tg.Store().keep(theirs)
    assert [line.endswith("observed") for line in cli("runs")[1].splitlines()[1:]] == [False, True]


def test_unset_temperature_and_no_logprobs_leave_less_to_say(remote, mock):
    mock.replies = [says("It is red", logprobs=False), says("It is blue", logprobs=False)]
    verdict = tg.why(remote.chat("Colour?"), remote.chat("Colour?")).verdict
    assert "by the draws, or by a change" in verdict and 'after 6 characters: "red" against "blue"' in verdict


def test_a_local_run_against_an_observed_one(remote, scripted):
    result = tg.why(*(model.complete(">", max_tokens=2, seed=1) for model in (scripted("a"), remote)))
    assert (changed(result), result.causes) == ([("parameters", "model"), ("parameters", "endpoint")], ())
    assert "exact" in repr(result)


def test_next_lists_what_the_endpoint_gives_and_plays_back(ask, mock):
    mock.replies = [whole({"choices": [{"message": {"content": " red"}, "logprobs": {"content": [entry(*RED)]}}]})]
    arguments = "next", "Colour?", "--top", 2, "--token", " blue", "--token", " green"
    data = json.loads(ask(*arguments, "--json")[1])
    assert [(row["token"], row["probability"]) for row in data["top"]] == [(t, math.exp(p)) for t, p in RED[1].items()]
    assert [row["rank"] for row in data["named"]] == [2, None]
    assert "·green is not among these 2. If it is one token, it has 49.7% at most." in ask(*arguments, "--offline")[1]
    assert (len(mock.heard), tg.Store().runs()) == (1, [])


def test_show_says_that_the_run_is_observed(remote, mock):
    mock.replies = [says("It is", RED, system_fingerprint="fp\x1b[2J")]
    shown = repr(tg.show(remote.chat("Colour?", top_p=0.5), steps=True))
    assert f"Observed at {mock.url}" in shown and "Sent: top_p 0.5, top_logprobs 5." in shown
    assert "fp\\x1b[2J" in shown and "Near ties\n" in shown and "temperature" not in shown and "draw" not in shown


def test_replay_plays_back_and_notices_an_edit(remote, cli, tmp_path):
    data = json.loads(tg.to_json(remote.chat("Hi")))
    status, out, _ = cli("replay", "last")
    assert (status, "cannot be verified" in " ".join(out.split()), out.endswith("\nHello\n")) == (0, True, True)
    data["text"] = "Goodbye"
    (path := tmp_path / "run.json").write_text(json.dumps(data | {"checksum": checksum_of(data)}))
    assert (cli("replay", path)[0], tg.replay(path).difference.field) == (1, "text")
