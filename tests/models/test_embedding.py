"""Embeddings: equal to those of sentence-transformers, the same bits however they are computed, and clear refusals."""

import gc
import json
import os
import shutil
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tiny
from embedders import TEXTS, decoder, encoder
from tiny import edit_json, write_json

import tokenglass as tg
from tokenglass.api.embedding import embedder_bytes, is_embedder, load_embedder
from tokenglass.kernels.target import target

EVERY_MODE = ("lasttoken", "cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens")
PROMPTS = {"prompts": {"query": "Ask the cat: ", "document": "in "}, "default_prompt_name": "document"}
MODELS = {
    "bert": encoder,
    "xlm-roberta": partial(encoder, kind="xlm-roberta", modes=["cls_token"], settings={"do_lower_case": True}),
    "roberta": partial(encoder, kind="roberta", dtype="bfloat16", after=[], config={"hidden_act": "gelu_new"}),
    "mpnet": partial(encoder, kind="mpnet", dtype="float16", model={"truncate_dim": 20}),
    "distilbert": partial(encoder, kind="distilbert", after=[(30, "Tanh"), "Normalize", (9, "ReLU"), (5, "Identity")]),
    "every mode": partial(encoder, modes=EVERY_MODE, after=[], model=PROMPTS, include_prompt=False),
    "decoder": partial(decoder, model=PROMPTS),
    "headless decoder": partial(
        decoder, tied=False, modes=["weightedmean_tokens"], model=PROMPTS, include_prompt=False
    ),
}
PINNED = {
    "bert": "1a036ec2407a1c23893168e1bd277bb6",
    "xlm-roberta": "c47cc54f02436bac399da1a051a8954c",
    "roberta": "5f5fa62bc05861d4bc16f9e81c4cbf75",
    "mpnet": "d89995e53166743c2ee53bab06073191",
    "distilbert": "aa27b1f7a0d5404c939bceaa397b5721",
    "every mode": "ce7f081919bbcd90b6f8bcd44ab613a1",
    "decoder": "28875dc03df96cb215fb07a848fec572",
    "headless decoder": "efe88240baafa7abce7ca3ce76bfe671",
}
every_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("embedders")
    return {name: make(root / name) for name, make in MODELS.items()}


@pytest.fixture
def bert(folders, tmp_path):
    return shutil.copytree(folders["bert"], tmp_path / "bert")


