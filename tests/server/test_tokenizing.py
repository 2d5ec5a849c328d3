import random

import pytest
import tiny
import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

from tokenglass.server import tokenizing
from tokenglass.text.tokenizer import Tokenizer

WORDS = ("a", "r", " ", "  ", "the", " th", "it's", "é", "🦦", "12345", "\n", ",", "<s>", "<|im_end|>", "aaaaaaaaaaa")


def trained(pre_tokenizer=None, normalizer=None):
    """With no pre-tokenizer, merges run across the ends of words."""
    made, rng = tokenizers.Tokenizer(tokenizers.models.BPE()), random.Random(0)
    made.pre_tokenizer, made.normalizer = pre_tokenizer, normalizer
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=150, special_tokens=["<s>", "</s>"], show_progress=False)
    made.train_from_iterator(["".join(rng.choices(WORDS, k=50)) for _ in range(40)], trainer)
    made.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    return made


@pytest.mark.parametrize(
    "make",
    [
        tiny.byte_tokenizer,
        tiny.sentencepiece_tokenizer,
        lambda: trained(pre_tokenizers.ByteLevel(add_prefix_space=True)),
        lambda: trained(normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])),
    ],
)
def test_slices_join_to_the_ids_that_the_library_gives_the_whole(make, monkeypatch):
    monkeypatch.setattr(tokenizing, "SLICE", 100)
    monkeypatch.setattr(tokenizing, "MARGIN", 64)
    reference, rng = make(), random.Random(1)
    tokenizer = Tokenizer(reference.to_str())
    for words in (0, 1, 30, 60, *[600] * 12):
        text, special = "".join(rng.choices(WORDS, k=words)), rng.random() < 0.5
        slices = list(tokenizing.ids_in_slices(tokenizer, text, special, lambda: None))
        assert [token for ids in slices for token in ids] == reference.encode(text, add_special_tokens=special).ids
    assert len(slices) > 5


def test_a_long_text_is_never_encoded_at_once(site, monkeypatch):
    tokenizer, lengths = site.model.tokenizer, []
    text, encode = "The river runs north. " * 3000, tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda text, **how: lengths.append(len(text)) or encode(text, **how))
    answer = site.post("/tokenize", {"prompt": text})[1]
    assert (answer["tokens"], "".join(answer["pieces"])) == (encode(text).ids, text)
    status, answer = site.post("/tokenize", {"prompt": "🦦" * 70_000})
    assert (status, "Send it in parts" in answer["error"]["message"]) == (400, True)
    assert max(lengths) < 20_000
    assert site.post("/tokenize", {"prompt": ""})[1]["tokens"] == []
