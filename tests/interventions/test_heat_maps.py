"""Sweeps, `why --inside`, contributions, and how their grids are shown."""

import json
import sys
from pathlib import Path

import families
import nbformat
import numpy as np
import pytest
import tiny

import tokenglass as tg
from tokenglass.inspect.patching import paired_positions

GREEDY = {"temperature": 0, "max_tokens": 5, "ignore_eos": True}
NOTEBOOK = Path(__file__).parents[2] / "examples" / "indirect_object.ipynb"


@pytest.mark.real
def test_the_notebook_finds_the_published_heads(capsys):
    nbformat.validate(notebook := nbformat.read(NOTEBOOK, 4))
    names = {}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        exec(cell.source, names)
        shown = "".join(output.text for output in cell.outputs if output.output_type == "stream")
        assert capsys.readouterr().out == shown
    shares = {f"{layer}.{head}": share for layer, head, share in names["heads"].top(144)}
    ranked = sorted(shares, key=shares.get)
    assert set(ranked[-6:]) == {"8.10", "9.9", "8.6", "5.5", "7.9", "7.3"}
    assert ranked[:2] == ["10.7", "11.10"]


def difference(model, text, tokens, *interventions):
    one, other = tg.next_token(model, text, raw=True, tokens=tokens, interventions=interventions).named
    return one.logit - other.logit


@pytest.mark.parametrize("kind", ["llama", "qwen3_5_moe_text", "gemma4_text"])
def test_each_cell_of_a_sweep_is_that_one_patch(tmp_path, kind):
    model, tokens, heard = tg.load(families.family(kind, tmp_path)), [70, 80], []
    source, target = "0123456789 red fox", "0123456789 big fox"
    before, after = (difference(model, text, tokens) for text in (target, source))
    heads = tg.patch_sweep(model, source, target, *tokens, progress=lambda *told: heard.append(told))
    assert heard == [(n, 24) for n in range(24)]
    grid = tg.patch_sweep(model, source, target, *tokens, site="mlp_out")
    assert (grid.rows[0], grid.values.shape) == ("11 b ← r", (7, 4))
    for layer in range(4):
        for share, patch in (
            (heads.values[layer, 4], tg.patch(source, layer, 4, model=model)),
            (grid.values[1, layer], tg.patch(source, layer, site="mlp_out", positions=12, model=model)),
        ):
            assert share == (difference(model, target, tokens, patch) - before) / (after - before)


def test_positions_of_unequal_texts_are_paired_by_equal_stretches_and_then_from_the_end():
    assert paired_positions([1, 7, 8, 2, 3, 4], [1, 9, 2, 3, 5], 1) == {1: 2, 2: 3, 3: 4, 4: 5}
    assert paired_positions([1, 2, 3], [1, 9, 9, 2, 3], 1) == {3: 1, 4: 2}
    assert paired_positions([9, 1, 2, 3, 4], [1, 2, 3, 8, 4], 0) == {0: 1, 1: 2, 2: 3, 4: 4}  # as long, and shifted
    assert paired_positions([7, 8, 3], [2, 1, 3], 0) == {0: 0, 1: 1, 2: 2}


def test_why_inside_finds_where_the_prompts_differ_and_says_how_it_aligned_them(cli, llama_folder):
    model = tg.load(llama_folder, record=True)
    a, b = (model.complete(f"The limit is {amount} a day, so", **GREEDY) for amount in ("60", "750"))
    status, out, _ = cli("why", a.id, b.id, "--inside", "--json")
    found = json.loads(out)
    assert (status, found["complete"], np.shape(found["heads"]["values"])) == (0, True, (2, 6))
    assert f"There are {len(a.prompt.ids) + found['step']} tokens in A" in found["alignment"]
    assert "0 in A and 1 in B have no partner" in found["alignment"]
    first_layer = dict(zip(found["positions"]["rows"], np.array(found["positions"]["values"])[:, 0], strict=True))
    assert [name for name, share in first_layer.items() if share] == ["13 6 ← 5"]  # other embeddings are equal
    assert "patched from B into A" in cli("why", a.id, b.id, "--inside")[1]


def test_why_inside_traces_an_ablation_to_its_head(llama):
    a, b = (llama.complete("The rain in", interventions=own, **GREEDY) for own in ([tg.ablate(0, 4)], []))
    found = tg.why(a, b, inside=True, model=llama)
    assert found.heads.top(1) == [("0", "4", 1.0)]
    assert "0.4 (100%)" in found.verdict


