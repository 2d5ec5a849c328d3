import json
import struct
import tracemalloc
from contextlib import suppress

import families
import gguf
import numpy as np
import pytest
import reference
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.checkpoints.gguf import tokenizer as gguf_tokenizer
from tokenglass.checkpoints.gguf.checkpoint import choose_file
from tokenglass.checkpoints.gguf.header import read_gguf
from tokenglass.checkpoints.gguf.tokenizer import Vocabulary, end_ids_of, language_of


@pytest.fixture
def path(tmp_path):
    return families.quantised(tmp_path / "tiny.gguf", "Q4_K")


def test_the_header_reads_as_in_the_gguf_package(path):
    ours, theirs = read_gguf(path), gguf.GGUFReader(path)
    assert ours.metadata == {
        key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF")
    }
    places = {t.name: (t.data_offset, t.n_bytes, tuple(t.shape[::-1])) for t in theirs.tensors}
    assert {name: (t.offset, t.size, t.shape) for name, t in ours.tensors.items()} == places


@pytest.mark.parametrize("kind", families.KINDS)
def test_a_quantised_model_is_close_to_its_decoded_weights_and_stays_packed(tmp_path, kind):
    path = families.quantised(tmp_path / "packed.gguf", kind)
    reader = gguf.GGUFReader(path)
    keys = {k.removeprefix("llama."): f.contents() for k, f in reader.fields.items() if k.startswith("llama.")}
    decoded = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors}
    packed, plain = tg.load(path), tg.load(families.write_gguf(tmp_path / "plain.gguf", "llama", keys, decoded))
    ours, exact = packed.logits(range(30)), plain.logits(range(30))
    assert np.std(ours - exact) < 0.05 * np.std(exact)
    assert (packed.numerics.quantization, packed.numerics.cache, plain.numerics.cache) == (kind, "float16", "float32")
    assert sum(len(m.data) for m in set(packed.engine.network.weights.matrices.values())) < path.stat().st_size


@pytest.mark.parametrize(("quantize", "error"), [("q8", 0.05), ("q4", 0.5)])
def test_quantising_at_load(tmp_path, quantize, error):
    folder = tiny.llama(tmp_path, hidden_size=96, intermediate_size=64, head_dim=16, num_hidden_layers=1)
    small, full = tg.load(folder, quantize=quantize, cache_type="float32"), tg.load(folder)
    ours, exact = small.logits(range(30)), full.logits(range(30))
    assert 0 < np.std(ours - exact) < error * np.std(exact)
    assert (small.numerics.quantization, small.identity) == (quantize, full.identity)


def test_options_that_cannot_apply_are_refused(path, llama_folder):
    for model, options, cause in [
        (path, {"quantize": "q8"}, "already quantised"),
        (llama_folder, {"quantize": "q8"}, "multiple of 32"),
        (llama_folder, {"quantize": "q3"}, "q8 or q4"),
        (llama_folder, {"cache_type": "int8"}, "float32 or float16"),
        (llama_folder, {"rotary": "long"}, "one set"),
    ]:
        with pytest.raises(tg.InputError, match=cause):
            tg.load(model, **options)


def test_a_file_in_parts(tmp_path):
    folder = families.family("llama", tmp_path, rope_scaling=None)
    families.as_gguf(folder, "llama", split_max_tensors=15)
    parts = sorted(folder.glob("*.gguf"))
    assert reference.worst_difference(tg.load(parts[0]), reference.load(folder), range(20)) < 1e-3
    parts[-1].unlink()
    with pytest.raises(tg.ModelError, match="00003-of-00003"):
        tg.load(parts[0])


def test_a_cut_off_file_is_refused_with_both_sizes(path, cli):
    data = path.read_bytes()
    path.write_bytes(data[:-100])
    status, _, err = cli("run", "-m", path, "hi")
    assert (status, err.count("\n")) == (2, 1)
    assert f"tiny.gguf is incomplete: {len(data):,} bytes expected, {len(data) - 100:,} found" in err


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"expert_count": 8}, "llama.expert_count"),
        ({"rope.scaling.type": "dynamic"}, "dynamic"),
        ({"attention.causal": False}, "attention.causal"),
        ({"attention.value_length": 5}, "value_length"),
        ({"rope.dimension_count": 16}, "rotated whole"),
        ({"block_count": 2}, "blk.1.attn_norm.weight is missing"),
        ({"feed_forward_length": 512}, "the config implies"),
    ],
)
def test_other_mathematics_and_inconsistent_files_are_refused_by_name(tmp_path, keys, cause):
    with pytest.raises(tg.ModelError, match=cause):
        tg.load(families.quantised(tmp_path / "m.gguf", "Q8_0", **keys))


