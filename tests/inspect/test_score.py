import io
import json
import math
import sys
import tracemalloc

import numpy as np
import pytest
import reference
import tiny
import torch

import tokenglass as tg

TEXT = "In the thin air, a thing that the path hid is in the hall. " * 2


def their_rows(folder, ids):
    with torch.no_grad():
        return reference.log_softmax(reference.load(folder)(torch.tensor([ids])).logits[0])


def test_against_transformers(llama, llama_folder):
    ids = llama.tokenizer.encode(TEXT).ids
    (scored,), rows = tg.score(llama, TEXT).texts, their_rows(llama_folder, ids)
    expected = rows[range(len(ids) - 1), ids[1:]]
    assert scored.given == ("I",)
    assert [t.logprob for t in scored.tokens] == pytest.approx(expected, abs=1e-3)
    assert [t.rank for t in scored.tokens] == (1 + (rows[:-1] > expected[:, None]).sum(1)).tolist()
    loss = reference.load(llama_folder)(torch.tensor([ids]), labels=torch.tensor([ids])).loss
    assert scored.perplexity == pytest.approx(math.exp(loss.item()), rel=1e-3)


@pytest.mark.parametrize("context", [2, 7, 20, 21, 22])
@pytest.mark.parametrize("bos", [[], [1]])
def test_windows_score_every_token_once(tmp_path, context, bos):
    model = tg.load(tiny.llama(tmp_path, tokenizer=tiny.sentencepiece_tokenizer() if bos else None))
    text = "qwdrbyuiopbsdfgxjklzx"
    ids, room = model.tokenizer.encode(text).ids, context - len(bos)
    found = tg.score(model, text, context=context)
    expected = []
    for n in range(0 if bos else 1, len(ids)):
        seen = bos + ids[max(n - 1, 0) // room * room : n]
        expected.append(reference.log_softmax(model.logits(seen))[-1, ids[n]])
    assert [t.logprob for t in found.texts[0].tokens] == pytest.approx(expected, abs=1e-9)
    assert found.texts[0].windows == math.ceil((len(ids) - 1) / room)
    assert ("windows of" in repr(found)) == (found.texts[0].windows > 1)


def test_candidates_after_an_opening(table):
    model = table([{"after": "is", "next": {" Paris": 0.6, " Lyon": 0.2, " a": 0.2}}])
    found = tg.score(model, [" Lyon", " Paris", "?"], after="It is")
    assert [scored.share for scored in found.texts] == pytest.approx([0.25, 0.75, 0])
    assert (found.texts[0].perplexity, found.texts[2].perplexity) == (pytest.approx(5), None)
    assert "-inf" in repr(found)


def test_an_opening_that_ends_inside_a_token_is_announced(llama, caplog):
    found = tg.score(llama, ["the", "x"], after="in ")
    assert [[t.token for t in scored.tokens] for scored in found.texts] == [[" the"], [" ", "x"]]
    assert "joins a text in one token" in caplog.text


def test_a_chat_answer_scores_as_it_was_written(llama):
    ids = [*llama.tokenizer.encode("in the").ids, 2]
    order = llama.prepare(llama.chat("Why?", system="Hm", max_tokens=0).request, {})
    run = llama.start(order, forced=dict(enumerate(ids))).run
    (scored,) = tg.score(llama, "in the<|im_end|>", after="Why?", chat=True, system="Hm").texts
    assert [t.logprob for t in scored.tokens] == [step.logprob for step in run.steps]


def test_the_distance_between_two_models(llama, llama_folder, tmp_path):
    def nudge(tensors):
        tensors["model.norm.weight"] += tiny.numbers("nudge", 42, scale=0.3)

    ids, folder = llama.tokenizer.encode(TEXT).ids[:-1], tiny.llama(tmp_path, edit=nudge)
    p, q = their_rows(llama_folder, ids), their_rows(folder, ids)
    (scored,) = tg.score(tg.load(folder, chunk_size=5), TEXT, against=llama).texts
    kl = (np.exp(p) * (p - q)).sum(1)
    assert [t.kl for t in scored.tokens] == pytest.approx(kl, abs=1e-4)
    c = scored.against
    assert (c.mean_kl, c.median_kl, c.max_kl) == pytest.approx((kl.mean(), np.median(kl), kl.max()), abs=1e-4)
    assert c.top_changes == (p.argmax(1) != q.argmax(1)).sum() > 0
    assert c.perplexity == tg.score(llama, TEXT).texts[0].perplexity
    assert tg.score(llama, TEXT, against=llama).texts[0].against.max_kl == 0


def test_comparing_holds_a_few_rows_at_a_time(tmp_path):
    model, text = tg.load(tiny.llama(tmp_path, vocab_size=8000, max_position_embeddings=2000)), "xy" * 1000
    tracemalloc.start()
    tg.score(model, text, against=model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 8000 * 4 / 4


def test_other_vocabularies_are_refused_and_a_ruled_out_token_is_infinitely_far(table, llama):
    both, one = (
        table([{"next": shares}], vocabulary=["<end>", "a", "b"]) for shares in ({"a": 0.5, "b": 0.5}, {"a": 1})
    )
    assert tg.score(one, "aa", against=both).texts[0].against.mean_kl is None
    assert tg.score(both, "aa", against=one).texts[0].against.mean_kl == pytest.approx(math.log(2))
    for other in (llama, table([{"next": {"b": 0.5, "a": 0.5}}])):
        with pytest.raises(tg.InputError, match="different vocabularies"):
            tg.score(both, "aa", against=other)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_or_stdin(cli, llama, llama_folder, tmp_path, monkeypatch, encoding):
    (path := tmp_path / "text.txt").write_bytes(data := "café\r\nthe end".encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    texts = json.loads(cli("score", "-", "--file", path, "-m", llama_folder, "--json")[1])["texts"]
    assert [text["logprob"] for text in texts] == [tg.score(llama, "café\r\nthe end").texts[0].logprob] * 2
    assert "carriage returns" in cli("score", "--file", path, "-m", llama_folder)[2]
    assert "use --file" in cli("score", path, "-m", llama_folder)[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to score"),
        (["a"], "nothing to score"),
        ([""], "may be empty"),
        (["ab", "--chat"], "needs its question"),
        (["ab", "--system", "x"], "need the chat template"),
        (["xyz", "--after", "xyz", "--context", 4], "need 5 positions"),
        (["-", "--after", "-"], "read once"),
        (["--file", "missing.txt"], "Cannot read"),
    ],
)
def test_bad_input(cli, llama_folder, arguments, cause):
    status, out, err = cli("score", *arguments, "-m", llama_folder)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