@pytest.mark.parametrize("budget", [1, 2, 5, 13, 30])
def test_why_inside_keeps_to_its_budget_and_says_so(llama, budget):
    a, b = (llama.complete(f"{word} comes first in a rather long text", **GREEDY) for word in ("A", "B"))
    heard = []
    found = tg.why(a, b, inside=True, model=llama, budget=budget, progress=lambda *told: heard.append(told))
    filled = sum(np.isfinite(grid.values).sum() for grid in (found.positions, found.heads))
    assert budget - 1 <= filled == found.patches == len(heard) - 1 <= budget
    assert (found.complete, "--budget" in repr(found)) == (False, True)


def test_why_inside_refuses_what_it_cannot_patch(llama, tmp_path):
    a, other = llama.complete("a", **GREEDY), tg.load(tiny.gpt2(tmp_path)).complete("b", **GREEDY)
    for runs, cause in (((a, a), "same prompt"), ((a, other), "differ in model"), ((a,), "compares two runs")):
        with pytest.raises(tg.InputError, match=cause):
            tg.why(*runs, inside=True, model=llama)


@pytest.mark.parametrize("kind", [*families.FAMILIES, "adapter", "Q4_K"])
def test_contributions_add_up_to_the_logit_in_every_family(tmp_path, kind):
    if kind == "adapter":
        tiny.llama(tmp_path)
        stem = "base_model.model.model.layers.1.self_attn.o_proj.lora_"
        halves = {f"{stem}A.weight": tiny.numbers("A", 3, 60), f"{stem}B.weight": tiny.numbers("B", 42, 3)}
        tiny.save_tensors(tmp_path / "adapter_model.safetensors", halves)
        tiny.write_json(tmp_path / "adapter_config.json", {"peft_type": "LORA", "r": 3, "lora_alpha": 5})
        model = tg.load(tmp_path, adapter=tmp_path)
    else:
        quantised = kind == "Q4_K"
        model = tg.load(families.quantised(tmp_path / "m.gguf", kind) if quantised else families.family(kind, tmp_path))
    found, best = tg.contributions(model, "The rain in"), tg.next_token(model, "The rain in", raw=True).top[0]
    close = {"rel": 0.03} if kind == "Q4_K" else {"abs": 1e-4}  # quantised products round their inputs
    logit = 4 * np.tanh(found.logit / 4) if kind.startswith("gemma4") else found.logit
    assert (found.token, logit) == (best.id, pytest.approx(best.logit, **close))
    assert (abs(found.rest) < 1e-4) == (kind != "gemma4_text")  # which has per-layer embeddings
    with_heads = np.isfinite(found.values[:, 0])
    biased = kind in ("qwen3", "gpt_oss")
    assert (found.values[with_heads, :-2].sum(1) == pytest.approx(found.values[with_heads, -2], **close)) != biased


def test_the_attention_map_is_what_inside_gives(llama):
    found, weights = tg.attention(llama, "abcde", 1, 2, start=1), tg.inside(llama, "abcde", start=1).attention[1, 2]
    assert np.array_equal(np.nan_to_num(found.values), weights)
    assert np.isnan(found.values).sum(axis=1).tolist() == [3, 2, 1, 0]


def test_a_heat_map_keeps_text_as_text_and_fits_the_terminal(llama):
    found = tg.lens(llama, "<b>[red]\x1b&" * 6)
    assert "<b>[" not in found._repr_html_()
    assert "0 &lt;" in found._repr_html_()
    assert "\x1b" not in repr(found) + found._repr_html_()
    assert all(name in repr(found) for name in found.columns)
    assert json.loads(json.dumps(tg.attention(llama, "ab", 0).to_data(), allow_nan=False))["values"][0] == [1, None]


def test_tables_turn_into_pandas_which_is_optional(llama, monkeypatch):
    frame = (lens := tg.lens(llama, "abc", "x")).to_pandas()
    assert (frame.index.name, frame.loc["1", "2 c"]) == ("layer", lens.values[2, 2])
    run = llama.chat("Hi. Who?", system="Be brief.", **GREEDY)
    for report, column, length in (
        (tg.next_token(llama, "a", top=4), "logit", 4),
        (tg.score(llama, ["abc", "de"]), "logprob", 3),
        (tg.tokens(llama, "abc"), "offsets", 3),
        (tg.show(run), "draw", 5),
        (tg.show(run, 1, model=llama, top=3), "rank", 3),
        (tg.beam(llama, "a", width=2, max_tokens=2), "probability", 2),
        (tg.sample(llama, "a", n=3, **GREEDY), "count", 1),
        (tg.evaluate(llama, [{"prompt": "a", "contains": "b"}], **GREEDY), "passed", 1),
    ):
        assert len(report.to_pandas()[column]) == length
    assert "system" in tg.why(run, model=llama).to_pandas().name.tolist()
    assert tg.bill(turns=3, tokens_per_turn=9).to_pandas().turn.max() == 3
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(tg.InputError, match="pip install pandas"):
        lens.to_pandas()
