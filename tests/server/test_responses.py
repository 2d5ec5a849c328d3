import json
import math

import openai
import pytest
import talker
import tiny

import tokenglass as tg

THOUGHT = ["<think>", "Low ", "water.", "</think>", "It is ", "out."]


@pytest.fixture
def talking(serving, tmp_path):
    return serving(tg.load(talker.save(tmp_path / "talker.json")), defaults={"temperature": 0})


def test_a_response_goes_on_from_a_stored_one_without_its_instructions(talking):
    responses = talking.client.responses
    first = responses.create(instructions="Answer in French.", input="My cat is called Miso. Greet me.")
    second = responses.create(input="Cat?", previous_response_id=first.id)
    third = responses.create(input="Greet me.", previous_response_id=second.id)
    assert [one.output_text for one in (first, second, third)] == ["Bonjour.", "Miso.", "Hello."]
    said = [message["content"] for message in talking.store.get(third.id).request.messages]
    assert said == ["My cat is called Miso. Greet me.", "Bonjour.", "Cat?", "Miso.", "Greet me."]
    assert third.previous_response_id == second.id


def test_a_stored_response_equals_the_one_sent_until_it_is_deleted(saying):
    site = saying(*THOUGHT)
    responses = site.client.responses
    sent = responses.create(instructions="Be brief.", input="Tide?", metadata={"job": "7"}, max_output_tokens=50)
    again = responses.retrieve(sent.id)
    differing = {"created_at", "truncation"}  # the request's arrival, and a field that is not in the run
    assert again.model_dump(exclude=differing) == sent.model_dump(exclude=differing)
    responses.delete(sent.id)
    assert site.store.runs() == []
    with pytest.raises(openai.NotFoundError, match="may have been deleted"):
        responses.retrieve(sent.id)
    with pytest.raises(openai.BadRequestError, match="Send the earlier messages") as caught:
        responses.create(input="And now?", previous_response_id=sent.id)
    assert (caught.value.code, caught.value.param) == ("previous_response_not_found", "previous_response_id")


@pytest.mark.parametrize("name", ["last", "resp_", "resp_last"])
def test_a_run_cannot_be_had_without_its_whole_id(talking, name):
    whole = talking.client.responses.create(input="Hi.").id
    for guess in (name, whole[:-1]):
        assert talking.http.get(f"{talking.url}/v1/responses/{guess}").status_code == 404


def test_a_server_that_records_nothing_says_why_it_cannot_go_on(serving, tmp_path):
    responses = serving(tg.load(talker.save(tmp_path / "talker.json")), record=False).client.responses
    with pytest.raises(openai.BadRequestError, match="--no-record"):
        responses.create(input="Cat?", previous_response_id=responses.create(input="Hi.").id)


def test_reasoning_is_an_item_that_streams_and_can_be_sent_back_whole_or_by_reference(saying):
    site = saying(*THOUGHT)
    with site.client.responses.stream(model="any", input="Tide?") as stream:
        events, response = list(stream), stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.reasoning_text.delta") == "Low water."
    reasoning, _ = response.output
    assert (reasoning.content[0].text, response.output_text) == ("Low water.", "It is out.")
    assert response.usage.output_tokens_details.reasoning_tokens == 3

    references = [{"type": "item_reference", "id": item.id} for item in response.output]
    for items in (response.output, references):
        site.client.responses.create(
            input=[{"role": "user", "content": "Tide?"}, *items, {"role": "user", "content": "?"}]
        )
        reply = site.store.get("last").request.messages[1]
        assert (reply["reasoning_content"], reply["content"]) == ("Low water.", "It is out.")


def test_logprobs_are_the_models_own_streamed_or_not(talking):
    asking = {"model": "any", "input": "Greet me.", "include": ["message.output_text.logprobs"], "top_logprobs": 2}
    (entry,) = talking.client.responses.create(**asking).output[0].content[0].logprobs
    alternatives = {other.token: math.exp(other.logprob) for other in entry.top_logprobs}
    assert alternatives == pytest.approx({"Hello.": 0.95, "Bonjour.": 0.05})
    events = talking.client.responses.create(**asking, stream=True)
    (streamed,) = [one for event in events if event.type == "response.output_text.delta" for one in event.logprobs]
    assert (streamed.token, streamed.logprob) == (entry.token, entry.logprob)


def test_an_answer_that_is_cut_is_incomplete(talking):
    *_, last = talking.client.responses.create(input="Ramble.", max_output_tokens=3, stream=True)
    cut = last.response
    assert (last.type, cut.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (cut.output_text, cut.output[0].status) == ("la la la ", "incomplete")


def test_a_schema_holds_a_model_that_knows_nothing_of_it(site):
    schema = {"type": "object", "properties": {"tide": {"enum": ["in", "out"]}}, "required": ["tide"]}
    wanted = {"type": "json_schema", "name": "sea", "schema": schema | {"additionalProperties": False}, "strict": True}
    response = site.client.responses.create(input="Tide?", text={"format": wanted}, temperature=0)
    assert json.loads(response.output_text) in ({"tide": "in"}, {"tide": "out"})
    assert response.text.format.name == "sea"


def test_a_tool_that_is_not_strict_is_still_held_to_its_schema(serving, tmp_path):
    site = serving(tg.load(tiny.llama(tmp_path, max_position_embeddings=2000), threads=1))
    schema = {"type": "object", "properties": {"port": {"const": "Oban"}}, "required": ["port"]}
    tool = {"type": "function", "name": "tide", "parameters": schema | {"additionalProperties": False}, "strict": False}
    asking = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False, "max_output_tokens": 200}
    (call,) = site.client.responses.create(input="Tide?", temperature=0, **asking).output
    assert json.loads(call.arguments) == {"port": "Oban"}


def test_tokens_are_counted_as_they_would_be_sent(site):
    asking = {"input": "Tide?", "instructions": "Be brief."}
    counted = site.client.responses.input_tokens.count(**asking).input_tokens
    assert counted == site.client.responses.create(**asking, max_output_tokens=1).usage.input_tokens
    assert site.client.responses.input_tokens.count(input="x" * 1000).input_tokens > 1000 > site.model.context


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools[0]", "'web_search'"),
        ({"tools": [{"type": "code_interpreter", "container": "auto"}]}, "tools[0]", "'code_interpreter'"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice", "'file_search'"),
        ({"input": [{"type": "computer_call_output"}]}, "input[0]", "'computer_call_output'"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input[0].content[0]", "'input_file'"),
        ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
        ({"background": True}, "background", "wait for the response"),
        ({"max_output_tokens": -5}, "max_output_tokens", "-5"),
        ({"input": []}, "input", "lacks input"),
    ],
)
def test_what_a_local_model_cannot_do_is_refused_by_name(site, fields, param, words):
    status, body = site.post("/v1/responses", {"input": "Hi."} | fields)
    assert (status, body["error"]["param"]) == (400, param) and words in body["error"]["message"]
