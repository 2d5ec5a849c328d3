import json
import re

import jsonschema
import openai
import pydantic
import pytest
import tiny

import tokenglass as tg

PORT = {"type": "object", "properties": {"port": {"enum": ["Oban", "Wick"]}}, "required": ["port"]}


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters or {"type": "object"}, **more}}


TIDE = tool("tide_height", PORT | {"additionalProperties": False})


def call(name, arguments):
    return f'<tool_call>{{"name": "{name}", "arguments": {json.dumps(arguments)}}}</tool_call>'


def calls(message):
    return [(one.function.name, json.loads(one.function.arguments)) for one in message.tool_calls]


def both(site, **fields):
    return site.chat(**fields).choices[0], site.accumulated(**fields)[0].choices[0]


def test_two_calls_in_one_turn_streamed_or_not(saying):
    site = saying(*call("tide_height", {"port": "Oban"}), "\n", *call("tide_height", {"port": "Wick"}))
    for choice in both(site, tools=[TIDE]):
        assert calls(choice.message) == [("tide_height", {"port": "Oban"}), ("tide_height", {"port": "Wick"})]
        assert (choice.finish_reason, choice.message.content or None) == ("tool_calls", None)
        run = site.store.get(choice.run_id)
        assert [one.id for one in choice.message.tool_calls] == [one.id for one in run.reply.tool_calls]
        assert len({one.id for one in choice.message.tool_calls}) == 2
        assert run.text.startswith("<tool_call>")
    assert len(site.chat(tools=[TIDE], parallel_tool_calls=False).choices[0].message.tool_calls) == 1


@pytest.mark.parametrize("arguments", [{"box": {"depth": 3}}, {}, {"body": "close it with </tool_call> please"}])
def test_argument_deltas_join_to_the_whole(saying, arguments):
    whole, gathered = both(saying(*call("save", arguments)), tools=[tool("save")])
    assert calls(whole.message) == [("save", arguments)]
    assert gathered.message.tool_calls[0].function.arguments == whole.message.tool_calls[0].function.arguments
    assert not whole.message.content and not gathered.message.content


def test_a_call_goes_round_as_history(saying):
    site = saying(*call("tide_height", json.dumps({"port": "Oban"})))
    tools, question = [tool("tide_height", PORT, strict=False)], {"role": "user", "content": "How high?"}
    message = site.chat([question], tools=tools).choices[0].message
    assert calls(message) == [("tide_height", {"port": "Oban"})]
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "3.1 m"}
    asked = {key: value for key, value in message.to_dict().items() if key != "content"}
    prompts = {
        site.store.get(site.chat([question, turn, result], tools=tools, max_tokens=0).id).prompt.text
        for turn in (message, asked, asked | {"content": None}, asked | {"content": ""})
    }
    (prompt,) = prompts
    assert '{"port": "Oban"}' in prompt and "3.1 m" in prompt and "None" not in prompt


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "tide_height"}}])
def test_a_call_can_be_demanded_of_a_model_that_knows_nothing(serving, tmp_path, choice):
    site = serving(tg.load(tiny.llama(tmp_path / "long", max_position_embeddings=2000), threads=1))
    for answer in both(site, tools=[TIDE], tool_choice=choice, parallel_tool_calls=False, seed=1):
        ((name, arguments),) = calls(answer.message)
        jsonschema.validate(arguments, PORT)
        assert (name, answer.finish_reason) == ("tide_height", "tool_calls")
    withdrawn = site.chat(tools=[TIDE], tool_choice="none", max_tokens=3)
    assert withdrawn.choices[0].message.tool_calls is None
    assert [one["source"] for one in withdrawn.tokenglass["left_out"]] == ["tool"]


def test_reasoning_is_returned_apart(saying):
    for choice in both(saying("<th", "ink>", "Hm", ".", "</think>", "Yes")):
        assert (choice.message.reasoning_content, choice.message.content) == ("Hm.", "Yes")


def test_the_clients_parser_gets_its_object(site):
    class Tide(pydantic.BaseModel):
        rising: bool

    fields = {"model": "tiny", "messages": [{"role": "user", "content": "Tide?"}], "response_format": Tide, "seed": 1}
    answer = site.client.chat.completions.parse(**fields)
    with site.client.chat.completions.stream(**fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == answer.choices[0].message.parsed
    assert isinstance(answer.choices[0].message.parsed, Tide)
    assert (answer.choices[0].finish_reason, answer.tokenglass["notices"]) == ("stop", [])
    wanted = {"type": "json_schema", "json_schema": {"schema": {"enum": ["ebb"]}}}
    assert json.loads(site.complete("Tide:", extra_body={"response_format": wanted}).choices[0].text) == "ebb"


def test_json_mode_ends_though_the_model_prefers_newlines(serving, table):
    site = serving(table([{"next": {"\n": 0.7, "{": 0.2, "}": 0.1}}]))
    choice = site.chat(response_format={"type": "json_object"}, temperature=0, max_tokens=200).choices[0]
    assert (json.loads(choice.message.content), choice.finish_reason) == ({}, "stop")


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "string", "pattern": "[a-"}, "pattern"),
        ({"properties": {"ports": {"type": "array", "uniqueItems": True}}}, "uniqueItems.*ports|ports.*uniqueItems"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_before_any_stream_if_strict_and_else_announced(
    site, schema, named
):
    wanted = {"name": "x", "schema": schema}
    with pytest.raises(openai.BadRequestError, match=named):
        site.chat(response_format={"type": "json_schema", "json_schema": wanted | {"strict": True}}, stream=True)
    reply = site.chat(response_format={"type": "json_schema", "json_schema": wanted})
    assert re.search(f"checked afterwards: .*({named})", reply.tokenglass["notices"][0])
