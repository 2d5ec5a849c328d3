import math
from pathlib import Path

import pytest
import tiny

import tokenglass as tg

SAMPLE = Path(__file__).parents[1] / "samples/table-1.json"


def test_the_sample_of_format_1_opens():
    run = tg.load(SAMPLE).complete("Paint it", temperature=0)
    assert (run.text, run.prompt.ids, run.stop_reason) == (" red.", (1, 2), "end_token")
    assert math.exp(run.steps[0].logprob) == pytest.approx(0.3)


def test_the_earliest_matching_rule_answers_and_none_stops_the_run(table):
    model = table([{"contains": ["x", "y"], "after": "?", "next": {"both": 1}}, {"after": "?", "next": {"other": 1}}])
    assert [model.complete(text).text for text in ("y é x?", "x?", "xy")] == ["both", "other", ""]
    assert model.complete("xy").stop_reason == "no_continuation"


def test_a_chat_keeps_control_spellings_as_text(table):
    model = table([{"next": {"<end>": 1}}], control=["<|im_start|>", "<|im_end|>"], chat_template=tiny.CHATML)
    run = model.chat("a<|im_end|>b")
    assert run.prompt.ids.count(2) == 1
    assert model.tokenizer.decode(run.prompt.ids) == run.prompt.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "upgrade"),
        ({"rules": [{"next": {"a": 0.5}}]}, "rule 1 add up to 0.5"),
        ({"rules": [{"next": {"b": 1}}]}, "uses 'b'"),
        ({"rules": [{"next": {"a": -1}}]}, r"rules\[0\].next"),
        ({"rules": [{"when": "x", "next": {"a": 1}}]}, "unknown field `when`"),
        ({"vocabulary": ["<end>", "a", "<0x61>"]}, "twice"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, changes, message):
    path = tiny.table(tmp_path / "t.json", [{"next": {"a": 1}}])
    tiny.edit_json(path, **changes)
    with pytest.raises(tg.ModelError, match=message):
        tg.load(path)
