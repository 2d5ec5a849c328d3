"""`--think`, `--no-think` and `think=`, from each command to the chat template."""

import io
import json
import sys

import endpoints
import pytest
import tiny

import tokenglass as tg
from tokenglass.base.errors import InputError

OFF, ON = "<think></think>", "Reason first."
QWEN = tiny.CHATML + "{% if enable_thinking is defined and enable_thinking is false %}" + OFF + "{% endif %}"
GRANITE = tiny.CHATML + "{% if thinking %}" + ON + "{% endif %}"
SHORT = ("--max-tokens", 1)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return tiny.llama(tmp_path_factory.mktemp("qwen"), template=QWEN)


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    return tiny.llama(tmp_path_factory.mktemp("granite"), template=GRANITE)


@pytest.fixture
def cases(tmp_path):
    (path := tmp_path / "cases.jsonl").write_text('{"prompt": "Hi", "contains": "a"}\n')
    return path


@pytest.fixture
def chat(cli, monkeypatch):
    def turn(*arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Hi\n")))
        return cli("chat", *SHORT, *arguments)

    return turn


def last():
    return tg.Store().get("last")


def test_each_template_is_switched_by_its_own_variable(cli, qwen, granite):
    for model, flag, ending in ((qwen, "--no-think", OFF), (granite, "--think", ON)):
        assert cli("run", "Hi", "-m", model, *SHORT, flag)[0] == 0
        assert (last().prompt.text.endswith(ending), last().notices) == (True, ())
        assert cli("replay", "last")[0] == 0
        for flags in ([], [{"--think": "--no-think", "--no-think": "--think"}[flag]]):
            assert cli("run", "Hi", "-m", model, *SHORT, *flags)[0] == 0
            assert (last().prompt.text.endswith("assistant\n"), last().notices) == (True, ())


def test_sample_and_eval_reach_the_template(cli, qwen, cases):
    for command in (("sample", "Hi", "-n", 2), ("eval", cases)):
        assert cli(*command, "-m", qwen, *SHORT, "--no-think")[0] == 0
    store = tg.Store()
    assert [store.get(row.id).prompt.text.endswith(OFF) for row in store.runs()] == [True] * 3


def test_an_evaluation_resumes_only_with_the_same_switch(qwen, cases):
    model = tg.load(qwen)
    found = [tg.evaluate(model, cases, max_tokens=1, think=think) for think in (None, True, False, False)]
    assert len({one.head.fingerprint for one in found}) == 3


def test_the_commands_that_look_at_a_model_see_the_prompt_of_run(cli, qwen):
    def printed(*arguments):
        status, out, _ = cli(*arguments, "-m", qwen, "--no-think", "--json")
        assert status == 0
        return json.loads(out)

    run = tg.load(qwen).chat("Hi", think=False, temperature=0, max_tokens=1)
    assert printed("next", "Hi")["prompt_tokens"] == len(run.prompt.ids)
    assert json.dumps(run.prompt.text) in json.dumps(printed("tokens", "--chat", "Hi"))
    assert printed("beam", "Hi", *SHORT)["greedy"]["logprob"] == pytest.approx(run.steps[0].logprob)
    assert "</think>" in printed("score", "--chat", "--after", "Hi", "a")["follows"]


def test_a_template_with_no_switch_gets_a_notice(cli, llama, llama_folder, granite):
    status, _, err = cli("run", "Hi", "-m", llama_folder, *SHORT, "--think")
    assert (status, err.count("has no switch for reasoning, so turning reasoning on has no effect")) == (0, 1)
    assert "no switch" in last().notices[0] and last().prompt.text == llama.chat("Hi", max_tokens=1).prompt.text
    assert cli("sample", "Hi", "-n", 3, "-m", llama_folder, *SHORT, "--no-think")[2].count("no switch") == 1
    assert "no switch" in cli("tokens", "Hi", "--chat", "-m", llama_folder, "--think")[2]
    misnamed = tg.load(granite).chat("Hi", template_variables={"enable_thinking": True}, max_tokens=1)
    assert "calls its switch for reasoning thinking" in misnamed.notices[0]


def test_a_resumed_chat_keeps_the_switch(chat, qwen, granite):
    assert chat("-m", qwen, "--name", "a", "--no-think")[0] == 0 and last().prompt.text.endswith(OFF)
    assert chat("--resume", "a")[0] == 0 and last().prompt.text.endswith(OFF)
    assert chat("--resume", "a", "--think")[0] == 0 and not last().prompt.text.endswith(OFF)
    assert chat("--resume", "a", "-m", granite)[0] == 0
    assert (last().prompt.text.endswith(ON), last().notices) == (True, ())


def test_a_conversation_changes_the_switch_and_keeps_other_variables(qwen):
    talk = tg.Conversation(tg.load(qwen), think=False, template_variables={"mood": "calm"}, max_tokens=1)
    assert talk.send("Hi").prompt.text.endswith(OFF)
    talk.change(think=None)
    assert not talk.send("Hi").prompt.text.endswith(OFF) and talk.saved.template_variables == {"mood": "calm"}


def test_it_is_refused_without_a_template(cli, qwen, cases):
    for command in (("run", "Hi"), ("sample", "Hi"), ("next", "Hi"), ("beam", "Hi"), ("eval", cases)):
        status, _, err = cli(*command, "-m", qwen, "--raw", "--no-think")
        assert (status, "--no-think (in Python, think=) needs the chat template" in err) == (2, True)
    for command in ("tokens", "score"):
        assert "Add --chat" in cli(command, "Hi", "-m", qwen, "--no-think")[2]
    assert "--no-think has no effect" in cli("chat", "--list", "--no-think")[2]
    assert "Keep one" in cli("run", "Hi", "-m", qwen, "--think", "--no-think")[2]


def test_bad_arguments_are_refused(qwen):
    model, contrary = tg.load(qwen), {"think": True, "template_variables": {"enable_thinking": False}}
    for call, words in (
        (lambda: model.complete("Hi", think=False), "taken raw"),
        (lambda: model.chat("Hi", think="low"), "think cannot be"),
        (lambda: model.chat("Hi", **contrary), "Keep one"),
        (lambda: tg.Conversation(model, **contrary), "Keep one"),
    ):
        with pytest.raises(InputError, match=words):
            call()


def test_an_endpoint_is_not_asked(cli, chat, qwen, cases):
    with endpoints.Mock() as mock:
        there = ("--endpoint", mock.url, "-m", "mock")
        refusals = [
            cli(*c, *there, "--think") for c in (("run", "Hi"), ("sample", "Hi"), ("next", "Hi"), ("eval", cases))
        ]
        for status, _, err in (*refusals, chat(*there, "--think")):
            assert (status, err.count("is for local models")) == (2, 1)
        assert mock.heard == []
        chat("-m", qwen, "--name", "a", "--no-think")
        assert "had reasoning turned off, which an endpoint is not told" in chat("--resume", "a", *there)[2]
