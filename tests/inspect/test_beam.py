import itertools
import math

import pytest
import reference
import tiny
import torch

import tokenglass as tg

EXAMPLE_4 = [
    {"after": ">", "next": {"A": 0.6, "B": 0.4}},
    {"after": "A", "next": dict.fromkeys("vwxyz", 0.2)},
    {"after": "B", "next": {"v": 0.1, "w": 0.9}},
    {"next": {"<end>": 1}},
]


def test_worked_example_4(table):
    model = table(EXAMPLE_4)
    found = tg.beam(model, ">", raw=True, width=2)
    assert (found.greedy.text, found.greedy.probability) == ("Av", pytest.approx(0.12))
    assert (found.best[0].text, found.best[0].probability) == ("Bw", pytest.approx(0.36))
    assert "3.0 times as probable" in repr(found)
    assert math.exp(tg.show(model.complete(">", temperature=0)).logprob) == pytest.approx(0.12)
    assert [math.exp(s.logprob) for s in tg.score(model, ["Av", "Bw"], after=">").texts] == pytest.approx([0.12, 0.36])
    assert tg.beam(model, ">", raw=True, width=1).best == (found.greedy,)


def test_a_wide_beam_finds_what_trying_every_text_finds(table):
    rules = [
        {"after": "a", "next": {"a": 0.13, "b": 0.56, "<end>": 0.31}},
        {"next": {"a": 0.47, "b": 0.42, "<end>": 0.11}},
    ]
    model = table(rules)
    texts = ["".join(t) + "<end>" * (n < 4) for n in range(5) for t in itertools.product("ab", repeat=n)]
    every = sorted((s.logprob for s in tg.score(model, texts, after=">").texts), reverse=True)
    assert [c.logprob for c in tg.beam(model, ">", raw=True, width=16, max_tokens=4).best] == pytest.approx(every[:16])


@pytest.mark.parametrize("tuning", [{}, {"page_size": 3, "chunk_size": 2}])
def test_against_transformers(llama_folder, tuning):
    model, prompt = tg.load(llama_folder, **tuning), list(range(40, 68))
    found = tg.beam(model, prompt, raw=True, width=4, max_tokens=9, ignore_eos=True)
    theirs = reference.load(llama_folder).generate(
        torch.tensor([prompt]),
        num_beams=4,
        num_return_sequences=4,
        max_new_tokens=9,
        length_penalty=0.0,
        eos_token_id=None,
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
    )
    assert [list(c.ids) for c in found.best] == theirs.sequences[:, len(prompt) :].tolist()
    assert [c.logprob for c in found.best] == pytest.approx(theirs.sequences_scores.tolist(), abs=1e-3)
    run = model.complete(prompt, temperature=0, max_tokens=9, ignore_eos=True)
    assert (found.greedy.text, found.greedy.logprobs) == (run.text, tuple(step.logprob for step in run.steps))


@pytest.mark.parametrize(
    ("settings", "text", "reason"),
    [
        ({"stop": "w"}, "B", "stop_string"),
        ({"context": 2}, "Bw", "context_full"),
        ({"max_tokens": 1}, "A", "max_tokens"),
        ({}, "Bw", "no_continuation"),
    ],
)
def test_the_stop_rules_are_those_of_a_run(table, settings, text, reason):
    best = tg.beam(table(EXAMPLE_4[:3]), ">", raw=True, **settings).best[0]
    assert (best.text, best.stop_reason) == (text, reason)


def test_bad_input(llama):
    for options in ({"width": 0}, {"width": 65}, {"max_tokens": 0}, {"temperature": 0.5}):
        with pytest.raises(tg.InputError, match=next(iter(options))):
            tg.beam(llama, "a", **options)


def test_damaged_weights_are_named(tmp_path):
    model = tg.load(tiny.llama(tmp_path, edit=lambda tensors: tensors["model.norm.weight"].fill(math.nan)))
    for look in (tg.beam, tg.score, tg.next_token, tg.inside):
        with pytest.raises(tg.TokenglassError, match="NaN"):
            look(model, "ab")
