import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import talker

import tokenglass as tg
from tokenglass.runs.file import checksum_of

SAMPLES = Path(__file__).parents[1] / "samples"
SUMMARISED = [SAMPLES / "run-2-summarised.json", SAMPLES / "run-3.json"]  # one conversation, in both formats


@pytest.fixture
def model(tmp_path):
    return tg.load(talker.save(tmp_path / "talker.json"))


def rewritten(path, data):
    path.write_text(json.dumps(data | {"checksum": checksum_of(data)}))
    return path


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("run-[2-9]*.json")), ids=lambda path: path.stem)
def test_a_run_is_written_as_it_was_read_also_through_the_store(sample):
    run = tg.Store().import_file(sample)
    for again in (run, tg.Store().get(run.id)):
        assert json.loads(tg.to_json(again)) == json.loads(sample.read_text())


@pytest.mark.parametrize("sample", SUMMARISED, ids=lambda path: path.stem)
def test_turns_and_the_summary_are_fields_in_either_format(sample, model):
    run = tg.Store().get(tg.Store().import_file(sample))
    assert [(item.turn, item.kind) for item in run.request.left_out[:3]] == [(1, "user"), (1, "assistant"), (2, "user")]
    assert run.request.summaries == (1,)
    assert tg.replay(run, model)
    assert tg.why(run, model=model).left_out[0].name == "turn 1"


def test_why_follows_the_field_and_not_the_name(model):
    run = tg.open_run(SUMMARISED[1])
    renamed = tuple(replace(item, name=f"Runde {n}") for n, item in enumerate(run.request.left_out))
    found = tg.why(replace(run, request=replace(run.request, left_out=renamed)), model=model)
    assert found.verdict == tg.why(run, model=model).verdict
    assert "Turn 1 was left out" in found.verdict


def test_a_run_has_the_lowest_format_that_holds_it(model):
    plain = json.loads(tg.to_json(model.chat("Hi", left_out=[tg.Withheld("note", "n", "text", "why")])))
    assert plain["format"] == 2
    assert plain["request"].keys() == json.loads(SUMMARISED[0].read_text())["request"].keys()
    assert plain["request"]["left_out"] == [{"source": "note", "name": "n", "text": "text", "reason": "why"}]
    items = [tg.Withheld("note", "n", "text", "why"), tg.Withheld("history", "turn 2 (user)", "text", "why")]
    trimmed = json.loads(tg.to_json(model.chat("Hi", left_out=items)))
    assert (trimmed["format"], "summaries" in trimmed["request"]) == (3, False)
    assert [item.get("turn", "unset") for item in trimmed["request"]["left_out"]] == ["unset", 2]


def test_typing_the_request_for_a_summary_makes_no_summary(model):
    messages = [*tg.open_run(SUMMARISED[1]).request.messages[:2], {"role": "user", "content": "Cat?"}]
    tg.Store().keep(run := model.chat(messages))
    assert "summary" not in [part.name for part in run.prompt.parts]
    assert tg.open_run(run.id).request.summaries == ()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda data: data.update(trusted=True), "holds trusted, which this tokenglass does not know"),
        (lambda data: data.update(format=2), "holds keys of a later one"),
        (lambda data: data["request"].update(summaries=[99]), "request.summaries is out of range"),
        (lambda data: data["request"]["left_out"][0].update(turn=-1), r"left_out\[0\].turn is out of range"),
        (lambda data: data["request"]["left_out"][0].update(kind="x"), r"left_out\[0\].kind is out of range"),
    ],
)
def test_impossible_new_fields_are_refused(tmp_path, edit, cause):
    edit(data := json.loads(SUMMARISED[1].read_text()))
    with pytest.raises(tg.InputError, match=cause):
        tg.open_run(rewritten(tmp_path / "run.json", data))


def test_trust_travels_with_copies_of_a_run(model):
    for run, trusted in ((tg.open_run(SUMMARISED[1]), False), (model.chat("Hi"), True)):
        assert [copy.trusted for copy in (run, replace(run), pickle.loads(pickle.dumps(run)))] == [trusted] * 3


def test_a_stored_run_is_shown_as_it_was_when_made(model):
    tg.Store().keep(run := model.chat("Hi", seed=1, max_tokens=3))
    assert repr(tg.show(run.id)) == repr(tg.show(run))
