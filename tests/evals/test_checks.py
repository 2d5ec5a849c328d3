from dataclasses import replace

import jsonschema
import pytest

import tokenglass as tg
from tokenglass.base import patterns
from tokenglass.evals.cases.source import read_cases
from tokenglass.evals.checks import failures
from tokenglass.runs.record import Reply, ToolCall

SLOW = "(a|aa)+$"


@pytest.fixture(scope="module")
def check(quiz):
    run = quiz.chat("France", temperature=0)

    def failed(text, reply=None, **checks):
        (case,) = read_cases([{"prompt": "q", **checks}])
        return list(failures(case, replace(run, text=text, reply=reply)))

    return failed


@pytest.mark.parametrize(
    ("checks", "good", "bad", "reason"),
    [
        ({"equals": ["4", "four"]}, " four\n", "4.", 'is not "4" or "four"'),
        ({"contains": ["a", "b"]}, "ba", "aB", 'lacks "b"'),
        ({"contains": "Café", "ignore_case": True}, "CAFE\u0301", "cafe", 'lacks "Café"'),
        ({"excludes": "sorry"}, "yes", "so sorry", 'holds "sorry"'),
        ({"regex": r"\b\d{3}\b"}, "is 600.", "6000", "does not match"),
        ({"schema": {"type": "number"}}, "1.5", "NaN", "is not JSON"),
        ({"schema": {"properties": {"n": {"maximum": 3}}}}, '{"n": 3}', '{"n": 4}', "maximum of 3 at $.n"),
    ],
)
def test_each_check_passes_and_fails(check, checks, good, bad, reason):
    assert check(good, **checks) == []
    (found,) = check(bad, **checks)
    assert reason in found


def test_reasoning_is_not_the_answer(check):
    assert check("<think>Paris</think>Lyon", Reply("Lyon", "Paris"), contains="Paris") == ['lacks "Paris"']


@pytest.mark.parametrize(
    ("wanted", "passes"),
    [
        ("tide", True),
        ({"name": "tide", "arguments": {"days": 1.0}}, True),
        ({"name": "tide", "arguments": {"days": True}}, False),
        ({"name": "tide", "arguments": {"port": "Hull"}}, False),
        (["tide", "wind"], False),
        (False, False),
    ],
)
def test_tool_calls(check, wanted, passes):
    reply = Reply("", None, (ToolCall("1", "tide", '{"port": "Oban", "days": 1}'),))
    assert (check("", reply, tool_call=wanted) == []) == passes
    assert (check("no call", tool_call=wanted) == []) == (wanted is False)


@pytest.mark.parametrize("value", [{"x1": 1, "id": "ab"}, {"x1": "1"}, {"y": 1}, {"id": "ba"}, {}, [1], "b"])
def test_the_keywords_with_time_limits_agree_with_jsonschema(value):
    schema = {
        "properties": {"id": {"pattern": "^a"}},
        "patternProperties": {r"^x\d": {"type": "integer"}},
        "additionalProperties": False,
    }
    assert (patterns.schema_fault(schema, value) is None) == jsonschema.Draft202012Validator(schema).is_valid(value)


DOUBLING = {
    "$ref": "#/$defs/0",
    "$defs": {"60": {}} | {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)},
}


@pytest.mark.parametrize(
    "checks",
    [
        {"regex": SLOW},
        {"schema": {"allOf": [{"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW}]}},
        {"schema": DOUBLING},
    ],
)
def test_a_slow_pattern_is_given_up(check, checks, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    with pytest.raises(tg.InputError, match="took more than"):
        check(f'"{"a" * 80}b"', **checks)


def test_a_schema_opens_no_file(check, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(tg.InputError, match="which is not in it"):
        check("1", schema={"$ref": (tmp_path / "other.json").as_uri()})
