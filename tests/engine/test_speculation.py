import random

import pytest

import tokenglass as tg
from tokenglass.engine.speculation import COST_OF_A_ROW, NgramDrafter

LOOPING = {"ignore_eos": True, "seed": 2, "max_tokens": 150, "logit_bias": {40: 30, 41: 27, 42: 26}}


def cost(prompt, answer):
    """Of writing `answer`, in passes of one row."""
    drafter, ids, text, spent = NgramDrafter(), [*prompt, answer[0]], [*prompt, *answer], 1.0
    while len(ids) < len(text):
        drafted = drafter.draft(ids, len(text) - len(ids) - 1)
        right = next((n for n, token in enumerate(drafted) if token != text[len(ids) + n]), len(drafted))
        ids += text[len(ids) : len(ids) + right + 1]
        spent += 1 + COST_OF_A_ROW * len(drafted)
    return spent


def test_a_copy_with_edits_costs_under_half():
    text = random.Random(1).choices(range(500), k=400)
    assert cost(text, [999 if n % 60 == 59 else token for n, token in enumerate(text)]) < 200


@pytest.mark.parametrize("length", range(3, 10))
def test_guesses_that_keep_failing_lose_under_three_percent(length):
    phrase = list(range(length))
    answer = [token for n in range(100) for token in (*phrase, 100 + n)]
    assert cost([99], answer) < 1.03 * len(answer)


@pytest.mark.parametrize("temperature", [0, 1.0])
@pytest.mark.parametrize("limit", [{}, {"context": 60}, {"stop_ids": [42]}, {"frequency_penalty": 0.05}])
def test_a_run_is_the_same_with_it_on_or_off(llama_folder, monkeypatch, temperature, limit):
    runs, drafted = {}, {True: 0, False: 0}
    for on in drafted:
        model = tg.load(llama_folder, speculate=on, page_size=4)

        def counting(feeds, forward=model.engine.network.forward, on=on):
            drafted[on] += feeds[0].wanted - 1
            return forward(feeds)

        monkeypatch.setattr(model.engine.network, "forward", counting)
        runs[on] = model.complete([40] * 12, temperature=temperature, **LOOPING, **limit)
        assert model.complete([40] * 12, temperature=temperature, **LOOPING, **limit).digest == runs[on].digest
    assert (runs[True].steps, runs[True].stop_reason) == (runs[False].steps, runs[False].stop_reason)
    assert drafted[True] > 0 == drafted[False]
