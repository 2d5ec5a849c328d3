import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

import tokenglass as tg
from tokenglass.checkpoints.safetensors import read_tensors
from tokenglass.train.curve import known_trainings, read_curve
from tokenglass.train.transformer.trainer import Trainer

SAMPLES = Path(__file__).parents[1] / "samples"
CATS = "The cat sees the dog.\nThe dog sees the cat.\n"
FLAGS = ["--layers", 1, "--width", 16, "--heads", 2, "--context", 24, "--vocab-size", 280, "--threads", 1]
KEPT = ("model.safetensors", "config.json", "tokenizer.json", "training/held-out.txt")


def stop_at(step):
    def progress(point, *_):
        if point.step == step:
            raise KeyboardInterrupt

    return progress


def assert_same(one, other):
    for name in KEPT:
        assert (one / name).read_bytes() == (other / name).read_bytes()
    curves = read_curve(one), read_curve(other)
    assert (curves[0].points, curves[0].checks) == (curves[1].points, curves[1].checks)


def test_killed_and_resumed_it_ends_with_the_weights_of_an_unbroken_training(cli, prose, tmp_path):
    command = ["train", "transformer", prose, *FLAGS, "--steps", 60, "--out"]
    arguments = [sys.executable, "-m", "tokenglass", *map(str, command), tmp_path / "killed", "--save-every", "1"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, encoding="utf-8") as process:
        assert any(line.startswith("step 12/60") for line in process.stderr)
        process.kill()
    assert 12 <= len(read_curve(tmp_path / "killed").points) < 60
    assert tg.load(tmp_path / "killed").complete("a", max_tokens=1).steps
    status, _, err = cli(*command, tmp_path / "killed")
    assert (status, "--resume" in err) == (2, True)
    assert cli("train", "transformer", prose, "--out", tmp_path / "killed", "--resume")[0] == 0
    assert cli(*command, tmp_path / "unbroken")[0] == 0
    assert_same(tmp_path / "killed", tmp_path / "unbroken")
    assert not list((tmp_path / "killed").glob(".*"))
    assert [Path(t.folder).name for t in known_trainings()] == ["unbroken", "killed"]


@pytest.mark.parametrize("lora", [False, True])
def test_tuning_with_dropout_resumes_exactly_after_ctrl_c(prose, tmp_path, lora):
    options = {"parent": tiny.gpt2(tmp_path / "base"), "lora": lora, "steps": 3, "context": 24, "threads": 1}
    with pytest.raises(KeyboardInterrupt):
        tg.train_transformer(prose, tmp_path / "stopped", progress=stop_at(2), save_every=100, **options)
    assert len(read_curve(tmp_path / "stopped").points) == 2
    if lora:
        with pytest.raises(tg.InputError, match="not opened unasked"):
            tg.train_transformer(prose, shutil.copytree(tmp_path / "stopped", tmp_path / "stranger"), resume=True)
    tg.train_transformer(prose, tmp_path / "stopped", resume=True)
    tg.train_transformer(prose, tmp_path / "unbroken", **options)
    assert_same(tmp_path / "stopped", tmp_path / "unbroken")
    tiny.gpt2(tmp_path / "base", edit=lambda tensors: tensors["wte.weight"].fill(0))
    with pytest.raises(tg.InputError, match="is not the model that"):
        tg.train_transformer(prose, tmp_path / "stopped", resume=True, **options)


def test_a_crash_between_two_files_of_a_save_loses_nothing(prose, tmp_path, llama_folder, monkeypatch):
    options = {"parent": llama_folder, "steps": 3, "context": 24, "save_every": 1, "threads": 1}
    replace = Path.replace

    def crash(path, target):
        if path.name == "state.safetensors" and target.exists():
            raise OSError("the power failed")
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):
        patch.setattr(Path, "replace", crash)
        tg.train_transformer(prose, tmp_path / "crashed", **options)
    tg.train_transformer(prose, tmp_path / "crashed", resume=True)
    tg.train_transformer(prose, tmp_path / "unbroken", **options)
    assert_same(tmp_path / "crashed", tmp_path / "unbroken")


def test_a_loss_that_turns_nan_stops_training_and_spares_what_was_there(cli, prose, tmp_path):
    out = shutil.copytree(SAMPLES / "checkpoint-1", tmp_path / "m")
    status, _, err = cli("train", "transformer", prose, *FLAGS, "--out", out, "--force", "--learning-rate", 1e30)
    assert (status, "turned NaN" in err, "--learning-rate" in err, "Nothing was saved" in err) == (1, True, True, True)
    assert (out / "model.safetensors").read_bytes() == (SAMPLES / "checkpoint-1/model.safetensors").read_bytes()


def test_weights_that_turn_nan_later_are_never_saved(cli, prose, tmp_path, monkeypatch):
    update = Trainer.update

    def spoil(self, point):
        update(self, point)
        if point.step == 3:
            self.model.model.norm.weight.data[0] = math.nan

    monkeypatch.setattr(Trainer, "update", spoil)
    _, _, err = cli("train", "transformer", prose, *FLAGS, "--out", tmp_path / "m", "--save-every", 1, "--held-out", 0)
    assert "at step 3, so training stopped. The checkpoint of step 2 is kept" in err
    assert tg.load(tmp_path / "m").complete("a", max_tokens=1).stop_reason != "error"


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(SAMPLES / "checkpoint-1", tmp_path / "sample")


