from pathlib import Path

import pytest

import tokenglass as tg

PAINT = Path(__file__).parents[2] / "examples" / "paint.json"


def test_counts_stand_beside_exact_probabilities():
    found = tg.sample(tg.load(PAINT), "Paint it", 400, temperature=[1, 0.5, 0], raw=True, max_tokens=1, seed=1)
    warm, cool, greedy = ({answer.text: answer for answer in tally.answers} for tally in found.temperatures)
    assert [warm[" red"].probability, cool[" red"].probability] == pytest.approx([0.3, 0.45])
    for answer in (*warm.values(), *cool.values()):
        assert answer.count / 400 == pytest.approx(answer.probability, abs=0.06)
    assert found.temperatures[0].probability_seen == pytest.approx(1)
    assert [(a.count, a.probability) for a in greedy.values()] == [(400, 1)]
    assert found.temperatures[2].repetition.repeats and "The model repeated itself" in repr(found)


def test_two_spellings_of_one_text_add_up(table):
    rules = [{"after": ">", "next": {"ab": 0.3, "a": 0.5, "c": 0.2}}, {"after": "a", "next": {"b": 0.5, "<end>": 0.5}}]
    found = tg.sample(table([*rules, {"next": {"<end>": 1}}]), ">", 100, raw=True, seed=0)
    assert {a.text: a.probability for a in found.answers} == pytest.approx({"ab": 0.55, "a": 0.25, "c": 0.2})


def test_the_prompt_is_computed_once_and_each_sample_is_a_run_of_its_own(llama_folder, llama, monkeypatch):
    model, runs, rows = tg.load(llama_folder), [], []
    forward = model.engine.network.forward
    monkeypatch.setattr(
        model.engine.network, "forward", lambda feeds: rows.extend(f.stop - f.start for f in feeds) or forward(feeds)
    )
    found = tg.sample(model, "word " * 30, 40, temperature=[0.5, 1], max_tokens=1, on_run=runs.append)
    assert sum(rows) == found.prompt_tokens_computed == found.prompt_tokens + 79  # each reads the last token again
    assert len({(run.settings.temperature, run.choice) for run in runs}) == 80 and tg.replay(runs[-1], llama)


@pytest.mark.parametrize("wrong", [{"n": 0}, {"temperature": []}, {"temperature": [1, -1]}, {"context": 2}, {"top": 1}])
def test_bad_input(quiz, wrong):
    with pytest.raises(tg.InputError):
        tg.sample(quiz, "France", **wrong)
