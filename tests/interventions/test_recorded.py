"""An intervention is data in the run: it replays, `why` sees it, and the cache keeps it apart."""

import json
import random
from pathlib import Path

import families
import numpy as np
import pytest
import tiny

import tokenglass as tg

IDS = [n * 7 % 250 + 3 for n in range(45)]
LONG = {"seed": 1, "max_tokens": 14, "ignore_eos": True}
SAMPLE = Path(__file__).parents[1] / "samples" / "run-5.json"


def assorted(model):
    width = tg.capture(model, "a", "resid_post", 0)["resid_post", 0].shape[1]
    vector = tiny.numbers("vector", width, scale=2)
    return [
        [],
        [tg.ablate(-1, site="mixer_out")],
        [tg.ablate(0, site="mlp_out", positions=[17])],
        [tg.ablate(0, site="mlp_out", positions=[18])],
        [tg.steer(vector, 0, positions="answer")],
        [tg.steer(vector, 0, positions="answer", scale=2)],
        [tg.patch(IDS[::-1], 0, positions=[30, 9], model=model), tg.steer(vector, 0, positions=9)],
        [tg.steer(vector, 0, positions=9), tg.patch(IDS[::-1], 0, positions=[30, 9], model=model)],
    ]


@pytest.mark.parametrize("kind", ["llama", "gemma4_text", "qwen3_5_moe_text", "lfm3", "Q4_K"])
def test_runs_keep_their_digests_whatever_shares_their_passes_and_pages(tmp_path, kind, memory_full_of_nan):
    path = families.quantised(tmp_path / "m.gguf", kind) if kind == "Q4_K" else families.family(kind, tmp_path)
    alone = tg.load(path, prefix_cache_bytes=0, speculate=False, threads=1)
    changes = assorted(alone)
    digests = [alone.complete(IDS, interventions=own, **LONG).digest for own in changes]
    assert len(set(digests)) == len(changes) - (4 if kind == "Q4_K" else 0)  # in one layer, only the last row counts
    model, order = tg.load(path, page_size=4, chunk_size=11), random.Random(0).choices(range(len(changes)), k=24)
    assert assorted(model) == changes
    for together in (order[:1], order[1:12], order[12:]):
        streams = [model.complete(IDS, interventions=changes[n], stream=True, **LONG) for n in together]
        assert [stream.run.digest for stream in streams] == [digests[n] for n in together]
    model.engine.cache.check([])


def test_the_cache_is_shared_up_to_the_first_position_that_is_touched(llama_folder):
    model, late = tg.load(llama_folder, page_size=4), [tg.ablate(0, 1, positions=[22, 30])]
    asked = [late, [], late, [tg.ablate(0, 2, positions=[22, 30])], [tg.ablate(0, 1)], []]
    cached = [model.complete(IDS, interventions=own, max_tokens=1).usage.cached_tokens for own in asked]
    assert cached == [0, 22, 44, 22, 0, 44]


def test_an_overflow_fails_its_own_run_alone(llama):
    plain = llama.complete(IDS, **LONG).digest
    beside = llama.complete(IDS, stream=True, **LONG)
    with pytest.raises(tg.RunFailed, match="With these interventions"):
        llama.complete(IDS, interventions=[tg.steer([9e29] * 42, 0, scale=1e6)] * 400, **LONG)
    assert beside.run.digest == plain


def test_a_steered_run_replays_from_its_file_alone_and_why_names_the_steering(cli, llama_folder, llama, tmp_path):
    vector, asked = tmp_path / "calm.safetensors", ("run", "Hi", "-m", llama_folder, "--max-tokens", 8, "--seed", 1)
    tg.steer(toward=["calm sea"], away=["angry storm"], layer=0, scale=6, model=llama).save(vector)
    for name, more in (("plain", ()), ("steered", ("--steer", vector))):
        (tmp_path / f"{name}.json").write_text(cli(*asked, "--no-record", "--json", *more)[1])
    vector.unlink()
    plain, steered = tmp_path / "plain.json", tmp_path / "steered.json"
    assert [json.loads(path.read_text())["format"] for path in (plain, steered)] == [2, 5]
    assert "replays exactly" in cli("replay", steered, "-m", llama_folder)[1]
    assert "resid_post in layer 0, 6 times a vector added (calm.safetensors)" in cli("show", steered)[1]
    for pair in ((plain, steered), (steered, plain)):
        found = json.loads(cli("why", *pair, "-m", llama_folder, "--json")[1])
        cause = {"location": "intervention", "name": "steering of resid_post in layer 0", "reached_model": True}
        assert found["causes"] == [cause]
        assert "steering of resid_post in layer 0" in found["verdict"]


