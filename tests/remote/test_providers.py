"""The ways of particular endpoints: OpenAI's strict schemas, Ollama's calls, OpenRouter's errors and reasoning."""

import json
from pathlib import Path

import pytest
from endpoints import DONE, KEY, Reply, delta, event, refuses, says, whole

import tokenglass as tg
from tokenglass.remote import call

SAMPLE = Path(__file__).parents[1] / "samples" / "run-2-observed-calls.json"
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
OBAN, DOVER = '{"port": "Oban"}', '{"port": "Dover"}'


def described(heard):
    return heard.body["response_format"]["json_schema"]


def test_a_schema_is_sent_as_strict(mock, remote):
    mock.replies = [says('{"a": 1}')]
    assert remote.chat("Hi", schema=SCHEMA).notices == ()
    assert described(mock.heard[0]) == {"name": "answer", "schema": SCHEMA, "strict": True}


def test_a_schema_that_is_refused_as_strict_is_sent_without_and_the_next_is_strict_again(mock, remote):
    complaint = "Invalid schema for response_format 'answer': 'additionalProperties' is required to be false."
    mock.replies = [refuses(400, complaint), says('{"a": 1}')]
    assert "asked without strict" in remote.chat("Hi", schema=SCHEMA).notices[0]
    assert remote.chat("Hi", schema=SCHEMA | {"additionalProperties": False}).notices == ()
    assert ["strict" in described(heard) for heard in mock.heard] == [True, False, True]


@pytest.mark.parametrize(("text", "told"), [('{"a": "one"}', "not of type 'integer' at $.a"), ("Sure!", "not JSON")])
def test_an_endpoint_that_ignores_the_schema_is_found_out(mock, ask, tmp_path, text, told):
    mock.replies = [says(text)]
    (path := tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    status, _, stderr = ask("run", "Hi", "--schema", path)
    assert (status, "did not enforce the schema" in stderr, told in stderr) == (0, True, True)


def part(arguments, name="tide", **more):
    return {"index": 0, "function": {"name": name, "arguments": arguments}, **more}


def streamed(*deltas):
    events = [event(choices=[{"index": 0, "delta": one}]) for one in deltas]
    return Reply([*events, event(choices=[{"index": 0, "finish_reason": "stop"}]), DONE])


def at_once(**message):
    return whole({"choices": [{"message": message, "finish_reason": "stop"}]})


def one_by_one(*parts):
    return streamed(*({"tool_calls": [one]} for one in parts))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (at_once(tool_calls=[part(OBAN, id="a"), part(DOVER, id="b")]), [OBAN, DOVER]),
        (one_by_one(part(OBAN, id="a"), part(DOVER, id="b")), [OBAN, DOVER]),
        (one_by_one(part(OBAN), part(DOVER)), [OBAN, DOVER]),
        (one_by_one(part("", id="a"), part(OBAN, None), part("", id="b"), part(DOVER, None)), [OBAN, DOVER]),
        (one_by_one(part('{"a": ', id="a"), part("{}", id="a"), part("}", id="a"), part("", id="a")), ['{"a": {}}']),
        (one_by_one(part("{", id="a"), part("}", None, id="b")), ["{}"]),
    ],
)
def test_calls_with_one_index_are_told_apart(mock, remote, reply, expected):
    mock.replies = [reply]
    run = remote.chat("Hi")
    assert [made.arguments for made in run.reply.tool_calls] == expected
    assert tg.replay(run.id)


@pytest.mark.parametrize("raw", [f"No room for {KEY}", json.dumps({"error": {"message": f"No room for {KEY}"}})])
def test_the_reason_of_the_provider_behind_openrouter_is_shown(mock, remote, raw):
    error = {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw, "provider_name": "Acme"}}
    mock.replies = [whole({"error": error}, 400)]
    with pytest.raises(tg.InputError, match=r"Provider returned error \(Acme: No room for \[key\]\)"):
        remote.chat("Hi")


@pytest.mark.parametrize("status", [402, 200])
def test_a_lack_of_credit_is_named(mock, remote, status):
    mock.replies = [whole({"error": {"code": 402, "message": "Payment required"}}, status)]
    with pytest.raises(tg.TokenglassError, match=r"Payment required\. Add credit"):
        remote.chat("Hi")
    assert len(mock.heard) == 1


