import json
from dataclasses import fields, replace

import pytest
import tiny

import tokenglass as tg
from tokenglass.runs.record import Numerics

WARM = {"temperature": 0.9, "top_p": 0.95, "repetition_penalty": 1.1, "seed": 3, "max_tokens": 12}
COLOURS = [
    {"after": "it", "next": {" red": 0.6, " blue": 0.4}},
    {"after": " red", "next": {" now": 1}},
    {"after": " blue", "next": {" later": 0.5, " again": 0.5}},
    {"next": {"<end>": 1}},
]


def saved(run, path):
    path.write_text(tg.to_json(run))
    return path


@pytest.fixture(scope="module")
def run(llama):
    return llama.chat("hi", system="Be brief.", documents=[tg.Document("a.txt", "one")], **WARM)


def test_a_run_replays_from_its_record_alone(run):
    result = tg.replay(run, threads=1)
    assert result
    assert (result.steps_verified, result.difference) == (12, None)
    assert repr(result) == f"Run {run.id} replays exactly: the prompt and 12 steps match."


@pytest.mark.parametrize("name", [field.name for field in fields(tg.Step) if field.name != "forced"])
def test_every_field_of_a_step_is_verified(llama, run, name):
    step = run.steps[5]
    wrong = {
        "id": step.id + 1,
        "token": "zz",
        "top": (*step.top[:-1], replace(step.top[-1], logprob=-99.0)),
        "kept": step.kept | {"top_p": 0},
        "interval": (0.0, step.interval[1] / 2),
        "logits_hash": "0" * 16,
    }.get(name, 0.123)
    result = tg.replay(replace(run, steps=(*run.steps[:5], replace(step, **{name: wrong}), *run.steps[6:])), llama)
    assert not result
    assert (result.steps_verified, result.difference.step) == (5, 5)
    assert result.difference.field.startswith(f"steps[5].{name}")
    assert "first difference is at step 5" in result.verdict


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        (lambda run: {"text": run.text + "!"}, "text"),
        (lambda run: {"text": "!" + run.text}, "text"),
        (lambda run: {"digest": "0" * 64}, "digest"),
        (lambda run: {"stop_reason": "end_token"}, "stop_reason"),
        (lambda run: {"steps": run.steps[:-1]}, "the length of steps"),
        (lambda run: {"usage": replace(run.usage, prompt_tokens=1)}, "usage.prompt_tokens"),
        (lambda run: {"settings": replace(run.settings, seed=4)}, "steps[0].draw"),
        (lambda run: {"request": replace(run.request, documents=())}, "prompt.text"),
    ],
)
def test_the_rest_of_the_record_is_verified(llama, run, edit, field):
    result = tg.replay(replace(run, **edit(run)), llama)
    assert (result.ok, result.difference.field) == (False, field)


def test_a_long_replay_gives_up_soon_after_a_difference(llama):
    long = llama.chat("hi", seed=1, max_tokens=200, ignore_eos=True)
    result = tg.replay(replace(long, text="!" + long.text), llama)
    assert (result.difference.field, result.steps_verified < 100) == ("text", True)


def test_a_cancelled_run_replays_as_far_as_it_went(llama):
    stream = llama.chat("hi", stream=True, seed=1, ignore_eos=True)
    assert tg.replay(llama.chat("hi", stream=True).cancel(), llama)
    next(stream), next(stream)
    result = tg.replay(cancelled := stream.cancel(), llama)
    assert (result.ok, result.steps_verified) == (True, len(cancelled.steps))
    assert "ended as cancelled" in result.verdict


def test_a_failed_run_replays_as_far_as_it_went(tmp_path):
    def spoil(tensors):
        tensors["wpe.weight"][4] = float("nan")

    model = tg.load(tiny.gpt2(tmp_path, edit=spoil))
    with pytest.raises(tg.RunFailed) as failure:
        model.complete("ab", seed=1, ignore_eos=True)
    result = tg.replay(failure.value.run, model)
    assert (result.ok, result.steps_verified) == (True, 3)


@pytest.mark.parametrize("settings", [{"stop": "b"}, {"max_tokens": 0}, {"context": 2}, {}])
def test_every_way_to_stop_replays(table, settings):
    model = table([{"after": ">", "next": {"a": 1}}, {"after": "a", "next": {"b": 1}}])
    assert tg.replay(model.complete(">", **settings))


def test_a_dated_template_is_told_the_recorded_date(table):
    model = table([{"next": {"<end>": 1}}], chat_template="{{ strftime_now('%Y') }}{{ messages[0].content }}")
    request = replace(model.chat("hi").request, date="1999-01-01T00:00:00")
    old = model.start(model.prepare(request, {})).run
    assert old.prompt.text == "1999hi"
    assert tg.replay(old)