@pytest.mark.parametrize("prompt", ["The rain in the hills", IDS])
def test_why_tells_the_intervention_that_matters_from_one_that_does_not(llama, prompt):
    idle, strong = tg.ablate(-1, 0, positions=0), tg.steer(tiny.numbers("v", 42), 0, scale=9)
    a, b = (llama.complete(prompt, interventions=own, **LONG) for own in ([], [idle, strong]))
    found = tg.why(a, b, model=llama)
    assert [c.name for c in found.causes] == [strong.name]
    assert [c.name for c in found.did_not_matter] == ["ablation of head 1.0"]


def test_all_that_computes_a_run_again_keeps_its_interventions(cli, llama_folder):
    model = tg.load(llama_folder, record=True)
    plain = model.chat("Is it raining? It was.", system="Be brief.", **LONG)
    run = tg.rerun(plain, model, interventions=[tg.ablate(0, 1), tg.ablate(1, neurons=range(30))])
    assert run.digest != plain.digest
    assert tg.open_run(run.id) == run
    assert tg.rerun(run, model).digest == tg.branch(run, 3, run.steps[3].id, model).digest == run.digest
    assert tg.rerun(run, model, interventions=[]).digest == plain.digest
    assert tg.show(run, 2, model=model).drawn == run.steps[2].id
    assert tg.show(run, 2, inside=True, model=model).guesses[-1][0].probability == np.exp(run.steps[2].top[0].logprob)
    assert all(again.request.interventions == run.request.interventions for again in tg.why(run, model=model).runs)
    assert len(json.loads(cli("rerun", run.id, "--ablate", "1.2", "--json")[1])["request"]["interventions"]) == 3
    assert json.loads(cli("rerun", run.id, "--no-interventions", "--json")[1])["digest"] == plain.digest


def test_patching_the_whole_stream_from_a_run_gives_its_next_logits(llama_folder):
    model = tg.load(llama_folder)
    source = model.complete(IDS, interventions=tg.ablate(0, 3), **LONG)
    patched = model.complete(IDS[::-1], interventions=[tg.patch(source, 0)], **LONG)
    assert patched.steps[0].logits_hash == source.steps[0].logits_hash


def test_the_flags_reach_next_and_score(cli, llama_folder, llama, tmp_path):
    np.save(tmp_path / "v.npy", vector := tiny.numbers("v", 1, 42).astype(np.float64))
    flags = "--ablate", "0.5", "--steer", tmp_path / "v.npy", "--steer-layer", 1, "--steer-scale", -2
    same = [tg.ablate(0, 5), tg.steer(vector, 1, scale=-2)]
    for command, call in (("next", tg.next_token), ("score", tg.score)):
        printed = json.loads(cli(command, "a rain", "-m", llama_folder, "--json", *flags)[1])
        ours, plain = (json.loads(json.dumps(call(llama, "a rain", interventions=own).to_data())) for own in (same, []))
        assert printed == ours != plain


def test_the_sample_of_format_5_replays_and_its_vector_file_gives_the_same(llama):
    run = tg.open_run(SAMPLE)
    assert tg.replay(run, llama)
    assert tg.steer(SAMPLE.with_name("vector-1.safetensors")) == run.request.interventions[-1]


def test_runs_in_the_store_share_a_vector(llama):
    steer, store = tg.patch(IDS * 4, 0, model=llama), tg.Store()
    for seed in range(20):
        store.keep(llama.complete(IDS * 4, interventions=[steer], seed=seed, max_tokens=1))
    assert store.path.stat().st_size < 10 * len(steer.values)
