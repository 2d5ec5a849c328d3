import pytest
import tiny

import tokenglass as tg
from tokenglass.api.token_names import token_id

RULES = [{"after": ">", "next": {" red": 0.5, "7": 0.2, "\n": 0.2, "<0xC3>": 0.1}}]


def test_named_tokens_have_a_probability_and_a_rank(table):
    found = tg.next_token(table(RULES), ">", raw=True, tokens=["7", "\n", "<end>"], top=1, top_k=2)
    assert [row.token for row in found.top] == [" red"]
    assert [(row.rank, row.final_rank) for row in found.named] == [(2, 2), (3, None), (None, None)]
    assert [row.probability for row in found.named] == pytest.approx([0.2, 0.2, 0])
    assert [row.final_probability for row in found.named] == pytest.approx([2 / 7, 0, 0])
    assert "↵ has 20.0%, rank 3 of 4; top_k removes it." in repr(found)
    assert "allows no token" in repr(tg.next_token(table(RULES), "?", raw=True))


def test_it_is_the_first_step_of_a_run(llama):
    settings = {"system": "Be brief.", "temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.3}
    step = llama.chat("Why?", max_tokens=1, seed=1, **settings).steps[0]
    (row,) = tg.next_token(llama, "Why?", tokens=step.id, **settings).named
    assert (row.logprob, row.final_probability) == (step.logprob, step.probability)


def test_settings_from_the_model_are_named_and_idle_ones_refused(tmp_path):
    tiny.write_json(tiny.llama(tmp_path) / "generation_config.json", {"do_sample": True, "top_k": 3})
    model = tg.load(tmp_path)
    assert "generation_config.json: top_k." in repr(tg.next_token(model, "a"))
    with pytest.raises(tg.InputError, match="seed has no effect"):
        tg.next_token(model, "a", seed=1)


def test_ways_to_name_a_token(table):
    model = table(RULES)
    names = [" red", "·red", "id:1", 1, "7", "↵", "\\xc3", "<end>"]
    assert [token_id(model, name) for name in names] == [1, 1, 1, 1, 2, 3, 4, 0]
    with pytest.raises(tg.InputError, match=r"\[r\] \[e\] \[d\].*' red' with its leading space"):
        token_id(model, "red")
    for name in ("", "id:9999", "id:-1", -1, True, 1.0, "\ud800"):
        with pytest.raises(tg.InputError):
            token_id(model, name)


def test_a_dummy_space_does_not_change_the_token_named(tmp_path):
    model = tg.load(tiny.llama(tmp_path, tokenizer=tiny.sentencepiece_tokenizer()))
    assert [token_id(model, name) for name in ("a", " a")] == [model.tokenizer.id_of(name) for name in ("a", "▁a")]


def test_documents_reach_next_and_beam(cli, tmp_path):
    rules = [{"contains": "v2", "next": {"750": 1}}, {"next": {"600": 1}}]
    (policy := tmp_path / "policy.txt").write_text("v2")
    model = tiny.table(tmp_path / "m.json", rules)
    for command in (["next"], ["beam", "--max-tokens", 1]):
        assert "750" not in cli(*command, "?", "-m", model)[1]
        assert "750" in cli(*command, "?", "-m", model, "--doc", policy)[1]
