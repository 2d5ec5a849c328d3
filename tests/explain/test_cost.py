import json

import families
import numpy as np
import pytest
import reference
import tiny

import tokenglass as tg


@pytest.fixture
def folder(tmp_path):
    return tiny.llama(tmp_path / "model", hidden_size=96, intermediate_size=64, head_dim=16)


@pytest.mark.parametrize("fine_side", ["A", "B"])
def test_why_measures_the_cost_along_the_finer_models_answer(folder, fine_side):
    models = [tg.load(folder), tg.load(folder, quantize="q4")]
    runs = [model.complete("the", temperature=0, max_tokens=20, ignore_eos=True) for model in models]
    cost = tg.why(*(runs if fine_side == "A" else runs[::-1])).cost

    ids = [*runs[0].prompt.ids, *(step.id for step in runs[0].steps[:-1])]
    p, q = (reference.log_softmax(model.logits(ids)[-20:]) for model in models)
    kl = (np.exp(p) * (p - q)).sum(axis=1)
    assert (cost.reference, cost.steps, cost.top_changes) == (fine_side, 20, (p.argmax(1) != q.argmax(1)).sum())
    assert (cost.mean_kl, cost.most_kl) == pytest.approx((kl.mean(), kl.max()))
    assert cost.top_changes > 0


def test_the_cost_is_shown_when_the_answers_agree_and_its_absence_is_explained(folder, cli, tmp_path):
    def ask(name, *flags):
        out = cli("run", "the", "--raw", "-m", folder, "--max-tokens", 3, "--logit-bias", "70=99", "--json", *flags)[1]
        (tmp_path / name).write_text(out)
        return tmp_path / name

    a, b = ask("a.json"), ask("b.json", "--quantize", "q8")
    assert "KL divergence from A" in cli("why", a, b)[1]
    assert json.loads(cli("why", a, b, "--json")[1])["cost"]["steps"] == 3
    assert json.loads(cli("why", a, ask("c.json"), "--json")[1])["cost"] is None
    (folder / "model.safetensors").unlink()
    assert "could not be measured" in json.loads(cli("why", a, b, "--json")[1])["notes"][0]


def test_the_gap_between_two_models_is_not_called_the_cost_of_quantising(folder, tmp_path):
    def ask(name, **options):
        return tg.load(name, **options).complete("the", temperature=0, max_tokens=3)

    other = tg.why(ask(folder), ask(families.quantised(tmp_path / "other.gguf", "Q8_0")))
    assert (other.cost, "differ in shape" in other.notes[-1]) == (None, True)
    alike = tiny.llama(tmp_path / "alike", dtype="float32", hidden_size=96, intermediate_size=64, head_dim=16)
    assert "only if both came from one model" in tg.why(ask(folder), ask(alike, quantize="q8")).notes[-1]


def test_replay_names_another_quantisation(folder, tmp_path):
    run = tg.load(folder, quantize="q4").complete("the", max_tokens=2)
    result = tg.replay(run, families.quantised(tmp_path / "other.gguf", "Q8_0"))
    assert not result
    assert "q4 in the run, Q8_0 here" in " ".join(map(str, result.mismatches))
