import datetime
import json
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
import tiny
from tooling import speaker

import tokenglass as tg
from tokenglass.runs.record import ToolCall


class Box(pydantic.BaseModel):
    depth: int


def tide(port: Annotated[str, pydantic.Field(description="Its name")], unit: Literal["m", "ft"] = "m") -> str:
    """The height of the tide."""
    return {"Oban": "3.7"}[port] + unit


async def pack(box: Box, on: datetime.date, model_config: int = 0, _json: int | None = pydantic.Field(2, gt=1)):
    return {"box": box, "day": on.day, "sum": model_config + _json}


def call(name, arguments):
    return tg.Toolbox([tide, pack]).run(ToolCall("id", name, arguments))


def test_a_signature_becomes_a_schema():
    (schema,) = (tool["function"] for tool in tg.Toolbox([tide]).schemas)
    assert (schema["name"], schema["description"]) == ("tide", "The height of the tide.")
    assert schema["parameters"]["properties"]["port"] == {"type": "string", "description": "Its name"}
    valid = jsonschema.Draft202012Validator(schema["parameters"]).is_valid
    assert [*map(valid, [{"port": ""}, {}, {"port": "", "unit": "yd"}, {"port": "", "x": 1}])] == [True, *[False] * 3]


def test_arguments_arrive_typed_and_a_result_leaves_as_json():
    result = call("pack", '{"box": {"depth": 3}, "on": "2031-02-04", "model_config": 5}')
    assert json.loads(result.text) == {"box": {"depth": 3}, "day": 4, "sum": 7}
    assert result.message == {"role": "tool", "content": result.text, "tool_call_id": "id", "name": "pack"}


@pytest.mark.parametrize(
    ("name", "arguments", "outcome", "told"),
    [
        ("tide", '{"port": Oban}', "malformed", "Invalid JSON"),
        ("tide", "[" * 5000, "malformed", "Invalid JSON"),
        ("tide", '{"port": 7}', "invalid", "port: Input should be a valid string"),
        ("tide", '{"harbour": "Oban"}', "invalid", "port: Field required"),
        ("pack", '{"box": {"depth": "3"}, "on": "2031-02-04"}', "invalid", "box.depth"),
        ("wind", "{}", "unknown", "The tools are tide, pack"),
        ("tide", '{"port": "Ely"}', "raised", "tide raised KeyError: 'Ely'"),
    ],
)
def test_what_goes_wrong_is_told_to_the_model(name, arguments, outcome, told):
    assert (result := call(name, arguments)).outcome == outcome
    assert told in result.text


def test_a_schema_that_the_mask_cannot_enforce_is_checked_afterwards(tmp_path):
    def tag(names: set[int]): ...

    run = speaker(tmp_path, ["Hi"]).chat("x", tools=tg.Toolbox([tag]).schemas)
    assert "checked afterwards: uniqueItems at #/properties/names" in run.notices[-1]


def test_a_function_that_cannot_be_described_is_refused():
    def untyped(port): ...
    def starred(*ports: str): ...
    def opaque(run: tg.Model): ...

    for function, cause in [(untyped, "has no type"), (starred, "by name"), (opaque, "no schema"), (lambda: 0, "def")]:
        with pytest.raises(tg.InputError, match=cause):
            tg.Toolbox([function])


def test_a_file_offers_its_own_public_functions(tmp_path):
    path = tmp_path / "tools.py"
    lines = [
        "from __future__ import annotations",
        "from os.path import join",
        "def _hidden(): ...",
        "def add(a: int): ...",
    ]
    path.write_text("\r\n".join(lines), encoding="utf-16")
    assert [tool["function"]["name"] for tool in tg.Toolbox.from_file(path).schemas] == ["add"]
    for text, cause in [("x = 1\n1 / 0", "at line 2: ZeroDivisionError"), ("def (", "SyntaxError"), ("", "no tool")]:
        path.write_text(text, encoding="utf-8")
        with pytest.raises(tg.InputError, match=cause):
            tg.Toolbox.from_file(path)


def calling(arguments):
    return f'<tool_call>{{"name": "tide", "arguments": {arguments}}}</tool_call>'


@pytest.fixture
def converse(table):
    """`replies` maps a text in the prompt to the model's answer; the earliest that is found wins."""

    def loop(replies, approve=None, **options):
        rules = [{"after": "assistant\n", "contains": seen, "next": {text: 1}} for seen, text in replies.items()]
        model = table([*rules, {"next": {"<end>": 1}}], chat_template=tiny.CHATML)
        toolbox = tg.Toolbox([tide], **options)
        turn, messages, outcomes = toolbox.turn(approve), [{"role": "user", "content": "How high?"}], []
        while True:
            run = model.chat(messages, tools=toolbox.schemas, tool_choice=turn.tool_choice)
            if not (results := turn.answer(run)):
                return run, outcomes
            messages += [tg.reply_message(run), *(result.message for result in results)]
            outcomes += [result.outcome for result in results]

    return loop


def test_a_model_that_is_corrected_gets_there(converse):
    replies = {"3.7m": "It is 3.7.", "valid string": calling('{"port": "Oban"}'), "not be read": calling('{"port": 7}')}
    run, outcomes = converse(replies | {"": "<tool_call>tide(Oban)</tool_call>"}, strict=False)
    assert (run.text, outcomes, run.prompt.left_out) == ("It is 3.7.", ["malformed", "invalid", "ok"], ())


def test_a_repeated_call_is_not_run_again_and_the_tools_are_withdrawn(converse, caplog):
    asked = []
    replies = {"3.7m": calling('{ "port":"Oban" }'), "": calling('{"port": "Oban"}')}
    run, outcomes = converse(replies, lambda *given: not asked.append(given))
    assert (outcomes, asked) == (["ok", "repeated"], [("tide", {"port": "Oban"})])
    assert ([part.name for part in run.prompt.left_out], "<tools>" in run.prompt.text) == (["tide"], False)
    assert "repeated a call to tide" in caplog.text


def test_the_step_limit_ends_a_model_that_never_answers(converse, caplog):
    assert converse({"": "<tool_call>?"}, max_steps=3, strict=False)[1] == ["malformed"] * 3
    assert "max_steps (3)" in caplog.text


def test_a_declined_call_does_not_run(converse):
    run, outcomes = converse({"did not allow": "Sorry.", "": calling('{"port": "Ely"}')}, lambda *_: False)
    assert (run.text, outcomes) == ("Sorry.", ["declined"])
