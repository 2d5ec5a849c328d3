import json
import math

import families
import numpy as np
import pytest
import reference
import tiny
import torch

import tokenglass as tg

IDS = [n * 101 % tiny.TOKENS for n in range(40)]


def test_worked_example_14(llama):
    early, late = (tg.inside(llama, "x in x", position=position) for position in (0, -1))
    assert early.ids[-1] == late.ids[-1]
    assert np.array_equal(early.embedding, late.embedding)
    assert not np.allclose(early.hidden[-1], late.hidden[-1], atol=0.01)


@pytest.mark.parametrize("family", [tiny.llama, tiny.gpt2])
def test_against_transformers(tmp_path, family):
    ours = tg.inside(tg.load(family(tmp_path), chunk_size=7, page_size=4), IDS, start=9)
    net = reference.load(tmp_path).requires_grad_(False)
    theirs = net(torch.tensor([IDS]), output_hidden_states=True, output_attentions=True)
    np.testing.assert_allclose(ours.attention, torch.cat(theirs.attentions)[:, :, 9:], atol=1e-4)
    np.testing.assert_allclose(ours.hidden[:-1], torch.cat(theirs.hidden_states[:-1])[:, 9:], atol=1e-4)

    rows = net.get_input_embeddings().weight
    assert np.array_equal(ours.embedding, rows[IDS[-1]])
    nearest = torch.cosine_similarity(rows, rows[IDS[-1]][None]).topk(6)
    assert [n.id for n in ours.neighbours] == nearest.indices[1:].tolist()
    assert [n.cosine for n in ours.neighbours] == pytest.approx(nearest.values[1:].tolist(), abs=1e-5)

    norm = net.model.norm if family is tiny.llama else net.transformer.ln_f
    states = [*map(norm, theirs.hidden_states[:-1]), theirs.hidden_states[-1]]
    for guesses, state in zip(ours.guesses, states, strict=True):
        best = net.lm_head(state[0, -1]).softmax(-1).topk(5)
        assert [g.id for g in guesses] == best.indices.tolist()
        assert [g.probability for g in guesses] == pytest.approx(best.values.tolist(), abs=1e-4)


def test_looking_never_changes_a_bit(llama_folder):
    settings = {"seed": 3, "max_tokens": 12, "ignore_eos": True}
    unwatched, model = tg.load(llama_folder).complete(IDS, **settings), tg.load(llama_folder, page_size=4)
    stream = model.complete(IDS, stream=True, **settings)
    for _ in stream:
        tg.inside(model, IDS[::-1], start=0)
        tg.beam(model, IDS, raw=True, max_tokens=2)
    assert stream.run.digest == unwatched.digest == model.complete(IDS, **settings).digest
    last = tg.show(unwatched, 5, inside=True, model=model).guesses[-1]
    assert [(g.id, g.probability) for g in last] == [(a.id, math.exp(a.logprob)) for a in unwatched.steps[5].top]


def test_from_the_command_line(cli, llama_folder):
    cli("run", "xyz", "--raw", "-m", llama_folder, "--max-tokens", 3, "--ignore-eos")
    data = json.loads(cli("show", "last", "--step", 1, "--inside", "--json")[1])
    assert (data["position"], np.shape(data["hidden"]), np.shape(data["attention"])) == (3, (3, 1, 42), (2, 6, 1, 4))
    assert cli("show", "last", "--position", 0, "--layer", 1)[1].count("x@0 100%") == 6
    assert "best guess" in cli("show", "last", "--inside")[1]
    assert "no layer 2. Give 0 to 1" in cli("show", "last", "--layer", 2)[2]
    assert "no position 6. Give 0 to 5" in cli("show", "last", "--position", 6)[2]


@pytest.mark.parametrize("kind", families.FAMILIES)
def test_every_family_can_be_looked_into_and_described(cli, tmp_path, kind):
    folder = families.family(kind, tmp_path)
    run = tg.load(folder, record=True).complete("The rain in the hills", max_tokens=2, temperature=0)
    seen = tg.inside(tg.load(folder), run.prompt.ids)
    assert seen.guesses[-1][0].id == run.steps[0].id
    attends = [mixer == "attention" for mixer in seen.mixers]
    assert (seen.attention[:, :, -1].sum(axis=(1, 2)) > 0).tolist() == attends
    for words in (
        ["show", "last", "--inside"],
        ["show", "last", "--inside", "--layer", 0],
        ["models", "describe", folder],
    ):
        status, out, error = cli(*words)
        assert status == 0, error
        assert ("experts" in out) == bool(seen.experts.size), out


@pytest.mark.parametrize("kind", ["qwen3_moe", "qwen3_5_moe_text", "gpt_oss"])
def test_the_experts_and_their_weights_are_those_of_transformers(tmp_path, kind):
    theirs, routed, ids = families.build(kind), {}, [n * 37 % 256 for n in range(20)]
    for n, layer in enumerate(theirs.model.layers):
        if router := getattr(layer.mlp, "router", None) or getattr(layer.mlp, "gate", None):
            router.register_forward_hook(lambda _, __, out, n=n: routed.update({n: (out[2][-1], out[1][-1])}))
    theirs(torch.tensor([ids]))
    seen = tg.inside(tg.load(families.save(theirs, tmp_path)), ids)
    assert len(routed) >= 3
    for n in range(len(seen.mixers)):
        expected = dict(zip(*(values.tolist() for values in routed.get(n, ())), strict=True))
        assert dict(seen.routed(n)) == pytest.approx(expected, abs=1e-4)
