"""bfloat16 activations: a recorded choice that travels with runs and conversations."""

import json

import numpy as np
import pytest
import tiny
import torch
import transformers
from digests import PROMPT

import tokenglass as tg
from tokenglass.runs.file import to_json

ROUNDED = ("--activations", "bfloat16")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.llama(tmp_path_factory.mktemp("even"), intermediate_size=76)


def test_it_is_transformers_with_each_products_input_rounded(folder):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for module in theirs.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16().float())
    expected = theirs(torch.tensor([PROMPT[:8]])).logits[0].detach().numpy()
    rounded, plain = (tg.load(folder, activations=kind).logits(PROMPT[:8]) for kind in ("bfloat16", "float32"))
    assert np.abs(rounded - expected).max() < 1e-3 < np.abs(plain - expected).max()


def test_only_a_run_that_has_it_records_it(folder):
    plain, rounded = (
        json.loads(to_json(tg.load(folder, activations=kind).complete(PROMPT, max_tokens=2)))
        for kind in (None, "bfloat16")
    )
    assert rounded["numerics"] == plain["numerics"] | {"activations": "bfloat16"} != plain["numerics"]
    assert "activations" not in plain["numerics"]
    assert plain["format"] < rounded["format"] == 4


def test_replay_rerun_and_why_follow_it(cli, folder):
    def run(*arguments):
        status, out, err = cli(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    asked = "run", "Hello", "-m", folder, "--seed", 1, "--max-tokens", 150, "--ignore-eos"
    plain, rounded = run(*asked), run(*asked, *ROUNDED)
    assert plain["text"] != rounded["text"]
    run("replay", rounded["id"])
    assert cli("rerun", rounded["id"])[0] == 0
    assert tg.Store().get("last").digest == rounded["digest"]
    status, out, _ = cli("why", plain["id"], rounded["id"])
    assert status == 0
    assert out.startswith("The type of the activations turns")


def test_why_between_it_and_a_quantised_run(tmp_path):
    folder = tiny.llama(tmp_path / "m", hidden_size=96, intermediate_size=64, head_dim=16)
    choices = {"activations": "bfloat16"}, {"quantize": "q4"}
    a, b = (tg.load(folder, **choice).complete(PROMPT, max_tokens=30, seed=1, ignore_eos=True) for choice in choices)
    assert [cause.name for cause in tg.why(a, b).causes] == ["quantization"]


def test_a_conversation_resumes_with_it(folder):
    first = tg.Conversation(tg.load(folder, activations="bfloat16"), name="rounded", max_tokens=3)
    first.send("Hello")
    assert tg.Conversation.resume("rounded").send("Again").numerics.activations == "bfloat16"


@pytest.mark.parametrize(
    ("changes", "more", "cause"),
    [
        ({"dtype": "float16"}, (), "need bfloat16 weights"),
        ({}, (), "has rows of 75"),
        ({}, ("--quantize", "q8"), "Quantised weights take 8-bit activations"),
    ],
)
def test_where_it_would_do_nothing_it_is_refused(cli, tmp_path, changes, more, cause):
    status, _, err = cli("run", "Hello", "-m", tiny.llama(tmp_path / "m", **changes), *ROUNDED, *more)
    assert status == 2
    assert cause in err
