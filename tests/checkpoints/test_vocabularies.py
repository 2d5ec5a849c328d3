"""Folders without a tokenizer.json, against the ids that transformers gives."""

import io
import random
from functools import cache
from pathlib import Path

import pytest
import sentencepiece
import tiny
import transformers

import tokenglass as tg
from tokenglass.api.names import load_language

PROSE = (Path(__file__).parents[1] / "samples/text.txt").read_text(encoding="utf-8")
WORDS = [*PROSE.split()[:60], " ", " ", "  ", "\n", "\t", "1234", "'S", "e\u0301", "ﬁ", "北京", "🙂", "▁"]
WORDS += ["<s>", "</s>", "<unk>", "<ctl>", "<b>", "<|endoftext|>", "<|im_end|>", "<|new|>", "<bos>"]
NEW = {"content": "<|new|>", "rstrip": True, "special": False, "normalized": True}


@cache
def trained(kind):
    options = {"model_type": kind, "vocab_size": 400, "byte_fallback": True, "hard_vocab_limit": False}
    options |= {"control_symbols": ["<ctl>"], "user_defined_symbols": ["<b>"], "num_threads": 1, "minloglevel": 2}
    if kind == "bpe":  # as Llama's was
        options |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    sentences, written = iter(PROSE.splitlines()), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=written, **options)
    return written.getvalue()


def write(folder, files, family, settings):
    if files == "merges":
        tiny.byte_tokenizer().model.save(str(folder))
    else:
        (folder / "tokenizer.model").write_bytes(trained(files))
    tiny.write_json(folder / "config.json", {"model_type": family})
    tiny.write_json(folder / "tokenizer_config.json", settings)


LLAMA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}


@pytest.mark.parametrize(
    ("files", "family", "settings", "others"),
    [
        ("merges", "gpt2", {}, {}),
        ("merges", "llama", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, "add_bos_token": True}, {}),
        ("merges", "qwen2", {"added_tokens_decoder": {264: NEW}, "additional_special_tokens": ["<|im_end|>"]}, {}),
        ("merges", "gpt2", {}, {"added_tokens": {"<|new|>": 264}, "special_tokens_map": {"pad_token": "<s>"}}),
        ("bpe", "llama", LLAMA, {}),
        ("bpe", "llama", LLAMA | {"legacy": True, "add_eos_token": True}, {"added_tokens": {"<|new|>": 400}}),
        ("bpe", "llama", LLAMA | {"add_prefix_space": False, "additional_special_tokens": ["<|im_end|>"]}, {}),
        ("bpe", "gemma3_text", {"add_bos_token": True}, {}),
        ("bpe", "mistral", LLAMA | {"legacy": False, "added_tokens_decoder": {3: NEW}}, {}),
        ("bpe", "phi3", LLAMA | {"eos_token": "<|endoftext|>"}, {"added_tokens": {"<|new|>": 400}}),
        ("unigram", "llama", {}, {}),
    ],
)
def test_the_ids_are_those_of_transformers(tmp_path, files, family, settings, others):
    write(tmp_path, files, family, settings)
    for name, data in others.items():
        tiny.write_json(tmp_path / f"{name}.json", data)
    language, theirs = load_language(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert (language.special_tokens, language.notices) == (theirs.special_tokens_map, ())
    choices = random.Random(0).choices
    for text in (PROSE[:500], *(glue.join(choices(WORDS, k=n % 9)) for n in range(100) for glue in ("", " "))):
        assert language.tokenizer.encode(text, add_special=True).ids == theirs.encode(text), text


def test_such_a_model_runs_and_replays(tmp_path, llama):
    (tiny.llama(tmp_path) / "tokenizer.json").unlink()
    tiny.byte_tokenizer().model.save(str(tmp_path))
    settings = {"tokenizer_class": "GPT2Tokenizer", "additional_special_tokens": tiny.CONTROLS}
    tiny.edit_json(tmp_path / "tokenizer_config.json", **settings)
    run = tg.load(tmp_path).chat("in the rain", seed=1, max_tokens=3)
    assert run.digest == llama.chat("in the rain", seed=1, max_tokens=3).digest
    assert tg.replay(run)


def test_what_cannot_be_built_is_refused_with_a_remedy(tmp_path):
    write(tmp_path, "bpe", "llama", {"tokenizer_class": "CodeLlamaTokenizer"})
    with pytest.raises(tg.ModelError, match=r"CodeLlamaTokenizer.*save it again"):
        load_language(tmp_path)
    tiny.write_json(tmp_path / "tokenizer_config.json", LLAMA)
    for data in (b"", b"IQ== 0\nIg== 1\n", trained("bpe")[:999], b"\xff" * 99, b"\x08\x01\x10\x01\x18\x01"):
        (tmp_path / "tokenizer.model").write_bytes(data)
        with pytest.raises(tg.ModelError, match="not a SentencePiece model"):
            load_language(tmp_path)