def test_other_weights_and_numerics_are_named_as_such(tmp_path, llama, run):
    other = tiny.llama(tmp_path, edit=lambda tensors: tensors["model.norm.weight"].__imul__(1.5))
    result = tg.replay(run, other)
    assert [(m.location, m.name) for m in result.mismatches] == [("parameters", "weights")]
    assert (result.ok, result.difference.field) == (False, "steps[0].logits_hash")
    result = tg.replay(replace(run, numerics=Numerics(version=0)), llama)
    assert not result
    assert "numerics version (0 in the run, 1 here)" in result.verdict


def test_an_edited_file_never_passes(cli, tmp_path, llama_folder, run):
    path = saved(run, tmp_path / "run.json")
    assert cli("replay", path, "-m", llama_folder)[0] == 0
    data = json.loads(path.read_text())
    tiny.edit_json(path, notices=["harmless"])
    status, out, _ = cli("replay", path, "-m", llama_folder, "--json")
    assert (status, json.loads(out)["ok"], json.loads(out)["edited"]) == (1, False, True)
    data["steps"][2]["logprob"] = -0.5
    status, out, _ = cli("replay", tiny.write_json(path, data), "-m", llama_folder)
    assert status == 1
    assert "was edited" in out
    assert "steps[2].logprob" in out


def test_a_strangers_model_path_is_not_opened_unasked(cli, tmp_path, llama_folder, run):
    path = saved(run, tmp_path / "run.json")
    tg.Store().import_file(path)
    for command in (["replay", path], ["replay", run.id], ["branch", path, 0, "a"], ["why", path]):
        status, out, err = cli(*command)
        assert (status, out) == (2, "")
        assert "not opened unasked" in err
    cli("run", "hello", "-m", llama_folder, "--max-tokens", 1)
    assert cli("replay", path)[0] == 0


def test_nor_is_a_strangers_adapter(cli, tmp_path, llama_folder):
    theirs = tg.load(llama_folder, adapter=tiny.with_adapter(tmp_path / "theirs")).chat("hi", max_tokens=3)
    status, _, err = cli("replay", path := saved(theirs, tmp_path / "run.json"), "-m", llama_folder)
    assert (status, "names the adapter at" in err) == (2, True)
    (tmp_path / "theirs").rename(tmp_path / "mine")
    cli("run", "hello", "-m", llama_folder, "--adapter", tmp_path / "mine", "--max-tokens", 1)
    assert cli("replay", path)[0] == 0


@pytest.mark.real
def test_a_run_file_names_its_hub_model_by_revision(cli, tmp_path):
    made = tg.load(tiny.SMOL, threads=1).chat("Name a river.", max_tokens=4)
    assert cli("replay", saved(made, tmp_path / "run.json"), "--threads", 1)[0] == 0


def test_a_branch_takes_the_token_and_knows_its_parent(table):
    parent = table(COLOURS).complete("Paint it", temperature=0)
    child = tg.branch(parent, 0, " blue")
    assert (parent.text, child.text, child.parent) == (" red now", " blue later", parent.id)
    assert [step.forced for step in child.steps] == [True, False, False]
    grandchild = tg.branch(child, 1, " now")  # the model rules it out here
    assert (grandchild.text, grandchild.steps[1].logprob) == (" blue now", None)
    assert tg.branch(grandchild, 0, " red").text == " red now"
    assert all(tg.replay(made) for made in (child, grandchild))


def test_a_branch_keeps_the_steps_before_it_and_the_draws_after(llama, run):
    child = tg.branch(run, 4, run.steps[4].id + 1, llama, max_tokens=8)
    assert child.steps[:4] == run.steps[:4]
    assert [step.draw for step in child.steps] == [step.draw for step in run.steps[:8]]
    assert tg.branch(run, 4, run.steps[4].id, llama).digest == run.digest


def test_branch_on_the_command_line_is_recorded(cli, tmp_path):
    cli("run", "Paint it", "--raw", "--temperature", 0, "-m", tiny.table(tmp_path / "m.json", COLOURS))
    parent = tg.open_run("last")
    assert cli("branch", "last", 0, " blue")[:2] == (0, " blue later\n")
    assert tg.open_run("last").parent == parent.id
    assert cli("replay", "last")[0] == 0
    for arguments, cause in (([3, " red"], "from 0 to 2"), ([0, "green"], "not one token")):
        status, _, err = cli("branch", "last", *arguments)
        assert (status, cause in err) == (2, True)
    tiny.table(tmp_path / "m.json", [{"after": "it", "next": {" red": 0.5, " blue": 0.5}}, *COLOURS[1:]])
    status, _, err = cli("branch", "last", 0, " red")
    assert (status, "other weights" in err) == (2, True)
