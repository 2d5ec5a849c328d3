import json
import pickle

import families
import numpy as np
import pytest
import tiny

import tokenglass as tg
from tokenglass.runs.file import checksum_of

ROW = [0.5] * 42


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: tg.ablate(2, 0), "no layer 2. Give 0 to 1"),
        (lambda m: tg.ablate(0, 6), "Layer 0 has no head 6. Give 0 to 5"),
        (lambda m: tg.ablate(0.5, 1), "layer cannot be 0.5"),
        (lambda m: tg.ablate(0), "needs a head, some neurons or a site"),
        (lambda m: tg.ablate(0, 1, site="mlp_out"), "mlp_out has no heads"),
        (lambda m: tg.ablate(0, site="z"), "no site 'z'. Give resid_pre, head_out"),
        (lambda m: tg.ablate(0, site="expert_act"), "Layer 0 of this model has no expert_act"),
        (lambda m: tg.ablate(0, neurons=[75]), "no neuron 75 at mlp_act. Give 0 to 74"),
        (lambda m: tg.ablate(0, 1, positions=3), "no position 3: the prompt has 3 tokens"),
        (lambda m: tg.ablate(0, 1, positions=[2, -1]), "Two positions name one token"),
        (lambda m: tg.ablate(0, 1, positions=[]), "There are 0 positions"),
        (lambda m: tg.ablate(0, 1, positions="last"), "positions cannot be 'last'"),
        (lambda m: tg.ablate(0, 1, mean=["a"]), "computed by a model"),
        (lambda m: tg.ablate(0, 1, mean="a", model=m), "needs a list"),
        (lambda m: tg.ablate(0, 1, model=m), "has no effect on an ablation to zero"),
        (lambda m: tg.patch("wxyz", 0, model=m), "a prompt of 4 tokens, and this one has 3"),
        (lambda m: tg.patch("x", 0, positions=2, model=m), "the source's prompt has 1 token"),
        (lambda m: tg.patch("xyz", 0, positions=2, source_positions=[0, 1], model=m), "as many of one"),
        (lambda m: tg.patch("xyz", 0, positions="answer", model=m), "a row of values for each position"),
        (lambda m: tg.patch(tg.capture(m, "xyz", "mlp_out"), 0, 1), "does not hold head_out of layer 0"),
        (lambda m: tg.steer(ROW[1:], 0), "takes 42 numbers, and was given 41"),
        (lambda m: tg.steer([ROW, ROW], 0), r"shape \(2, 42\)"),
        (lambda m: tg.steer([np.nan, *ROW[1:]], 0), "NaN"),
        (lambda m: tg.steer([1e300, *ROW[1:]], 0), "infinity"),
        (lambda m: tg.steer(["a"], 0), "not an array of real numbers"),
        (lambda m: tg.steer(ROW), "does not say which layer"),
        (lambda m: tg.steer(ROW, 0, scale=np.inf), "scale cannot be inf"),
        (lambda m: tg.steer(layer=0, toward=["a"], model=m), "either a vector, or toward, away and model"),
        (lambda m: "0.1", "interventions must be a list"),
        (lambda m: {"kind": "ablate", "layer": 0, "heads": 1}, "no key 'heads'"),
        (lambda m: {"kind": "steer", "layer": 0, "values": "not base64"}, "not float32 numbers"),
        (lambda m: {"kind": "ablate", "layer": 0, "head": 1, "scale": 2}, "scale is for a steering vector"),
    ],
)
def test_a_bad_intervention_gets_one_line(llama, make, message):
    with pytest.raises(tg.InputError, match=message) as error:
        llama.complete("xyz", interventions=[make(llama)], max_tokens=1)
    assert "\n" not in str(error.value)


def test_models_that_have_no_such_insides(scripted, tmp_path):
    with pytest.raises(tg.InputError, match="is not a transformer"):
        scripted("a").complete(">", interventions=[tg.ablate(0, 0)])
    with pytest.raises(tg.InputError, match="Layer 0 of this model has no head_out"):
        tg.load(families.family("lfm2", tmp_path)).complete("a", interventions=[tg.ablate(0, 0)])
    with pytest.raises(tg.InputError, match="which an endpoint hides"):
        tg.connect("http://127.0.0.1:9/v1", "m", offline=True).chat("a", interventions=[tg.ablate(0, 0)])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_vector_file_is_never_unpickled_and_a_bad_one_gets_one_line(cli, llama_folder, tmp_path):
    trap = Trap(tmp_path / "sprung")
    for name in ("v.pt", "pickled.npy", "pickled.safetensors"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    np.save(tmp_path / "objects.npy", np.array([trap], object))
    np.save(tmp_path / "short.npy", ROW[1:])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-9])
    (tmp_path / "empty.npy").touch()
    tiny.save_tensors(tmp_path / "two.safetensors", {"a": ROW, "b": ROW})
    tiny.save_tensors(tmp_path / "whole.safetensors", {"a": ROW}, "int32")
    for name, cause in {
        "v.pt": "never opened",
        **dict.fromkeys(("pickled.npy", "objects.npy", "cut.npy", "empty.npy"), "cut off, holds a pickle"),
        "pickled.safetensors": "not a safetensors file",
        "short.npy": "takes 42 numbers",
        "two.safetensors": "holds 2 tensors",
        "whole.safetensors": "float32, float16 or bfloat16",
        "missing.npy": "Cannot read",
    }.items():
        status, out, error = cli("run", "a", "-m", llama_folder, "--steer", tmp_path / name, "--steer-layer", 0)
        assert (status, out, error.count("\n"), cause in error) == (2, "", 1, True), error
    assert not trap.path.exists()


def test_a_vector_saved_by_torch_in_bfloat16_is_read(tmp_path):
    tiny.save_tensors(tmp_path / "v.safetensors", {"direction": [ROW]}, "bfloat16")
    assert tg.steer(tmp_path / "v.safetensors", 0) == tg.steer(ROW, 0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--ablate", "3"], "such as --ablate 9.6"), (["--steer-scale", "2"], "no effect without --steer FILE")],
)
def test_bad_flags(cli, flags, cause):
    status, _, error = cli("run", "a", *flags)
    assert (status, cause in error) == (2, True)


def test_a_run_file_with_an_impossible_intervention_is_refused(llama, tmp_path):
    data = json.loads(tg.to_json(llama.complete("a", interventions=[tg.steer(ROW, 0)], max_tokens=1)))
    data["request"]["interventions"][0]["values"] = "?"
    (tmp_path / "run.json").write_text(json.dumps(data | {"checksum": checksum_of(data)}))
    with pytest.raises(tg.InputError, match=r"request\.interventions is not sound"):
        tg.open_run(tmp_path / "run.json")
