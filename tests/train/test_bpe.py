import json
from collections import Counter
from itertools import pairwise

import regex
import tokenizers

import tokenglass as tg
from tokenglass.text.pieces import piece_bytes

GPT2_RULE = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def joined(word, pair):
    result = []
    for token in word:
        if result and (result[-1], token) == pair:
            result[-1] += token
        else:
            result.append(token)
    return result


def test_each_merge_is_the_most_frequent_pair_and_saves_what_is_reported(prose, tmp_path):
    trained, text = tg.train_bpe(prose, tmp_path, vocab_size=298), prose.read_text(encoding="utf-8")
    words = [[bytes([byte]) for byte in word.encode()] for word in regex.findall(GPT2_RULE, text)]
    assert [merge.id for merge in trained.merges] == list(range(256, 296))
    for merge in trained.merges:
        pairs, pair = (
            Counter(p for word in words for p in pairwise(word)),
            tuple(map(piece_bytes, (merge.left, merge.right))),
        )
        assert pairs[pair] == max(pairs.values())
        words = [joined(word, pair) for word in words]
        assert merge.tokens_after == sum(map(len, words))
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert len(library.encode(text, add_special_tokens=False).ids) == trained.tokens
    assert trained.bytes_per_token == len(text.encode()) / trained.tokens
    assert library.encode("\0🦦", add_special_tokens=False).ids == list("\0🦦".encode())


def test_the_folder_serves_other_commands_and_is_not_overwritten_unasked(cli, write, tmp_path):
    out, corpus = tmp_path / "pieces", write("low lower lowest low")
    status, shown, err = cli("train", "bpe", corpus, "--out", out)
    assert (status, "bytes a token" in shown, "No pair is left" in err) == (0, True, True)
    assert "·low" in cli("tokens", "a low", "-m", out)[1]
    before, other = (out / "tokenizer.json").read_bytes(), write("high higher high", "other.txt")
    (out / "notes.txt").write_text("mine")
    status, _, err = cli("train", "bpe", other, "--out", out / "tokenizer.json")
    assert (status, "--force" in err, (out / "tokenizer.json").read_bytes()) == (2, True, before)
    assert "high" in {
        m["token"] for m in json.loads(cli("train", "bpe", other, "--out", out, "--force", "--json")[1])["merges"]
    }
    assert (out / "tokenizer.json").read_bytes() != before
    assert (out / "notes.txt").read_text() == "mine"
    assert cli("train", "bpe", corpus, "--out", corpus / "below")[0] == 2
