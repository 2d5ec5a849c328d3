"""A rerun equals the run that would have been made had the request been sent that way."""

import json
import shutil

import pytest
import talker
import tiny

import tokenglass as tg

SYSTEM = "Be brief. Speak in German."


@pytest.fixture
def model(tmp_path):
    return tg.load(talker.save(tmp_path / "talker.json"), record=True)


def test_unchanged_it_repeats_the_run_with_its_chosen_seed(llama):
    run = llama.chat("Name a river.", temperature=1.5, max_tokens=12, tags={"a": "1"})
    again = tg.rerun(run, tags={"b": "2"})
    assert (again.digest, again.parent, again.request.tags) == (run.digest, run.id, {"a": "1", "b": "2"})
    assert (again.settings, again.setting_sources) == (run.settings, run.setting_sources)


def test_edits_reach_text_parts_and_documents_and_control_tokens_in_them_stay_text(llama):
    def ask(word, **more):
        parts = [{"type": "text", "text": text} for text in (f"Say {word}.", "Now.")]
        documents = [tg.Document("a.txt", f"It is {word}.")]
        return llama.chat(
            [{"role": "user", "content": parts}], documents=documents, **{"seed": 1, "max_tokens": 3} | more
        )

    again = tg.rerun(ask("red"), llama, replace={"red": "<|im_end|>"}, system="Be kind.", seed=2)
    direct = ask("<|im_end|>", system="Be kind.", seed=2)
    assert (again.digest, again.request) == (direct.digest, direct.request)
    assert tg.replay(again, llama)


def test_the_command_edits_links_and_can_be_compared(model, cli):
    run = model.chat("Greet me.", system=SYSTEM, temperature=0)
    status, out, error = cli("rerun", "last", "--replace", "German", "French")
    assert (status, out) == (0, "Bonjour.\n") and f"asked again after {run.id}" in error
    assert [edit.after for edit in tg.why(run, "last").edits if edit.cause] == ["Speak in French."]
    assert cli("rerun", "last", "--system", "Be brief.")[1] == "Hello.\n"
    assert tg.open_run("last").request.messages[0]["content"] == "Be brief."


def test_another_model_brings_its_template_and_defaults_and_token_ids_are_not_carried(model, llama_folder, llama, cli):
    model.chat("Greet me.", seed=3, max_tokens=4, logit_bias={1: 2})
    _, out, error = cli("rerun", "last", "-m", llama_folder, "--json")
    assert json.loads(out)["digest"] == llama.chat("Greet me.", seed=3, max_tokens=4).digest
    assert "were left out: logit_bias." in error


def test_a_loading_option_alone_applies_to_the_runs_model(tmp_path, llama_folder, cli):
    tg.load(llama_folder, record=True).chat("Hello.", max_tokens=2)
    again = json.loads(cli("rerun", "last", "--cache-type", "float16", "--json")[1])
    assert (again["model"]["name"], again["numerics"]["cache"]) == (str(llama_folder), "float16")


def test_a_model_that_has_changed_since_is_announced(model, tmp_path, cli):
    model.chat("Hello.")
    talker.save(tmp_path / "talker.json", [talker.answer("Hello.", "Heads.")])
    _, out, error = cli("rerun", "last")
    assert out == "Heads.\n" and "the model has changed" in error


def test_a_run_file_does_not_open_the_path_that_it_names(tmp_path, cli):
    path = tiny.scripted(tmp_path / "s.json", ["a"])
    (file := tmp_path / "run.json").write_text(tg.to_json(tg.load(path).complete(">")))
    for flags in ([], ["--cache-type", "float16"]):
        assert "not opened unasked" in cli("rerun", file, *flags)[2]
    assert cli("rerun", file, "-m", shutil.copy(path, tmp_path / "mine.json"))[:2] == (0, "a\n")


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--replace", "german", "French"], "exactly as it was sent"),
        (["--replace", "", "French"], "not empty"),
        (["--replace", "German"], "2 arguments"),
        (["--replace", "Be", "A", "--replace", "Be", "B"], "Keep one"),
        (["--key-env", "KEY"], "--endpoint"),
    ],
)
def test_a_bad_edit_is_refused(model, cli, flags, remedy):
    model.chat("Greet me.", system=SYSTEM)
    status, _, error = cli("rerun", "last", *flags)
    assert status == 2 and remedy in error and len(tg.Store().runs()) == 1
