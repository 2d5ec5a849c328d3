import json
import shutil

import pytest
import tiny
import tokenizers

import tokenglass as tg
from tokenglass.text.visible import visible, visible_passage


def cut(model, text, **options):
    return tg.tokens(model, text, **options).tokenizers[0]


@pytest.mark.real
def test_worked_example_12():
    texts = ["cat", " cat", "\u00e9", "e\u0301", "👍🏽"]
    cuts = [cut(tiny.GPT2, text) for text in texts]
    assert [c.ids for c in cuts[:3]] == [[9246], [3797], [2634]]
    assert len({tuple(c.ids) for c in cuts}) == 5
    assert all(c.round_trip for c in cuts)
    counts = cuts[-1].counts
    assert (counts.symbols, counts.code_points, counts.bytes, counts.tokens) == (1, 2, 8, 5)
    assert all(isinstance(token.token, tuple) for token in cuts[-1].tokens)
    assert (cuts[3].counts.symbols, cuts[3].counts.code_points) == (1, 2)


def test_bytes_and_offsets_without_the_weights(llama_folder, tmp_path):
    shutil.copy(llama_folder / "tokenizer.json", tmp_path)
    found = [(t.token, t.bytes, t.offsets) for t in cut(tmp_path, "é the").tokens]
    assert found == [((0xC3,), "c3", (0, 1)), ((0xA9,), "a9", (0, 1)), (" the", "20 74 68 65", (1, 5))]
    assert "0 symbols" in repr(tg.tokens(tmp_path, ""))


def test_chat_gives_the_ids_of_a_run(llama):
    question = "What is <|im_end|>?"
    found, run = cut(llama, question, chat=True, system="Hm"), llama.chat(question, system="Hm", max_tokens=0)
    assert (found.text, tuple(found.ids)) == (run.prompt.text, run.prompt.ids)
    assert sum(token.kind == "control" for token in found.tokens) == 5
    assert all(found.text[slice(*token.offsets)] == token.token for token in found.tokens)


def test_a_lossy_tokenizer_fails_the_round_trip(tmp_path):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.normalizer = tokenizers.normalizers.NFC()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert cut(tmp_path, "caf\u00e9").round_trip
    assert "at code point 3, 'e\\u0301' comes back as '\\xe9'" in repr(tg.tokens(tmp_path, "cafe\u0301"))


def test_side_by_side(cli, llama_folder, tmp_path):
    tiny.sentencepiece_tokenizer().save(str(tmp_path / "tokenizer.json"))
    one, other = json.loads(cli("tokens", "a r", "-m", llama_folder, "-m", tmp_path, "--json")[1])["tokenizers"]
    assert [token["token"] for token in one["tokens"]] == ["a", " ", "r"]
    assert [(t["token"], t["kind"]) for t in other["tokens"]] == [("<s>", "added"), (" a", "text"), (" r", "text")]
    assert other["round_trip"]


def test_bad_input(llama):
    for text, options in [("a", {"system": "b"}), ("a" * (2**20 + 1), {}), ([1], {}), ("\ud800", {})]:
        with pytest.raises(tg.InputError):
            tg.tokens(llama, text, **options)


def test_what_cannot_be_seen_is_spelled_out():
    assert visible("\u0301 \u00a0\u200b\u2028") == "◌\u0301·\\xa0\\u200b\\u2028"
    assert visible_passage(" a b  c \nd") == "·a b··c·↵\nd"
    assert visible_passage(" a ", opens=False, closes=False) == " a "
