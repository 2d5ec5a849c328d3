"""Schemas as generators write them, and answers as models write them."""

import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import pytest
import tiny
from pydantic import Field
from tooling import TEMPLATES, TIDE, speaker

import tokenglass as tg

HERE = Path(__file__).parent
ZOD = json.loads((HERE / "zod-schemas.json").read_text(encoding="utf-8"))


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    good: bool = True


class Node(pydantic.BaseModel):
    name: str
    children: list["Node"] = []


PYDANTIC = [
    (Annotated[str, Field(min_length=1, max_length=80)], "München"),
    (Annotated[str, Field(pattern=r"^[A-Z]{2}\d{3}$")], "AB123"),
    (Annotated[int, Field(ge=-(2**63), le=2**63 - 1)], 2**62),
    (Annotated[float, Field(ge=-3.4028235e38, le=3.4028235e38)], 1.5),
    (Annotated[int, Field(multiple_of=5)], 15),
    (pydantic.PositiveFloat, 0.001),
    (bool, True),
    (bytes, "abc"),
    (Decimal, "12.50"),
    (Path, "/etc/hosts"),
    (pydantic.UUID4, "0b9f6c1e-7d3a-4c5b-9e2f-1a2b3c4d5e6f"),
    (pydantic.HttpUrl, "https://example.org/a?b=1"),
    (pydantic.SecretStr, "hush"),
    (IPv4Address, "192.0.2.1"),
    (dt.date, "2031-02-04"),
    (dt.datetime, "2031-02-04T10:30:00Z"),
    (dt.time, "10:30:00Z"),
    (dt.timedelta, "PT90M"),
    (Enum("Colour", {"red": "red", "blue": "blue"}), "blue"),
    (Literal[1, "two", None], None),
    (int | None, None),
    (int | str | list[int], [1]),
    (set[str], ["a", "b"]),
    (frozenset[int], [3]),
    (tuple[int, str], [1, "a"]),
    (list[list[float]], [[0.5], []]),
    (dict[str, int], {"b": 1, "a": 2}),
    (dict[Literal["x", "y"], bool], {"y": False}),
    (Any, {"deep": [None]}),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"good": False, "kind": "dog"}),
    (Node, {"children": [{"name": "b"}], "name": "a"}),
]


def function(parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


def call(arguments):
    return f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'


def insisting(folder, text, **options):
    """A model that writes a text if it may, and that has a token for every other ASCII character if it may not."""
    rules = [{"after": "assistant\n" + text[:n], "next": {c: 1}} for n, c in enumerate([*text, "<end>"])][::-1]
    others = dict.fromkeys(['"', "}", "<end>", *map(chr, range(32, 127))], 1e-5)
    rules = [rule | {"next": others | rule["next"]} for rule in [*rules, {"next": {"<end>": 1}}]]
    options = {"chat_template": tiny.CHATML, "control": tiny.CONTROLS} | options
    return tg.load(tiny.table(folder / "insisting.json", rules, **options))


@pytest.mark.parametrize("generator", ["pydantic", "zod"])
def test_everyday_types_are_accepted_as_tools_and_their_values_pass(tmp_path, generator):
    cases = [(one["schema"], one["value"]) for one in ZOD]
    if generator == "pydantic":
        models = [(pydantic.create_model("Arguments", value=(kind, ...)), value) for kind, value in PYDANTIC]
        cases = [(model.model_json_schema(), model(value=value) and value) for model, value in models]
    assert len(cases) >= 30
    for schema, value in cases:
        text = call(json.dumps({"value": value}))
        run = speaker(tmp_path, [text[:30], text[30:]], ["No."]).chat("Hi", tools=[function(schema)], temperature=0)
        assert (run.text, run.overruled) == (text, ()), schema
        assert not any("breaks" in notice or "not enforced" in notice for notice in run.notices), schema


GREP = function({"properties": {"folder": {"type": "string"}, "pattern": {"type": "string"}}, "required": ["pattern"]})
# What the first version of the mask turned into something else: the text, the template and the request.
CHANGED = {
    "escape": (r'"M\u00fcnchen"', tiny.CHATML, {"schema": {"type": "string"}}),
    "order": (call('{"pattern": "x", "folder": "y"}'), tiny.CHATML, {"tools": [GREP]}),
    "name": ('{"name": "Oban", "size": 3}', TEMPLATES["llama"], {"tools": [TIDE]}),
}


@pytest.mark.parametrize("case", CHANGED)
def test_the_mask_leaves_valid_output_alone_and_a_released_run_still_replays(tmp_path, case):
    text, template, request = CHANGED[case]
    model = insisting(tmp_path, text, chat_template=template)
    run = model.chat("Hi", temperature=0, max_tokens=100, **request)
    assert (run.text, run.overruled) == (text, ())
    released = tg.open_run(HERE.parent / "samples" / f"run-2-mask-{case}.json")
    assert released.overruled and released.text != text
    assert tg.replay(released, model) and tg.replay(run, model)
    assert model.prepare(released.request, {}).prompt.text == released.prompt.text


def test_a_call_in_reasoning_that_never_closes_is_a_call(tmp_path):
    model = speaker(tmp_path, ["<think>", "I will look.", call('{"pattern": "x"}')])
    reply = model.chat("Hi", tools=[GREP], temperature=0).reply
    assert (reply.reasoning, [one.arguments for one in reply.tool_calls]) == ("I will look.", ['{"pattern": "x"}'])
    model = speaker(tmp_path, ["<think>", call('{"pattern": "x"}'), " Or not."])
    run = model.chat("Hi", tools=[GREP], temperature=0)
    assert not run.reply.tool_calls and "The reasoning never closed" in run.notices[-1]


def test_a_call_that_breaks_what_the_mask_could_not_enforce_is_announced(tmp_path):
    unique = function({"properties": {"a": {"type": "array", "uniqueItems": True}}})
    run = speaker(tmp_path, [call('{"a": [1, 1]}')]).chat("Hi", tools=[unique])
    assert "The call to f breaks its schema" in run.notices[-1]


@pytest.mark.parametrize("version", [1, 2])
def test_a_long_chain_of_references_does_not_end_the_process(tmp_path, version):
    chain = {f"d{n}": {"type": "object", "properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}} for n in range(1000)}
    schema = tiny.write_json(tmp_path / "schema.json", {"$ref": "#/$defs/d0", "$defs": chain | {"d1000": {}}})
    code = f"""import sys, json, dataclasses, tokenglass as tg
model = tg.load(sys.argv[1])
request = dataclasses.replace(model.request("Hi", schema=json.load(open(sys.argv[2]))), grammar={version})
print(model.start(model.prepare(request, {{}})).run)"""
    name = speaker(tmp_path, ["{}"]).identity.name
    assert subprocess.check_output([sys.executable, "-c", code, name, schema], text=True) == "{}\n"


def test_a_number_that_json_lacks_is_named_with_its_place(llama):
    with pytest.raises(tg.InputError, match=r"schema\.properties\.a\.minimum is not a finite number"):
        llama.chat("x", schema={"properties": {"a": {"minimum": float("nan")}}})
