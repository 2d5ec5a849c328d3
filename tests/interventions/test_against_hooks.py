"""Each kind of intervention, at each site, against forward hooks on transformers."""

import families
import hooks
import numpy as np
import pytest
import reference
import tiny
import torch

import tokenglass as tg

TEXTS = ["The rain in the hills fell all night", "A cat sat on the mat", "One two three"]
SITES = ("resid_pre", "head_out", "mixer_out", "mlp_act", "mlp_out", "resid_post")
EVERYWHERE = slice(None)


@pytest.fixture(
    scope="module",
    params=[
        *(pytest.param(name, marks=pytest.mark.real) for name in (tiny.GPT2, tiny.SMOL)),
        *("qwen3_5_text", "lfm2", "qwen3_moe", "gpt_oss"),
    ],
)
def pair(request, tmp_path_factory):
    if "/" in request.param:
        return tg.load(request.param), reference.load(request.param)
    net = families.build(request.param)
    return tg.load(families.save(net, tmp_path_factory.mktemp("family")), chunk_size=7, page_size=4), net


def ids_of(model, text):
    return model.tokenizer.encode(text, add_special=True).ids


def logprobs(model, ids, *interventions):
    edits = model.edits(interventions, len(ids))
    return reference.log_softmax(np.stack(model.sequence(ids, edits).logits(0, len(ids))))


def agree(pair, ids, intervention, change):
    model, net = pair
    ours = logprobs(model, ids, intervention)
    theirs = reference.log_softmax(hooks.logits(net, ids, (intervention.site, intervention.layer, change)))
    assert np.abs(ours - theirs).max() < 1e-3
    assert np.abs(ours - logprobs(model, ids)).max() > 1e-2, "The intervention must do something."