def reference(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": "float32"})


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@every_model
def test_equals_sentence_transformers_in_both_layouts(folders, name, tmp_path):
    ours, theirs = tg.load(folders[name]), reference(folders[name])
    close(ours.embed(TEXTS), theirs.encode(TEXTS))
    for prompt in ours.as_embedder().prompts:
        close(ours.embed(TEXTS, prompt_name=prompt), theirs.encode(TEXTS, prompt_name=prompt))
    theirs.save(str(tmp_path), create_model_card=False)
    close(tg.load(tmp_path).embed(TEXTS), theirs.encode(TEXTS))


@every_model
def test_the_same_bits_in_any_batch_on_any_threads(folders, name):
    for tuning in ({"threads": 1}, {"threads": 3, "chunk_size": 7, "page_size": 5}):
        embedder = load_embedder(folders[name], **tuning)
        together = embedder.embed(TEXTS)
        assert together.digest[:32] == PINNED[name]
        assert np.array_equal(embedder.embed(TEXTS[::-1] * 9)[:-6:-1], together)
        with ThreadPoolExecutor(5) as pool:
            assert np.array_equal(np.concatenate(list(pool.map(embedder.embed, TEXTS))), together)


@pytest.mark.parametrize(("cpu", "features"), [("generic", ""), ("haswell", "+avx2,+fma,+f16c")])
def test_on_other_cpus(folders, cpu, features):
    if not all(map(target().has, features.replace("+", "").split(",") if features else [])):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    code = f"import sys, tokenglass as tg\nfor f in sys.argv[1:]: print(tg.load(f).embed({TEXTS!a}).digest[:32])"
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run([sys.executable, "-c", code, *folders.values()], env=environment, capture_output=True)
    assert done.stdout.decode().split() == [PINNED[name] for name in folders], done.stderr


@pytest.mark.parametrize("side", ["right", "left"])
def test_overlong_input_is_refused_unless_it_may_be_cut(bert, side):
    edit_json(bert / "sentence_bert_config.json", max_seq_length=20)
    edit_json(bert / "tokenizer_config.json", truncation_side=side)
    model, texts = tg.load(bert), ["cat", TEXTS[-1], "rain " + "the cat sat " * 500, "a" + " " * 900 + "cat"]
    with pytest.raises(tg.ContextLengthError, match=r"Input 1 has 65 tokens.* at most 20\. Split it, or .*truncate"):
        model.embed(texts)
    with pytest.raises(tg.ContextLengthError, match="Input 0 has over"):
        model.embed("the cat " * 5_000_000)
    cut = model.embed(texts, truncate=True)
    close(cut, reference(bert).encode(texts))
    assert cut.tokens == (3, 20, 20, 4)
    assert cut.notices == (f"Inputs 1 and 2 were cut to the {'first' if side == 'right' else 'last'} 20 tokens.",)
    assert tg.load(bert, context=65).embed(texts[:2]).tokens == (3, 65)


def test_the_last_position_of_a_family_that_skips_some(folders):
    model = tg.load(folders["xlm-roberta"])
    theirs = reference(folders["xlm-roberta"])
    theirs.max_seq_length = model.context
    assert model.context == 198
    close(model.embed("cat " * 300, truncate=True)[0], theirs.encode("cat " * 300))
    with pytest.raises(tg.InputError, match="has 198 positions"):
        tg.load(folders["xlm-roberta"], context=199)


def test_dimensions_cut_and_normalise_again(folders):
    model = tg.load(folders["roberta"])
    start = model.embed(TEXTS)[:, :7]
    close(model.embed(TEXTS, dimensions=7), start / np.linalg.norm(start, axis=1, keepdims=True))
    assert model.embed([]).vectors.shape == (0, 42)


def test_token_ids_are_used_as_they_are(bert):
    model = tg.load(bert)
    ids = model.tokenizer.encode("The cat sat.", add_special=True).ids
    assert model.tokenizer.decode(model.tokenizer.encode("the cats").ids) == "the cats"
    assert (model.embed([ids]).digest, model.embed([ids]).notices) == (model.embed("The cat sat.").digest, ())
    assert "puts [2] before a text and [3] after it" in model.embed(np.array([ids[1:]])).notices[0]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (None, {}, "inputs cannot be None"),
        (["a", [1]], {}, "Input 1 cannot be"),
        ([[1], "a"], {}, "Input 1 cannot be"),
        ([1, 2], {}, "Input 0 cannot be"),
        ([[1.5]], {}, "Input 0 cannot be"),
        ([[170]], {}, "id 170 in input 0"),
        ([[2, 3], []], {}, "Input 1 has no tokens"),
        ([[2] * 201], {}, "Input 0 has 201 tokens"),
        ("\ud800", {}, "not valid Unicode"),
        ("a", {"dimensions": 253}, "from 1 to 252"),
        ("a", {"prompt_name": "q"}, "no prompt named 'q'. Give one of: query, document"),
        ([[2]], {"prompt_name": "query"}, "with no prompt"),
    ],
)
def test_bad_input(folders, inputs, options, message):
    with pytest.raises(tg.InputError, match=message):
        tg.load(folders["every mode"]).embed(inputs, **options)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "modernbert"}, "model_type to 'modernbert', which is not supported"),
        ("config.json", {"position_embedding_type": "alibi"}, "position_embedding_type to 'alibi'"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "sets auto_map"),
        ("config.json", {"architectures": ["BertForSequenceClassification"]}, "classifier or reranker"),
        ("config.json", {"num_hidden_layers": 1}, "no use for 16 of the tensors"),
        ("config.json", {"num_hidden_layers": 3}, "is missing"),
        ("config.json", {"vocab_size": 171}, "the config implies"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"a": 1}}}, "sets 'processing_kwargs'"),
        ("config_sentence_transformers.json", {"default_prompt_name": "q"}, "not among its prompts"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(bert, file, changes, message):
    edit_json(bert / file, **changes)
    assert is_embedder(bert)
    with pytest.raises(tg.ModelError, match=message):
        tg.load(bert)


@pytest.mark.parametrize(
    ("change", "message"), [({"type": "sentence_transformers.models.LSTM"}, "LSTM"), ({"path": "../x"}, "outside")]
)
def test_modules_that_are_refused(bert, change, message):
    modules = json.loads((bert / "modules.json").read_text())
    write_json(bert / "modules.json", [*modules[:2], modules[2] | change])
    with pytest.raises(tg.ModelError, match=message):
        tg.load(bert)


def test_an_encoder_with_a_head_and_no_pooling_is_averaged_with_a_notice(tmp_path):
    def as_pretrained(tensors):
        old = {"bert." + name.replace("Norm.weight", "Norm.gamma"): tensors.pop(name) for name in list(tensors)}
        tensors.update(old, **{"cls.predictions.bias": np.zeros(170, np.float32)})

    (encoder(tmp_path, edit=as_pretrained) / "modules.json").unlink()
    edit_json(tmp_path / "tokenizer_config.json", do_lower_case=False)
    result = tg.load(tmp_path).embed(TEXTS)
    close(result, reference(tmp_path).encode(TEXTS))
    assert "states no pooling" in result.notices[0]


def test_damaged_weights_are_reported(tmp_path):
    encoder(tmp_path, edit=lambda tensors: tensors["encoder.layer.1.output.dense.bias"].fill(np.nan))
    with pytest.raises(tg.ModelError, match="NaN or infinity"):
        tg.load(tmp_path).embed("cat")


def test_quantising_at_load(tmp_path):
    encoder(tmp_path, config={"hidden_size": 96, "intermediate_size": 64})
    exact, rough = load_embedder(tmp_path), load_embedder(tmp_path, quantize="q8")
    assert 1e-5 < np.abs(exact.embed(TEXTS).vectors - rough.embed(TEXTS)).max() < 0.03
    assert exact.identity != rough.identity
    assert embedder_bytes(tmp_path) > embedder_bytes(tmp_path, quantize="q8")


@pytest.mark.parametrize("name", ["bert", "headless decoder"])
def test_a_model_without_a_head_refuses_to_write(folders, name, cli):
    model = tg.load(folders[name])
    uses = [model.chat, model.complete, partial(tg.score, model), lambda _: model.logits([1])]
    for use in [*uses, lambda text: tg.Conversation(model).send(text)]:
        with pytest.raises(tg.ModelError, match="is an embedding model"):
            use("cat")
    status, _, error = cli("run", "-m", folders[name], "cat")
    assert status != 0 and "is an embedding model" in error


def test_a_decoder_with_a_head_both_writes_and_embeds(folders):
    model = tg.load(folders["decoder"])
    before = model.complete("cat", max_tokens=3, seed=1).digest
    assert model.embed(TEXTS).digest[:32] == PINNED["decoder"]
    assert model.complete("cat", max_tokens=3, seed=1).digest == before


def test_a_model_that_states_no_pooling_refuses_to_embed(llama, llama_folder, tmp_path):
    for name in (llama_folder, tiny.scripted(tmp_path / "table.json", "a")):
        assert not is_embedder(name)
        for use in (load_embedder, embedder_bytes, lambda name: tg.load(name).embed("a")):
            with pytest.raises(tg.ModelError, match="is not an embedding model"):
                use(name)


@pytest.mark.parametrize("name", ["bert", "decoder"])
def test_stopping_between_passes_and_letting_go(folders, name):
    before, calls = set(threading.enumerate()), iter(range(3))
    embedder = load_embedder(folders[name], threads=3)
    workers = [thread for thread in threading.enumerate() if thread not in before]
    with pytest.raises(StopIteration):
        embedder.embed(TEXTS * 40, check=lambda: next(calls))
    assert embedder.embed(TEXTS).digest[:32] == PINNED[name]
    assert embedder_bytes(folders[name]) > (folders[name] / "model.safetensors").stat().st_size
    gc.disable()
    try:
        alive = weakref.ref(embedder)
        del embedder
        for worker in workers:
            worker.join(10)
        assert len(workers) >= 2 and alive() is None and not any(worker.is_alive() for worker in workers)
    finally:
        gc.enable()


@pytest.mark.real
def test_a_real_model():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = tg.load(name)
    together = model.embed(TEXTS)
    close(together, reference(name).encode(TEXTS))
    assert np.array_equal(together, [model.embed(text)[0] for text in TEXTS])
