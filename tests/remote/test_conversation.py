"""Conversations at an endpoint: a mock that shows what it is sent, and tokenglass's own server."""

import io
import json
from pathlib import Path

import endpoints
import pytest
import talker

import tokenglass as tg
from tokenglass.server.app import create_app
from tokenglass.server.running import in_background


@pytest.fixture
def served(tmp_path):
    with in_background(create_app(tg.load(talker.save(tmp_path / "talker.json")))) as url:
        yield tg.connect(f"{url}/v1", record=True)


@pytest.fixture
def typed(monkeypatch):
    return lambda text: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


def test_the_history_notes_and_documents_are_sent(mock, remote):
    tg.Notes().add("My cat is Miso.")
    chat = tg.Conversation(remote, system="Be brief.", documents=[tg.Document("a.txt", "A fact.")], notes=True)
    chat.send("One")
    run = chat.send("My cat?", temperature=0.5)
    sent = mock.heard[-1].body
    assert [(m["role"], m["content"]) for m in sent["messages"]] == [
        ("system", "Be brief."),
        ("user", "Document a.txt:\nA fact.\n\nOne"),
        ("assistant", "Hello"),
        ("user", "Saved note: My cat is Miso.\n\nMy cat?"),
    ]
    assert (sent["temperature"], run.kind, str(chat.meter)) == (0.5, "observed", "11 tokens, window unknown")
    assert tg.replay(run.id)


def test_a_tool_round_trip(served):
    def tide(port: str) -> str:
        return "4.2 metres"

    chat = tg.Conversation(served, tools=[tide], temperature=0)
    assert chat.send("Tide?").text == "High."
    assert [message["role"] for message in chat.messages] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize("overflow", ["trim", "summarise"])
def test_a_stated_window_is_kept_to_and_is_not_sent(served, overflow):
    chat = tg.Conversation(served, context=300, overflow=overflow, temperature=0)
    chat.send("The cat is called Miso.")
    assert chat.send("Cat?").text == "Miso."
    talker.fill(chat)
    run = chat.send("Cat?")
    assert (run.text, run.request.left_out[0].turn, "context" in run.exchange.parameters) == ("No idea.", 1, False)
    assert [run.request.messages[n]["content"] for n in run.request.summaries] == {
        "trim": [],
        "summarise": ["They talked."],
    }[overflow]
    assert tg.open_run(run.id) == run


def test_trimming_is_announced_once(remote, caplog):
    chat = tg.Conversation(remote, context=300)
    talker.fill(chat)
    (notice,) = chat.send("One more.").notices
    assert ("left out" in notice, caplog.messages) == (True, [notice])


def test_what_needs_the_window_says_so(mock, remote):
    with pytest.raises(tg.InputError, match="needs the endpoint's window"):
        tg.Conversation(remote, overflow="summarise")
    mock.replies = [endpoints.refuses(400, "This model's maximum context length is 8 tokens.")]
    chat = tg.Conversation(remote)
    with pytest.raises(tg.ContextLengthError, match="--context"):
        chat.send("Hi")
    assert chat.messages == []


def test_the_command_chats_and_resumes_only_where_it_is_told_to(cli, ask, mock, typed, tmp_path):
    mock.replies = [endpoints.Reply([endpoints.delta("Hello", logprobs=False), endpoints.DONE])]  # with no usage
    typed("One\n/context\n/retry\n/compare\n")
    status, out, err = ask("chat", "--name", "far")
    assert (status, out, "The answers are the same" in err) == (0, "Hello\nHello\n", True)
    assert f"--resume far --endpoint {mock.url}" in err
    typed("Two\n")
    status, _, err = cli("chat", "--resume", "far")
    assert (status, f"Add --endpoint {mock.url}" in err, len(mock.heard)) == (2, True, 2)
    assert cli("chat", "--resume", "far", "--endpoint", mock.url)[:2] == (0, "Hello\n")
    assert (mock.heard[-1].body["model"], len(mock.heard[-1].body["messages"])) == ("mock", 3)
    assert "Name a similar model with -m" in cli("bill", "far")[2]
    assert cli("bill", "far", "-m", talker.save(tmp_path / "talker.json"))[0] == 0


def test_only_a_conversation_at_an_endpoint_takes_format_2(remote, tmp_path):
    for name, model in (("far", remote), ("near", tg.load(talker.save(tmp_path / "talker.json")))):
        tg.Conversation(model, name=name).send("Hi")
    far, near = (json.loads((tmp_path / "home" / "conversations" / f"{n}.json").read_text()) for n in ("far", "near"))
    samples = [
        json.loads((Path(__file__).parents[1] / "samples" / f"conversation-{n}.json").read_text()) for n in (1, 2)
    ]
    assert [(data["format"], data.keys()) for data in (near, far)] == [(s["format"], s.keys()) for s in samples]
    (tmp_path / "home" / "conversations" / "old.json").write_text(json.dumps(samples[1]))
    assert tg.Conversation.resume("old", remote).messages == samples[1]["turns"][0]["messages"]