@pytest.mark.parametrize("site", SITES)
def test_capture_ablate_patch_and_steer(pair, site):
    model, net = pair
    ids, other = (ids_of(model, text) for text in TEXTS[:2])
    captured = tg.capture(model, other)
    layers = [layer for name, layer in captured.arrays if name == site]
    if not layers:
        with pytest.raises(tg.InputError, match=r"has no mlp_act.*expert_act"):
            tg.capture(model, other, site)
        return
    layer = layers[len(layers) // 2]
    rows, theirs = captured[site, layer], hooks.read(net, other, site, layer)
    np.testing.assert_allclose(rows.reshape(len(other), -1), theirs, atol=1e-3, rtol=1e-3)
    head = 1 if site == "head_out" else None
    columns = EVERYWHERE if head is None else slice(rows.shape[-1], 2 * rows.shape[-1])
    at = {"layer": layer, "head": head, "site": site}

    agree(pair, ids, tg.ablate(**at, positions=[-1, 2]), hooks.setting(([-1, 2], columns), 0))
    seen = [hooks.read(net, ids_of(model, text), site, layer)[:, columns] for text in TEXTS]
    mean = tg.ablate(**at, mean=TEXTS, model=model, positions=range(1, len(ids)))
    agree(pair, ids, mean, hooks.setting((slice(1, None), columns), torch.cat(seen).mean(0)))
    patch = tg.patch(captured, **at, positions=[3, 1], source_positions=[-1, 2])
    agree(pair, ids, patch, hooks.setting(([3, 1], columns), theirs[[-1, 2], columns]))
    steer = tg.steer(**at, toward=TEXTS[:2], away=TEXTS[2:], model=model, scale=1.5)
    agree(pair, ids, steer, hooks.adding((EVERYWHERE, columns), 1.5 * ((seen[0][-1] + seen[1][-1]) / 2 - seen[2][-1])))


def test_every_call_takes_interventions(pair):
    model, net = pair
    width = tg.capture(model, "a", "resid_post", 0)["resid_post", 0].shape[1]
    vector, prompt = tiny.numbers("vector", width), ids_of(model, TEXTS[0])
    steer = tg.steer(vector, 0, positions="answer")
    run = model.complete(TEXTS[0], interventions=[steer], temperature=0, max_tokens=4, ignore_eos=True)
    answer, change = [step.id for step in run.steps], hooks.adding(slice(len(prompt) - 1, None), torch.tensor(vector))
    theirs = reference.log_softmax(hooks.logits(net, prompt + answer, ("resid_post", 0, change)))[len(prompt) - 1 :]
    assert [step.logprob for step in run.steps] == pytest.approx([theirs[n, t] for n, t in enumerate(answer)], abs=1e-3)
    best = tg.next_token(model, TEXTS[0], raw=True, interventions=[steer]).top[0]
    assert (best.id, best.logprob) == (answer[0], run.steps[0].logprob)

    (scored,) = tg.score(model, " and day", after=TEXTS[0], interventions=[steer]).texts
    ids = [token.id for token in scored.tokens]
    theirs = reference.log_softmax(hooks.logits(net, prompt + ids, ("resid_post", 0, change)))[len(prompt) - 1 :]
    assert scored.logprob == pytest.approx(sum(theirs[n, token] for n, token in enumerate(ids)), abs=1e-3)


def test_the_lens_and_the_contributions(pair):
    model, net = pair
    ids, norm = ids_of(model, TEXTS[1]), hooks._child(net.base_model, "norm", "ln_f", "embedding_norm")
    lens, parts = tg.lens(model, ids, ids[2]), tg.contributions(model, ids, ids[2], ids[3])
    with torch.no_grad():
        for layer in (0, len(parts.rows) - 1):
            theirs = net.lm_head(norm(hooks.read(net, ids, "resid_post", layer)))
            assert np.log(lens.values[layer + 1]) == pytest.approx(reference.log_softmax(theirs)[:, ids[2]], abs=1e-3)
            assert lens.best[layer + 1].tolist() == theirs.argmax(1).tolist()
            assert lens.ranks[layer + 1].tolist() == ((theirs > theirs[:, ids[2], None]).sum(1) + 1).tolist()
        assert parts.logit == pytest.approx(float(theirs[-1, ids[2]] - theirs[-1, ids[3]]), abs=1e-3)

        # In the last layer, take a part out of the stream, and undo the change in the norm's divisor.
        final, last = hooks.read(net, ids, "resid_post", -1)[-1], len(parts.rows) - 1
        centred = (lambda x: x - x.mean()) if isinstance(norm, torch.nn.LayerNorm) else (lambda x: x)
        epsilon = getattr(norm, "eps", None) or norm.variance_epsilon

        def difference(state):
            factor = ((centred(state).square().mean() + epsilon) / (centred(final).square().mean() + epsilon)).sqrt()
            logits = net.lm_head((norm(state) - norm(0 * state)) * factor)
            return float(logits[ids[2]] - logits[ids[3]])

        assert parts.values[last, -1] == pytest.approx(difference(hooks.read(net, ids, "mlp_out", -1)[-1]), abs=1e-3)
        layer = max(n for n in range(last + 1) if not np.isnan(parts.values[n, 1]))
        outputs, project = hooks.read(net, ids, "head_out", layer)[-1], hooks.place(net, "head_out", layer)[0]
        alone = torch.zeros_like(outputs).view(int(np.isfinite(parts.values[layer, :-2]).sum()), -1)
        alone[1] = outputs.view(alone.shape)[1]
        expected = difference(project(alone.flatten()) - project(0 * outputs))
        assert parts.values[layer, 1] == pytest.approx(expected, abs=1e-3)


def test_the_neurons_of_an_expert_are_those_that_its_weights_feed(tmp_path):
    net, expert, ids = families.build("qwen3_moe"), 4, list(range(40, 60))
    model, experts = tg.load(families.save(net, tmp_path)), net.model.layers[2].mlp.experts
    size = experts.down_proj.shape[-1]
    neurons = tg.capture(model, ids, "expert_act", 2)["expert_act", 2].reshape(len(ids), -1, size)
    chosen = tg.inside(model, ids, start=0).experts[2]
    assert [np.flatnonzero(row.any(axis=1)).tolist() for row in neurons] == chosen.tolist()
    assert expert in chosen
    ours = logprobs(model, ids, tg.ablate(2, site="expert_act", neurons=range(expert * size, expert * size + 9)))
    with torch.no_grad():
        experts.down_proj[expert, :, :9] = 0
    assert np.abs(ours - reference.log_softmax(hooks.logits(net, ids))).max() < 1e-3
    assert np.abs(ours - logprobs(model, ids)).max() > 1e-2