def test_an_unknown_architecture_or_block_type_is_named(tmp_path):
    with pytest.raises(tg.ModelError, match="'mamba' is not supported"):
        tg.load(families.write_gguf(tmp_path / "a.gguf", "mamba", {}, {}))
    with pytest.raises(tg.ModelError, match="as IQ1_S"):
        tg.load(families.write_gguf(tmp_path / "b.gguf", "llama", {}, {"w": ("IQ1_S", np.zeros((1, 50), np.uint8))}))


@pytest.mark.parametrize(
    "rest",
    [
        struct.pack("<QQ", 2**60, 0),
        struct.pack("<QQQ", 0, 1, 2**62),
        struct.pack("<QQQcIIQ", 0, 1, 1, b"k", 9, 8, 2**40),
        struct.pack("<QQQcIIQ", 0, 1, 1, b"k", 9, 9, 1),
        struct.pack("<QQQcI", 1, 0, 1, b"t", 2**31),
        struct.pack("<QQQcIQQIQ", 1, 0, 1, b"t", 2, 2**62, 2**62, 0, 0),
    ],
)
def test_absurd_counts_are_refused_in_bounded_memory(path, rest):
    path.write_bytes(b"GGUF\3\0\0\0" + rest + bytes(1000))
    tracemalloc.start()
    try:
        with pytest.raises(tg.ModelError, match="Download it again"):
            read_gguf(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_damaged_header_is_refused_or_runs(path):
    data, header = path.read_bytes(), min(t.offset for t in read_gguf(path).tensors.values())
    places = st.integers(0, header) | st.integers(0, 500) | st.integers(header - 900, header)

    @given(st.dictionaries(places, st.sampled_from([0, 1, 2, 6, 8, 9, 127, 255]), min_size=1, max_size=3))
    @settings(max_examples=300)
    def check(changes):
        damaged = bytearray(data)
        for place, byte in changes.items():
            damaged[place] = byte
        path.write_bytes(damaged)
        with suppress(tg.TokenglassError):
            assert len(tg.load(path, threads=1).chat("hi", max_tokens=1).steps) == 1

    check()


def test_sentencepiece_merges_the_best_scoring_pair():
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁a": -3}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    types, scores = [2, 3, 3] + [6] * 256 + [1] * 7, [0] * 259 + list(pieces.values())
    tokenizer = language_of(Vocabulary("llama", tokens, types, scores, bos_token_id=1), {}).tokenizer
    ids = tokenizer.encode("abc abé", add_special=True).ids
    assert [tokens[n] for n in ids] == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(ids[1:]) == "abc abé"


def test_an_unknown_way_of_splitting_words_is_refused():
    with pytest.raises(tg.ModelError, match="'klingon' is not supported"):
        language_of(Vocabulary("gpt2", ["a"], [1], pre="klingon"), {})


def test_the_file_for_a_quantisation():
    files = ["m-bf16.gguf", "m.f16.gguf", "mmproj-f16.gguf", "m-UD-Q4_K_M.gguf", "m-q4_k_m.gguf", "README.md"]
    files += ["Q8_0/m-Q8_0-00002-of-00002.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf"]
    chosen = [choose_file(files, tag, "o/r") for tag in ("F16", "Q4_K_M", "ud-q4_k_m", "q8_0")]
    assert chosen == ["m.f16.gguf", "m-q4_k_m.gguf", "m-UD-Q4_K_M.gguf", files[-1]]
    with pytest.raises(tg.ModelError, match="Choose one of: BF16, F16, Q4_K_M, Q8_0"):
        choose_file(files, "Q4_K", "o/r")


def test_a_model_from_ollamas_store(path, tmp_path, monkeypatch, cli):
    root, digest = tmp_path / "ollama", "ab" * 32
    manifest = root / "manifests/registry.ollama.ai/library/tiny/latest"
    for folder in (manifest.parent, root / "blobs"):
        folder.mkdir(parents=True)
    (root / f"blobs/sha256-{digest}").write_bytes(path.read_bytes())
    tiny.write_json(
        manifest, {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}]}
    )
    monkeypatch.setenv("OLLAMA_MODELS", str(root))
    for name in ("ollama:tiny", "tiny:latest"):
        run = tg.load(name).chat("hi", seed=1, max_tokens=3)
        assert (run.model.name, run.digest) == (
            "ollama:tiny:latest",
            tg.load(path).chat("hi", seed=1, max_tokens=3).digest,
        )
    assert "ollama:tiny:latest" in [model["name"] for model in json.loads(cli("models", "--json")[1])["models"]]
    assert "It has: tiny:latest" in cli("run", "hi", "-m", "tiny:7b")[2]
    assert "ollama rm" in cli("models", "remove", "ollama:tiny")[2]