LIMITED = {"code": 429, "message": "Rate limited"}


@pytest.mark.parametrize("reply", [whole({"error": LIMITED}), Reply([delta("", logprobs=False), event(error=LIMITED)])])
def test_a_rate_limit_inside_a_200_is_tried_again(mock, remote, monkeypatch, caplog, reply):
    monkeypatch.setattr(call, "FIRST_WAIT", 0)
    mock.replies = [reply, says("Hi")]
    run = remote.chat("Hi")
    assert (run.text, run.exchange.attempts, "reported 429" in caplog.text) == ("Hi", 2, True)
    mock.replies = [reply]
    with pytest.raises(tg.RunFailed, match="Try again later"):
        remote.chat("Hi")
    assert len(mock.heard) == 2 + 4


def test_an_answer_that_has_begun_is_not_asked_for_again(mock, remote):
    mock.replies = [Reply([delta("Hel"), event(error=LIMITED)])]
    with pytest.raises(tg.RunFailed) as failure:
        remote.chat("Hi")
    assert (failure.value.run.text, len(mock.heard)) == ("Hel", 1)


SIGNED = {"type": "reasoning.text", "text": "Let me look.", "signature": "c2ln", "index": 0}
SEALED = {"type": "reasoning.encrypted", "data": "ZGF0YQ", "index": 0}
EXTRA = {"google": {"thought_signature": "dGhvdWdodA"}}
CALLED = {"tool_calls": [part(OBAN, id="a", extra_content=EXTRA)], "extra_content": EXTRA}
FRAGMENTS = [SIGNED | {"text": "Let ", "signature": ""}, SIGNED | {"text": "me look.", "signature": None}]
FRAGMENTS += [{"type": "reasoning.text", "signature": "c2ln", "index": 0}, SEALED]


@pytest.mark.parametrize(
    "reply",
    [
        at_once(reasoning_details=[SIGNED, SEALED], **CALLED),
        streamed(*({"reasoning_details": [fragment]} for fragment in FRAGMENTS), CALLED),
    ],
)
def test_what_an_endpoint_wants_back_is_sent_back(mock, remote, tmp_path, reply):
    def tide(port: str) -> str:
        return "4.2 metres"

    mock.replies = [reply, says("High.")]
    (chat := tg.Conversation(remote, tools=[tide], name="tides")).send("Tide?")
    tg.Conversation.resume("tides", remote, tools=[tide]).send("Again?")
    for heard in mock.heard[1:]:
        sent = heard.body["messages"][1]
        assert sent["reasoning_details"] == [SIGNED, SEALED]
        assert sent["extra_content"] == sent["tool_calls"][0]["extra_content"] == EXTRA
    (path := tmp_path / "run.json").write_text(tg.to_json(chat.runs[0]))
    assert tg.replay(path)
    assert json.loads(tg.to_json(tg.Store().get(chat.runs[0].id))) == json.loads(path.read_text())


def test_extra_data_that_no_record_can_hold_fails_the_run(mock, remote):
    mock.replies = [at_once(content="Hi", extra_content={"a": float("nan")})]
    with pytest.raises(tg.RunFailed):
        remote.chat("Hi")


def test_text_parts_go_out_joined(mock, remote):
    run = remote.chat([{"role": "user", "content": [{"type": "text", "text": text} for text in ("200", "600")]}])
    assert mock.heard[0].body["messages"] == [{"role": "user", "content": "200\n600"}]
    assert [part.name for part in run.prompt.parts] == ["user, part 1", "user, part 2"]


def test_a_run_that_the_first_release_misread_plays_back_and_says_so():
    run = tg.open_run(tg.Store().import_file(SAMPLE))
    assert [made.arguments for made in run.reply.tool_calls] == [OBAN + DOVER]
    assert (bool(found := tg.replay(run)), "as an earlier release read it" in found.verdict) == (True, True)
    assert tg.connect(run.exchange.endpoint, "mock", offline=True).chat("Tides?", schema=SCHEMA).id == run.id