def test_the_sample_of_format_1_resumes_and_a_finished_training_stays_as_it_is(cli, write, sample):
    curve = read_curve(sample)
    assert (curve.format, len(curve.points), curve.steps) == (1, 4, 6)
    command = "train", "transformer", write(CATS), "--out", sample, "--resume", "--json"
    finished = json.loads(cli(*command)[1])
    assert [point["step"] for point in finished["curve"]["points"]] == [1, 2, 3, 4, 5, 6]
    assert finished["curve"]["points"][4]["loss"] < curve.points[3].loss
    assert json.loads(cli(*command)[1]) == finished


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (None, ["--steps", 9], "started with steps 6"),
        (None, ["--lora"], "another way"),
        (lambda _, data: data.write_text(CATS + "More."), [], "is not the data"),
        (lambda folder, _: tiny.edit_json(folder / "training.json", format=2), [], "Upgrade"),
        (lambda folder, _: tiny.edit_json(folder / "training.json", settings={}), [], "damaged"),
        (lambda folder, _: tiny.edit_json(folder / "loss-curve.json", format=2), [], "Upgrade"),
        (lambda folder, _: tiny.edit_json(folder / "loss-curve.json", points=[{"step": 1}]), [], "damaged"),
        (lambda folder, _: (folder / "loss-curve.json").write_bytes(b""), [], "from its weights with --from"),
        (lambda folder, _: (folder / "training/state.safetensors").write_bytes(b"\x80\x04junk"), [], "damaged"),
        (
            lambda f, _: save_file({"x": torch.zeros(1)}, f / "training/state.safetensors", {"format": "2"}),
            [],
            "Upgrade",
        ),
    ],
)
def test_what_cannot_be_resumed_is_explained_and_left_alone(cli, write, sample, damage, arguments, message):
    data = write(CATS)
    if damage:
        damage(sample, data)
    status, _, err = cli("train", "transformer", data, "--out", sample, "--resume", *arguments)
    assert (status, message in err) == (2, True), err
    assert (sample / "model.safetensors").read_bytes() == (SAMPLES / "checkpoint-1/model.safetensors").read_bytes()


def test_weights_that_are_saved_anew_during_a_load_are_not_mixed_with_the_old(write, sample):
    os.utime(sample / "model.safetensors", (0, 0))
    tensor = read_tensors(sample / "model.safetensors")["model.norm.weight"]
    tg.train_transformer(write(CATS), sample, resume=True)
    with pytest.raises(tg.ModelError, match="changed while it was being read"):
        tensor.floats()


def test_a_count_model_in_its_place_leaves_nothing_of_a_checkpoint(write, sample):
    tg.train_ngram(write(CATS), sample, force=True)
    assert "1-grams.keys" in load_file(sample / "model.safetensors")
    assert not (sample / "training/state.safetensors").exists()
    assert not (sample / "loss-curve.json").exists()


def test_a_state_with_one_bit_changed_is_not_resumed(cli, write, sample):
    data, state = write(CATS), sample / "training/state.safetensors"
    with pytest.raises(KeyboardInterrupt):
        tg.train_transformer(data, sample, resume=True, progress=stop_at(5))
    saved = state.read_bytes()
    for damaged in (saved[:-4] + bytes([saved[-4] ^ 1]) + saved[-3:], saved.replace(b'"step":"5"', b'"step":"4"')):
        state.write_bytes(damaged)
        status, _, err = cli("train", "transformer", data, "--out", sample, "--resume")
        assert (status, "is damaged (it does not match its checksum)" in err) == (2, True), err


KILLED_AT = """
import os, sys
import tokenglass as tg

left, (data, out) = int(sys.argv[1]), sys.argv[2:]

def kill(event, arguments):
    global left
    if event in ("os.remove", "os.rename") and os.path.dirname(str(arguments[event == "os.rename"])) == out:
        if (left := left - 1) < 0:
            os._exit(9)

sys.addaudithook(kill)
tg.train_ngram(data, out, force=True)
"""


@pytest.mark.parametrize("operations", [1, 12, 16])
def test_a_kill_while_a_model_is_replaced_is_mended_by_the_next_training(cli, write, sample, tmp_path, operations):
    data = write(CATS)
    assert subprocess.run([sys.executable, "-c", KILLED_AT, str(operations), data, sample]).returncode == 9
    status, _, err = cli("train", "ngram", data, "--out", sample)
    assert (status, "was cut off" in err, "already holds" in err) == (2, True, True), err
    tg.train_ngram(data, tmp_path / "unbroken")
    held = [sorted(f.name for f in folder.rglob("*") if f.is_file()) for folder in (sample, tmp_path / "unbroken")]
    assert held[0] == held[1]
    assert tg.load(sample).identity.weights == tg.load(tmp_path / "unbroken").identity.weights


def test_a_replacement_that_fails_halfway_keeps_the_new_model_and_spares_a_restored_one(write, sample, monkeypatch):
    data, replace = write(CATS), Path.replace

    def fail(path, target):
        if target == sample / "model.safetensors":
            raise OSError("the disk failed")
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk"):
        patch.setattr(Path, "replace", fail)
        tg.train_ngram(data, sample, force=True)
    assert list(sample.glob(".*/model.safetensors"))
    shutil.copytree(SAMPLES / "checkpoint-1", sample, dirs_exist_ok=True)
    with pytest.raises(tg.InputError, match="already holds a checkpoint"):
        tg.train_ngram(data, sample)
    assert (sample / "model.safetensors").read_bytes() == (SAMPLES / "checkpoint-1/model.safetensors").read_bytes()
