import numpy as np
import pytest
import reference
import tiny
from safetensors.numpy import load_file, save_file

import tokenglass as tg
from tokenglass.models import weights

EMBEDDING = "model.embed_tokens.weight"


def logits(folder):
    return tg.load(folder).logits(range(20)).tobytes()


def test_a_tied_head_may_be_absent_or_a_copy_and_is_held_once(tmp_path, llama_folder):
    copied = tiny.llama(tmp_path, edit=lambda t: t.update({"lm_head.weight": t[EMBEDDING]}))
    assert logits(copied) == logits(llama_folder)
    matrices = tg.load(copied).engine.network.weights.matrices
    assert matrices["head", None] is matrices["embedding", None]


def test_a_stored_head_that_differs_wins_over_tying(tmp_path):
    folder = tiny.llama(tmp_path, tie_word_embeddings=False)
    untied = logits(folder)
    tiny.edit_json(folder / "config.json", tie_word_embeddings=True)
    assert logits(folder) == untied


def test_both_layouts_of_the_rotary_base(tmp_path, llama_folder):
    outer = tiny.llama(tmp_path / "a", rope_theta=250000)
    inner = tiny.llama(tmp_path / "b", rope_theta=7, rope_parameters={"rope_type": "default", "rope_theta": 250000})
    assert logits(outer) == logits(inner) != logits(llama_folder)


def test_shards_give_the_same_logits_and_hash(tmp_path):
    whole, sharded = tiny.llama(tmp_path / "a", dtype="float32"), tiny.llama(tmp_path / "b")
    (sharded / "model.safetensors").unlink()
    reference.load(whole).save_pretrained(sharded, max_shard_size="30KB")
    (sharded / "stray.safetensors").write_bytes(b"never opened")
    assert len(list(sharded.glob("model-*.safetensors"))) > 2
    assert logits(sharded) == logits(whole)
    assert tg.load(sharded).identity.weights == tg.load(whole).identity.weights
    (lost := next(sharded.glob("model-00002*"))).unlink()
    with pytest.raises(tg.ModelError, match=lost.name):
        tg.load(sharded)


@pytest.mark.parametrize(("dtype", "width"), [("bfloat16", 2), ("float16", 2), ("float32", 4)])
def test_weights_keep_their_stored_width(tmp_path, dtype, width):
    model = tg.load(tiny.llama(tmp_path, dtype=dtype, vocab_size=320))
    assert len(model.engine.network.weights.matrices["embedding", None].data) == 320 * 42 * width


def test_gpt2_with_a_prefix_and_mask_buffers(tmp_path):
    def rename(tensors):
        tensors.update({f"transformer.{name}": tensors.pop(name) for name in list(tensors)})
        tensors["transformer.h.0.attn.bias"] = np.ones((1, 1, 4, 4), np.float32)

    assert logits(tiny.gpt2(tmp_path / "a", edit=rename)) == logits(tiny.gpt2(tmp_path / "b"))


def test_ids_without_a_token_are_never_sampled_or_reported(tmp_path):
    def favour(tensors):
        tensors["lm_head.weight"][310:312] = tensors["lm_head.weight"][310] * [[5000], [-5000]]

    model = tg.load(tiny.llama(tmp_path, vocab_size=320, tie_word_embeddings=False, edit=favour))
    assert model.logits([5])[0].argmax() in (310, 311)
    for temperature in (0, 1):
        steps = model.complete([5], temperature=temperature, max_tokens=10, seed=1).steps
        assert max(token.id for step in steps for token in (step, *step.top)) < tiny.TOKENS


def test_end_ids_are_the_union_and_defaults_say_where_they_came_from(tmp_path, caplog):
    folder = tiny.llama(tmp_path, eos_token_id=7)
    stated = {"eos_token_id": [2, 11], "temperature": 0.6, "top_p": 0.9, "do_sample": True, "no_repeat_ngram_size": 3}
    tiny.write_json(folder / "generation_config.json", stated)
    run = tg.load(folder, context=50).complete("a", top_p=0.5, max_tokens=1)
    assert (run.settings.end_ids, run.settings.temperature, run.settings.top_p) == ((2, 7, 11), 0.6, 0.5)
    sources = [run.setting_sources[name] for name in ("temperature", "top_p", "top_k", "seed", "context")]
    assert sources == ["generation_config", "request", "default", "chosen", "load"]
    assert "no_repeat_ngram_size" in run.notices[0]
    assert "no_repeat_ngram_size" in caplog.text
    tiny.edit_json(folder / "generation_config.json", do_sample=False)
    assert tg.load(folder).complete("a", max_tokens=1).settings.temperature == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "family 'mamba' is not supported"),
        ({"model_type": ["llama"]}, "not supported"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 1}, "no place for 9 of the tensors, such as model.layers.1"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"intermediate_size": 76}, r"shape \[75, 42\], but the config implies \[76, 42\]"),
        ({"num_key_value_heads": 4}, "a divisor"),
        ({"hidden_size": "42"}, "hidden_size"),
        ({"rms_norm_eps": -1}, "rms_norm_eps"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "'spiral', which is not supported"),
        ({"hidden_act": "tanh"}, "hidden_act"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"eos_token_id": "two"}, "eos_token_id"),
    ],
)
def test_a_wrong_config_gets_one_line(tmp_path, cli, changes, message):
    tiny.edit_json(tiny.llama(tmp_path) / "config.json", **changes)
    with pytest.raises(tg.ModelError, match=message):
        tg.load(tmp_path)
    status, out, err = cli("run", "-m", tmp_path, "hi")
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_a_model_larger_than_memory_is_refused_before_any_kernel_runs(llama_folder, monkeypatch, cli):
    monkeypatch.setattr(weights, "available_memory", lambda: 1000)
    monkeypatch.setattr(weights, "Matrix", None)
    status, _, err = cli("run", "-m", llama_folder, "hi")
    assert (status, err.count("\n")) == (2, 1)
    assert "GB of memory" in err


def test_integer_tensors_are_refused(tmp_path):

    path = tiny.llama(tmp_path, dtype="float32") / "model.safetensors"
    tensors = load_file(path)
    save_file(tensors | {EMBEDDING: tensors[EMBEDDING].astype(np.int8)}, path)
    with pytest.raises(tg.ModelError, match="stored as I8"):
        tg.load(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, llama, encoding):
    for path in tiny.llama(tmp_path).glob("*.json"):
        path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding))
    resaved = tg.load(tmp_path)
    assert resaved.chat("hi", seed=1, max_tokens=5).digest == llama.chat("hi", seed=1, max_tokens=5).digest
    assert resaved.identity.tokenizer == llama.identity.tokenizer


def test_a_template_file_replaces_the_entry_and_a_list_has_a_default(tmp_path):
    folder = tiny.llama(
        tmp_path, template=[{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]
    )
    assert tg.load(folder).language.template == "D"
    (folder / "chat_template.jinja").write_text("F")
    assert tg.load(folder).language.template == "F"


def test_the_memory_check_can_be_skipped(llama_folder, monkeypatch, cli):
    monkeypatch.setattr(weights, "available_memory", lambda: 1000)
    assert "--skip-memory-check" in cli("run", "-m", llama_folder, "hi")[2]
    assert cli("run", "-m", llama_folder, "hi", "--max-tokens", 1, "--skip-memory-check")[0] == 0
    monkeypatch.setenv("TOKENGLASS_SKIP_MEMORY_CHECK", "1")
    assert cli("replay", "last")[0] == 0
