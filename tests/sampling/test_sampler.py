import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import numbers

import tokenglass as tg
from tokenglass.engine import generation
from tokenglass.sampling.draw import draw, edges_of, land
from tokenglass.sampling.sampler import EARLY, Distribution, apply_stages
from tokenglass.sampling.settings import resolve

PAINT = Path(__file__).parents[2] / "examples/paint.json"


def trace(logits, history=(), prompt_length=0, **settings):
    raw = Distribution(np.float32(logits), np.arange(len(logits)))
    return apply_stages(raw.candidates, resolve({"request": settings})[0], history, prompt_length)


def probabilities(logits, *arguments, **settings):
    result = trace(logits, *arguments, **settings)
    return [result.chance(token)[0] for token in range(len(logits))]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [0.665, 0.245, 0.090]), ({"temperature": 0.5}, [0.867, 0.117, 0.016]), ({"top_p": 0.9}, [0.731, 0.269, 0])],
)
def test_worked_example_1(settings, expected):
    assert probabilities([2, 1, 0], **settings) == pytest.approx(expected, abs=5e-4)


def test_worked_example_2_on_the_draw_itself():
    edges = edges_of(np.array([0.7, 0.2, 0.1]))
    assert [land(edges, number) for number in (0, 0.699, 0.7, 0.8, 0.899, 0.9, 1 - 2**-53)] == [0, 0, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("live", [EARLY - 5, EARLY, EARLY + 1, 2 * EARLY])
def test_a_large_vocabulary_has_the_intervals_of_one_running_sum(live):
    logits = numbers("logits", 2 * EARLY).copy()
    logits[live:] = -2000  # in play, with a weight of 0
    found = trace(logits)
    edges = np.cumsum(found.final.weights / found.final.total)
    edges[live - 1 :] = 1
    for token in {1, live - 1, *range(EARLY - 6, min(live, EARLY + 2))}:
        start, end = edges[token - 1 : token + 1]
        assert found.chance(token)[1] == (start, end)
        assert found.token_at(start) == found.token_at(math.nextafter(end, 0)) == token


@pytest.mark.parametrize(("edge", "before", "after"), [(0.7, "Paris", "Lyon"), (0.9, "Lyon", "Other")])
def test_worked_example_2_through_a_model(table, monkeypatch, edge, before, after):
    model = table([{"next": {"Paris": 0.7, "Lyon": 0.2, "Other": 0.1}}])
    for number, city in ((edge - 1e-6, before), (edge + 1e-6, after)):
        monkeypatch.setattr(generation, "draw", lambda *_, number=number: number)
        assert model.complete("?", max_tokens=1).text == city


def test_worked_example_3(monkeypatch):
    def step(**settings):
        return model.complete("Paint it", max_tokens=1, top_logprobs=6, **settings).steps[0]

    model = tg.load(PAINT)
    monkeypatch.setattr(generation, "draw", lambda *_: 0.65)
    by_id = [math.exp(top.logprob) for top in sorted(step().top, key=lambda top: top.id)]
    assert by_id == pytest.approx([0.1, 0.1, 0.1, 0.3, 0.2, 0.2])
    assert (step(temperature=0).token, step().token, step().interval) == (" red", " blue", pytest.approx((0.6, 0.8)))
    assert (step(top_k=2).token, step(top_k=2).probability) == (" blue", pytest.approx(0.4))
    assert step(top_k=2).kept == {"model": 6, "top_k": 2}
    monkeypatch.setattr(generation, "draw", lambda *_: 0.5)
    assert (step(temperature=0.5).token, step(temperature=0.5).probability) == (" red", pytest.approx(0.45))


@pytest.mark.parametrize(
    "settings", [*({"temperature": t} for t in (1e-4, 1e-30, 5e-324)), {"top_p": 1e-9}, {"top_p": 0}, {"min_p": 1}]
)
def test_extreme_settings_keep_the_best_token(settings):
    result = trace([31, 30, -5], **settings)
    assert result.token_at(0) == result.token_at(1 - 2**-53) == 0


@pytest.mark.parametrize("settings", [{"top_p": 1e-12}, {"top_p": 0}, {"top_k": 1, "top_p": 0.7}])
def test_the_best_of_5000_is_kept_by_construction(settings):
    logits = numbers("flat", 5000, scale=0.01)
    logits[4321] = 0.02
    assert trace(logits, **settings).final.ids.tolist() == [4321]


def test_ties_go_to_the_lowest_id_and_top_p_stops_on_reaching_p():
    assert trace([0, 1, 1, 1], temperature=0).final.ids.tolist() == [1]
    assert trace([0] * 4, top_p=0.5).final.ids.tolist() == [0, 1]
    assert trace([0] * 9000, top_k=3).final.ids.tolist() == [0, 1, 2]


def test_a_banned_token_has_no_interval():
    result = trace([5, 0, 5], logit_bias={0: -math.inf, 2: -1000})
    assert [result.chance(token) for token in range(3)] == [(0, None), (1, (0, 1)), (0, None)]


def test_repetition_counts_each_token_in_the_window_once():
    result = trace([4] * 10, [1, 2, 3, 8, 8, 9], 6, repetition_penalty=2, penalty_window=3)
    assert result.final.scores.tolist() == [4] * 8 + [2, 2]


def test_presence_and_frequency_count_the_answer_and_not_the_prompt():
    result = trace([0] * 4, [0, 1, 1, 1, 2], 2, presence_penalty=1, frequency_penalty=0.25)
    assert result.final.scores.tolist() == [0, -1.5, -1.25, 0]


@given(
    size=st.sampled_from([7, 300, 20000]),
    temperature=st.floats(0.2, 3),
    top_k=st.integers(1, 30000),
    top_p=st.floats(0.01, 0.999),
    min_p=st.floats(0, 0.5),
    penalty=st.floats(0.5, 2),
)
def test_the_stages_agree_with_transformers(size, temperature, top_k, top_p, min_p, penalty):
    logits, history = numbers("logits", size, scale=6), [1, 4, 4, 6]
    stages = transformers.LogitsProcessorList(
        [
            transformers.SequenceBiasLogitsProcessor([[[4], 2.5]]),
            transformers.RepetitionPenaltyLogitsProcessor(penalty),
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
    )
    expected = stages(torch.tensor([history]), torch.tensor(logits).double()[None])[0].softmax(0).numpy()
    shape = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    final = trace(logits, history, 4, logit_bias={4: 2.5}, repetition_penalty=penalty, **shape).final
    assert final.ids.tolist() == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose(final.probabilities, expected[final.ids], rtol=1e-9)


def test_draws_are_uniform_and_depend_on_each_input():
    counts = Counter(int(draw(1, 0, step) * 10) for step in range(10000))
    assert sum((counts[tenth] - 1000) ** 2 / 1000 for tenth in range(10)) < 27.9  # chi-squared, 9 degrees, p = 0.001
    assert len({draw(1, 2, 3), draw(2, 2, 3), draw(1, 3, 3), draw(1, 2, 4), draw(12, 3, 0), draw(1, 23, 0)}) == 6


def test_recorded_logprobs_are_the_raw_models(llama):
    cold, hot = (llama.complete("the", max_tokens=1, temperature=t, top_p=p) for t, p in ((0.2, 0.1), (1.5, 1)))
    assert cold.steps[0].top == hot.steps[0].top


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1}, "temperature cannot be -1"),
        ({"temperature": math.nan}, "temperature"),
        ({"temperature": 10**400}, "temperature"),
        ({"top_p": 1.5}, "from 0 to 1"),
        ({"top_k": 2.5}, "whole number"),
        ({"seed": True}, "seed"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"stop": [""]}, "stop"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"logit_bias": {9999: 1}}, "9999 in logit_bias is out of range"),
        ({"logit_bias": {"x": 1}}, "logit_bias"),
        ({"logit_bias": {1: math.inf}}, "bias of id 1"),
        ({"context": 401}, "has 400 positions"),
        ({"temprature": 1}, "Did you mean temperature"),
    ],
)
def test_an_invalid_setting_is_named(llama, settings, message):
    with pytest.raises(tg.InputError, match=message):
        llama.complete("a", **settings)
