import json

import digests
import families
import numpy as np
import pinned
import pytest
import tiny
from digests import PINNED, PROMPT, SETTINGS, fingerprint

import tokenglass as tg
from tokenglass.api.footprint import footprint
from tokenglass.engine.draft_model import COST_OF_CHECKING

pytestmark = pytest.mark.usefixtures("memory_full_of_nan")
COST = 0.1


def drafted(folder, draft, **options):
    """A model whose draft counts as cheap, and the rows of logits in each pass of the model and of the draft."""
    model, passes = digests.load(folder, draft=draft, **options), ([], [])
    model.engine.draft_model.cost = COST
    for engine, rows in zip((model.engine, model.engine.draft_model.engine), passes, strict=True):

        def counting(feeds, forward=engine.network.forward, rows=rows):
            rows.append(sum(feed.wanted for feed in feeds))
            return forward(feeds)

        engine.network.forward = counting
    return model, *passes


@pytest.mark.parametrize("name", ["llama-bfloat16", "family-qwen3_5_text", "family-gemma4_text", "at-load-q4"])
@pytest.mark.parametrize("prefix_cache", [0, 1 << 20])
@pytest.mark.parametrize("good", [True, False])
def test_no_draft_changes_a_digest(tmp_path, name, prefix_cache, good):
    folder = pinned.MODELS[name](tmp_path / name)
    draft = folder if good else families.family("lfm2", tmp_path / "other")
    model, passes, _ = drafted(folder, draft, page_size=4, prefix_cache_bytes=prefix_cache)
    assert fingerprint(model.complete(PROMPT, **SETTINGS)) == PINNED[name]
    assert max(passes) > 1
    together = [model.complete(PROMPT, stream=True, **SETTINGS) for _ in range(2)]
    assert [fingerprint(stream.run) for stream in together] == [PINNED[name]] * 2
    model.engine.cache.check([])
    model.engine.draft_model.engine.cache.check([])


@pytest.mark.parametrize("settings", [{"temperature": 0, "frequency_penalty": 2}, {"temperature": 1, "top_k": 5}])
def test_a_good_draft_saves_passes_when_greedy_or_sampling(llama_folder, settings):
    model, passes, _ = drafted(llama_folder, llama_folder)
    run = model.complete(PROMPT, max_tokens=250, ignore_eos=True, seed=1, **settings)
    assert len(passes) < len(run.steps) / 3


def test_a_useless_draft_costs_under_five_percent(llama_folder, tmp_path):
    model, passes, guesses = drafted(llama_folder, families.family("qwen3", tmp_path))
    run = model.complete(PROMPT, max_tokens=100, ignore_eos=True, seed=1, temperature=1)
    assert len(guesses) > 1
    assert len(passes) + COST_OF_CHECKING * (sum(passes) - len(passes)) + COST * len(guesses) < 1.05 * len(run.steps)


def test_a_draft_with_a_shorter_context_stops_there(llama, llama_folder, tmp_path):
    model, passes, _ = drafted(llama_folder, tiny.llama(tmp_path, max_position_embeddings=len(PROMPT) + 9))
    assert model.complete(PROMPT, **SETTINGS).digest == llama.complete(PROMPT, **SETTINGS).digest
    assert max(passes) > 1


def test_a_damaged_draft_is_announced_and_the_answer_goes_on(llama, llama_folder, tmp_path, caplog):
    draft = tiny.llama(tmp_path, edit=lambda tensors: tensors["model.norm.weight"].fill(np.nan))
    assert (
        drafted(llama_folder, draft)[0].complete(PROMPT, **SETTINGS).digest == llama.complete(PROMPT, **SETTINGS).digest
    )
    assert caplog.text.count("The draft model failed") == 1


def test_the_two_share_threads_and_the_limit(llama_folder):
    engine = tg.load(llama_folder, draft=llama_folder, cache_limit_bytes=300_000).engine
    assert engine.network.pool is engine.draft_model.engine.network.pool
    assert engine.cache.limit_bytes + engine.draft_model.engine.cache.limit_bytes == 300_000
    alone = footprint(llama_folder)
    assert footprint(llama_folder, draft=llama_folder).bytes >= 2 * alone.bytes


def test_another_vocabulary_is_refused(cli, llama_folder, tmp_path):
    other = tiny.llama(tmp_path / "other")
    saved = json.loads((other / "tokenizer.json").read_text())
    vocabulary = saved["model"]["vocab"]
    for one, two in zip("abcd", "ABCD", strict=True):
        vocabulary[one], vocabulary[two] = vocabulary[two], vocabulary[one]
    tiny.write_json(other / "tokenizer.json", saved)
    status, out, err = cli("run", "-m", llama_folder, "--draft", other, "Hello")
    assert (status, out) == (2, "")
    assert f"8 of {tiny.TOKENS} tokens differ. Give a smaller model with the same vocabulary." in err


def test_a_draft_that_cannot_help_is_announced_or_refused(cli, llama_folder, tmp_path):
    status, _, err = cli("run", "-m", llama_folder, "--draft", llama_folder, "--max-tokens", 5, "Hello")
    assert status == 0
    assert "can save little or none" in err
    assert cli("replay", "last")[0] == 0
    assert cli("next", "-m", llama_folder, "--draft", llama_folder, "Hello")[0] == 2
    table = tiny.scripted(tmp_path / "table.json", ["a"])
    for name, options in (llama_folder, {"speculate": False}), (llama_folder, {"draft": table}), (table, {}):
        with pytest.raises(tg.InputError, match="draft"):
            tg.load(name, **{"draft": llama_folder} | options)