def test_a_quantisation_after_an_underscore():
    files = ["model_q8_0.gguf", "model_bf16.gguf", "m_q4_0.gguf", "longer-Q4_0.gguf"]
    assert [choose_file(files, tag, "o/r") for tag in ("Q8_0", "BF16", "Q4_0")] == [*files[:2], files[3]]
    with pytest.raises(tg.ModelError, match="Choose one of: BF16, Q4_0, Q8_0, m_q4_0"):
        choose_file(files, "F16", "o/r")


@pytest.mark.parametrize(
    ("types", "ends"),
    [
        ({"<end_of_turn>": 3, "<eos>": 3, "<bos>": 3, "</s>": 4}, ["<end_of_turn>", "<eos>"]),
        ({"<|eot_id|>": 3, "<|end_of_text|>": 3, "<|python_tag|>": 3}, ["<|eot_id|>", "<|end_of_text|>"]),
        ({"<|im_end|>": 3, "</s>": 3, "<|file_sep|>": 3, "<PAD>": 1}, ["<|im_end|>", "</s>", "<|file_sep|>"]),
        ({"<|return|>": 3, "<|call|>": 3, "<|end|>": 3}, ["<|return|>", "<|call|>"]),
    ],
)
def test_end_tokens_are_those_of_llama_cpp(types, ends):
    vocabulary = Vocabulary("llama", list(types), list(types.values()), eos_token_id=0)
    assert [vocabulary.tokens[n] for n in sorted(end_ids_of(vocabulary))] == ends


def test_a_large_vocabulary_is_restated_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path))
    tokens = ["<unk>", "▁", *map(str, range(10_000))]
    vocabulary, built = Vocabulary("llama", tokens, [2] + [1] * 10_001, [0.0] * 10_002), []
    restate = gguf_tokenizer._sentencepiece
    monkeypatch.setitem(gguf_tokenizer.MODELS, "llama", lambda v: built.append(v) or restate(v))
    first, second = (language_of(vocabulary, {}).tokenizer for _ in range(2))
    assert (len(built), second.source, second.hash) == (1, first.source, first.hash)
    (kept,) = (tmp_path / "vocabularies").iterdir()
    kept.write_bytes(kept.read_bytes().replace(b'"17"', b'"71"'))
    assert language_of(vocabulary, {}).tokenizer.source == first.source
    vocabulary.scores[20] = 1.0
    assert language_of(vocabulary, {}).tokenizer.source != first.source


def test_an_older_llama_3_file_is_known_by_a_token():
    keys = {"model": "gpt2", "tokens": ["a"] * 128009 + ["<|eot_id|>"]}
    assert gguf_tokenizer.read_vocabulary({f"tokenizer.ggml.{key}": v for key, v in keys.items()}).pre == "llama-bpe"


def test_gemma_4s_vocabulary_merges_characters_and_falls_back_on_bytes():
    tokens = ["<bos>", "a", "b", "▁", "ab", "▁a", "<0xC3>", "<0xA9>"]
    v = Vocabulary(
        "gemma4", tokens, [3, 1, 1, 1, 1, 1, 6, 6], merges=["▁ a", "a b"], bos_token_id=0, add_bos_token=False
    )
    tokenizer = language_of(v, {}).tokenizer
    assert (ids := tokenizer.encode("ab abé", add_special=True).ids) == [0, 4, 5, 2, 6, 7]
    assert tokenizer.decode(ids[1:]) == "ab abé"
