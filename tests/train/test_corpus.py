import codecs
import json

import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.checkpoints.folder import Language
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.train import corpus, encoding
from tokenglass.train.corpus import hold_out, read_corpus
from tokenglass.train.encoding import Encoder
from tokenglass.train.vocabularies import bpe_language, learn_merges, word_language

CHAT = '{"messages": [{"role": "user", "content": "a\u2028b"}, {"role": "assistant", "content": "c"}]}'
PARTS = ["a", "the", " ", "  ", "\n", "\t", "'s", ".", "1", "é", "\xa0", "\x1c", "\u180e", "\u2028", "🦦", "<eos>"]
SEEN = "".join(a + b for a in PARTS for b in PARTS) * 2


@pytest.mark.parametrize(("name", "text"), [("a.txt", "é one\ntwo\n"), ("a.JSONL", f"{CHAT}\n\n{CHAT}\n")])
def test_however_a_file_was_saved_it_is_the_same_data(tmp_path, name, text):
    forms = (
        text.encode(),
        codecs.BOM_UTF8 + text.encode(),
        text.replace("\n", "\r\n").encode("utf-16"),
        b"x" + text.encode(),
    )
    hashes = []
    for data in forms[: 4 if name == "a.txt" else 3]:
        (tmp_path / name).write_bytes(data)
        hashes.append(read_corpus(tmp_path / name).hash())
    assert hashes.count(hashes[0]) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "line 3: It is cut off or not valid JSON"),
        ("[1]", "line 3 is not one JSON object"),
        ('{"question": "x"}', "line 3: It has no list of messages"),
        ('{"messages": [{"role": "robot", "content": "x"}]}', "line 3: Message 1 needs a role"),
        ('{"messages": [{"role": "user", "content": "x"}]}', "line 3: It has no assistant"),
        ('{"prompt": "x", "completion": 5}', "line 3: Message 2 has no text"),
        ('{"text": "\\ud800"}', "line 3: The text is not valid Unicode"),
        ('{"text": "plain"}', "line 1 is a conversation, and there is plain text"),
    ],
)
def test_a_bad_line_is_named_by_its_number(write, line, message):
    with pytest.raises(tg.InputError, match=message):
        read_corpus(write(f"{CHAT}\n\n{line}\n", "chats.jsonl"))


@pytest.mark.parametrize("kind", ["bpe", "ngram", "transformer"])
@pytest.mark.parametrize(("text", "message"), [("", "is empty"), (" \n\n", "is empty"), ("Hi", "too short")])
def test_an_empty_or_tiny_corpus_is_refused_and_leaves_nothing(cli, write, tmp_path, kind, text, message):
    status, out, err = cli("train", kind, write(text), "--out", tmp_path / "out")
    assert (status, out) == (2, "")
    assert message in err
    assert not (tmp_path / "out").exists()


def test_files_past_the_limit_are_refused(write, monkeypatch):
    monkeypatch.setattr(corpus, "SIZE_LIMIT", 15)
    with pytest.raises(tg.InputError, match="limit"):
        read_corpus([write("ten bytes.")] * 2)


def test_what_is_held_out_is_never_learned_and_nothing_is_lost(write):
    lines = [f"line number {n}" for n in range(100)]
    path = write("\n".join(lines))
    kept, held = hold_out(read_corpus(path), 0.1)
    assert kept.texts[0] + held.texts[0] == "\n".join(lines)
    assert held.texts[0].split("\n") == lines[90:]
    kept, held = hold_out(read_corpus(path, lines=True), 0.1)
    assert len(held.texts) == 10
    assert sorted([*kept.texts, *held.texts]) == sorted(lines)


@pytest.mark.parametrize("make", [lambda: bpe_language(learn_merges([SEEN], 600)), lambda: word_language([SEEN], None)])
def test_a_corpus_gets_the_ids_that_prompts_get(make, monkeypatch):
    monkeypatch.setattr(encoding, "BLOCK", 5)
    encoder = Encoder(make())
    assert encoder._chunk

    @settings(max_examples=60)
    @given(st.lists(st.lists(st.sampled_from(PARTS)).map("".join), min_size=1, max_size=3))
    def check(texts):
        encoded = encoder.encode(texts)
        assert [encoded.text(n).tolist() for n in range(len(texts))] == [encoder.tokenizer.encode(t).ids for t in texts]

    check()


def test_any_other_tokenizer_is_fed_in_blocks_that_leave_no_seam(prose, monkeypatch):
    monkeypatch.setattr(encoding, "BLOCK", 50)
    encoder = Encoder(Language(Tokenizer(tiny.sentencepiece_tokenizer().to_str()), None, {"eos_token": "</s>"}))
    text = prose.read_text(encoding="utf-8")
    framed = encoder.framed([text, "<s>a</s>"])
    assert framed.text(0).tolist() == [1, *encoder.tokenizer.encode(text).ids, 2]
    assert framed.text(1).tolist() == encoder.tokenizer.encode("<s>a</s>").ids


@pytest.mark.parametrize("line", ['{"prompt": "a", "completion": "b"}', '{ "tools": [], ' + CHAT[1:], '{"text": "a"}'])
def test_json_lines_are_known_under_any_name_and_when_files_were_joined(write, line):
    wanted = read_corpus(write(f"{line}\n{line}\n", "a.jsonl")).hash()
    assert read_corpus(write(f"\n{line}\n{line}\n", "a.txt")).hash() == wanted
    assert read_corpus(write(f"\ufeff{line}\n" * 2, "joined.jsonl")).hash() == wanted


def test_other_text_that_opens_with_json_stays_text(write):
    assert read_corpus(write(text := '{"level": "info"}\nIt started.\n')).texts == [text]


def test_what_is_not_learned_as_it_looks_is_announced(write, caplog):
    pair = {"prompt": "a", "completion": "b"}
    read_corpus(write([pair, pair | {"system": "c"}, pair | {"system": "d"}], "a.jsonl"))
    read_corpus(write("prompt;completion\na;b\n", "a.csv"))
    unused, table = caplog.messages
    assert "a.jsonl, line 2: Not learned, here or further on: system." in unused
    assert "a.csv is learned as plain text" in table


@pytest.mark.parametrize("kind", ["bpe", "ngram", "transformer"])
def test_force_never_replaces_the_data(cli, write, prose, tmp_path, kind):
    data = write([{"text": prose.read_text(encoding="utf-8")}], "training.json")
    before = data.read_bytes()
    status, _, err = cli("train", kind, data, "--out", tmp_path, "--force", *["--steps", 1] * (kind == "transformer"))
    assert (status, "would be replaced" in err, data.read_bytes()) == (2, True, before)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_is_named_as_one(tmp_path, indent):
    (tmp_path / "data.json").write_text(json.dumps([{"text": "a b"}, {"text": "c d"}], indent=indent))
    with pytest.raises(tg.InputError, match=r"data\.json is a JSON array.*one object on each line"):
        read_corpus(tmp_path / "data.json")
