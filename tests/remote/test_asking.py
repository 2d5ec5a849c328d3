import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from endpoints import CUT, DONE, STALL, Reply, closed_port, delta, entry, event, refuses, says, whole
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.remote import outgoing, transcript
from tokenglass.remote.endpoint import endpoint_at
from tokenglass.remote.keys import Keys
from tokenglass.remote.observing import Sent, observe
from tokenglass.runs.record import Request

TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}


def test_a_run_is_observed_and_its_file_opens(ask, mock, tmp_path):
    status, out, err = ask("run", "Hi", "--system", "Be brief.", "--temperature", 0.5, "--json")
    data = json.loads(out)
    assert (status, data["kind"], data["text"], data["stop_reason"]) == (0, "observed", "Hello", "end_token")
    assert [data["digest"], data["numerics"], *(data["steps"][0][key] for key in ("id", "draw"))] == [None] * 4
    assert [(t["token"], t["logprob"]) for t in data["steps"][1]["top"]] == [("lo", -0.25), ("other", -2.0)]
    assert (data["setting_sources"]["temperature"], data["setting_sources"]["seed"]) == ("request", "endpoint")
    assert mock.heard[0].body == {
        "model": "mock",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "temperature": 0.5,
        "logprobs": True,
        "top_logprobs": 5,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert f"observed at {mock.url}, 9 tokens in, 2 out" in err
    (path := tmp_path / "run.json").write_text(out)
    assert tg.open_run(path) == tg.open_run("last")


def test_two_providers_get_their_own_spellings():
    request, given = Request(messages=({"role": "user", "content": "Hi"},)), {"max_tokens": 5}
    hosts = "openrouter.ai", "api.openai.com", "localhost"
    router, openai, other = (outgoing.body_of(request, given, "m", host, False) for host in hosts)
    assert router == other | {"provider": {"require_parameters": True}}
    assert (openai["max_completion_tokens"], "max_tokens" in openai, other["max_tokens"]) == (5, False, 5)


def test_the_environments_proxy_is_chosen_for_other_machines(monkeypatch):
    """This connects to nothing."""
    monkeypatch.setenv("no_proxy", "near.example")
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    urls = [f"https://{host}/v1" for host in ("far.example", "near.example", "localhost")]
    assert [endpoint_at(url).proxy() for url in urls] == ["http://proxy.example:3128", None, None]
    monkeypatch.setenv("https_proxy", "socks4://proxy.example")
    with pytest.raises(tg.InputError, match="not HTTP"):
        endpoint_at(urls[0]).proxy()


def test_documents_go_ahead_of_the_question_as_parts(remote, mock):
    run = remote.chat("How much?", documents=[tg.Document("a.txt", "750")])
    assert mock.heard[0].body["messages"][0]["content"] == run.prompt.text == "Document a.txt:\n750\n\nHow much?"
    assert [(part.source, part.name) for part in run.prompt.parts] == [("document", "a.txt"), ("user", "user")]


def test_raw_completions_and_logprobs_that_are_no_measurement(remote, mock):
    rated = {"tokens": ["bytes:\\xc3", "b", "c"], "token_logprobs": [-1, -9999.0, 1e-9]}
    rated["top_logprobs"] = [{"x": -3, "bytes:\\xc3": -1, "y": float("-inf")}, None, {"c": float("nan")}]
    mock.replies = [whole({"choices": [{"text": "bc", "logprobs": rated, "finish_reason": "length"}]})]
    run = remote.complete("a", top_logprobs=2)
    assert (mock.heard[0].path, mock.heard[0].body["logprobs"], run.stop_reason) == ("/v1/completions", 2, "max_tokens")
    assert [(step.token, step.logprob) for step in run.steps] == [((195,), -1), ("b", None), ("c", 0)]
    assert [[other.token for other in step.top] for step in run.steps] == [[(195,), "x"], [], []]
    assert tg.show(run).logprob is None


def test_tool_calls_go_out_and_come_back(remote, mock):
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Oban"}'}}
    said = {"content": None, "reasoning_content": "Hm.", "tool_calls": [call, call | {"id": "c2"}]}
    mock.replies = [whole({"choices": [{"message": said, "finish_reason": "tool_calls"}]})]
    history = [{"role": "user", "content": "Tide?"}, {"role": "assistant", "tool_calls": [call]}]
    run = remote.chat([*history, {"role": "tool", "tool_call_id": "c1", "content": "4 m"}], tools=[TOOL])
    assert (mock.heard[0].body["tools"], mock.heard[0].body["messages"][1]["tool_calls"]) == ([TOOL], [call])
    assert (run.reply.reasoning, [c.id for c in run.reply.tool_calls]) == ("Hm.", ["c1", "c2"])
    assert 'tool call  tide {"port": "Oban"}' in repr(tg.show(run))


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_a_stream_reads_the_same_wherever_it_is_split(ending):
    raw = 'data:{"choices":[{"delta":\ndata: {"content":"é\u2028"}}]}\n\n'.encode()
    halves = [delta(half, logprobs=False) for half in ("\ud83e", "\udda6")]
    data = b"".join([b"\xef\xbb\xbf: waiting\n\n", raw, *halves, DONE]).replace(b"\n", ending)
    for cut in range(len(data)):
        heard = transcript.Transcript()
        heard.feed(data[:cut])
        heard.feed(data[cut:])
        heard.close()
        assert (heard.answers[0].text, heard.fault) == ("é\u2028🦦", None)


def test_a_429_is_waited_out_and_reported(ask, mock):
    mock.replies = [refuses(429, "Slow down", retry_after_ms="200"), refuses(503, "Busy"), says("Hi")]
    status, out, err = ask("run", "Hi")
    assert (status, out, tg.open_run("last").exchange.attempts) == (0, "Hi\n", 3)
    assert "answered 429. Trying again in 0.2 s" in err


@pytest.mark.parametrize(
    ("reply", "text", "cause", "requests"),
    [
        (refuses(429, "Slow down"), "", "answered 429: Slow down", 4),
        (refuses(429, "Tomorrow", retry_after_ms="86400000"), "", "answered 429: Tomorrow", 1),
        (Reply([delta("Hel"), CUT]), "Hel", "was cut before the answer ended", 1),
        (Reply([delta("Hel")]), "Hel", "was cut before the answer ended", 1),
        (Reply([delta("Hel"), delta("lo")[:30]]), "Hel", "was cut short", 1),
        (Reply([delta("Hel"), event(error={"message": "Overloaded"}), DONE]), "Hel", "an error: Overloaded", 1),
        (Reply([delta("Hel"), b"data: {]\n\n", DONE]), "Hel", "not JSON", 1),
        (Reply([event(choices="none")]), "", "not in OpenAI's form", 1),
        (Reply([b"<html>Sign in</html>"]), "", "holds no answer", 1),
        (whole({"error": {"message": "No credit"}}), "", "an error: No credit", 1),
    ],
)
def test_a_failure_is_reported_and_recorded_with_the_text_so_far(ask, mock, reply, text, cause, requests):
    mock.replies = [reply]
    status, out, err = ask("run", "Hi")
    run = tg.open_run("last")
    assert (status, out, run.text, run.stop_reason, len(mock.heard)) == (1, f"{text}\n", text, "error", requests)
    assert cause in run.stop_detail and f"error: {run.stop_detail}" in err


@pytest.mark.parametrize("pieces", [[STALL], [delta("Hel"), STALL], [b": alive\n\n", lambda: time.sleep(0.02)] * 500])
def test_silence_times_out_and_is_not_asked_again(ask, mock, pieces):
    mock.replies = [Reply(pieces)]
    status, _, err = ask("run", "Hi", "--timeout", 0.5)
    assert (status, "was silent for 0.5 s" in err, tg.open_run("last").exchange.attempts) == (1, True, 1)


def test_no_server_and_a_reply_without_end(remote, mock, monkeypatch):
    with closed_port() as url, pytest.raises(tg.RunFailed, match=f"Cannot connect to {url}"):
        tg.connect(url, "mock", retries=0).chat("Hi")
    monkeypatch.setattr(transcript, "LARGEST_REPLY", 1 << 20)
    mock.replies = [Reply([b"data: " + b"x" * (2 << 20), STALL])]
    with pytest.raises(tg.RunFailed, match="passed the limit of 1 MiB"):
        remote.chat("Hi")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (refuses(401, "Bad key"), "answered 401: Bad key. Check the key."),
        (refuses(404, "No such model"), "Check the model's name"),
        (refuses(400, "This model's maximum context length is 8 tokens"), "Shorten the prompt"),
        (refuses(307, "", location="/v2/chat/completions"), "A redirect is not followed"),
    ],
)
def test_a_refusal_is_bad_input_and_makes_no_run(ask, mock, reply, cause):
    mock.replies = [reply]
    status, out, err = ask("run", "Hi")
    assert (status, out, cause in err, err.count("\n"), len(mock.heard)) == (2, "", True, 1, 1)
    assert tg.Store().runs() == []


def test_missing_logprobs_are_reported(ask, cli, mock):
    mock.replies = [says("Hel", "lo", logprobs=False)]
    status, out, err = ask("run", "Hi")
    assert (status, out, "gave no logprobs" in err, tg.open_run("last").steps) == (0, "Hello\n", True, ())
    shown = cli("show", "last", "--steps")[1]
    assert "Hello" in shown and "Near ties are unknown" in shown and "Chance" not in shown
    assert "gave no alternatives" in ask("next", "Hi")[2]


def test_refused_logprobs_are_given_up_once_unless_the_user_asked_for_them(remote, mock):
    mock.replies = [refuses(400, "logprobs are not supported"), says("Hi", logprobs=False)]
    runs = [remote.chat("Hi"), remote.chat("Ho")]
    assert ["logprobs" in heard.body for heard in mock.heard] == [True, False, False]
    assert all("refused to give logprobs" in run.notices[0] for run in runs)
    mock.replies = [refuses(400, "logprobs are not supported")]
    with pytest.raises(tg.InputError, match="logprobs are not supported"):
        remote.chat("Hi", top_logprobs=3)


def test_cancelling_hangs_up_and_keeps_the_text(mock):
    mock.replies = [Reply([delta("Hel"), STALL])]
    with tg.connect(mock.url, "mock").chat("Hi", stream=True) as stream:
        assert next(stream) == "Hel"
    assert (stream.run.text, stream.run.stop_reason, mock.hung_up.wait(10)) == ("Hel", "cancelled", True)


def test_choices_get_their_own_seeds_and_play_back_offline(remote, mock, monkeypatch):
    mock.replies = [says(word) for word in ("a", "b", "c")]
    order = remote.prepare(remote.request("Hi"), {"seed": 7})
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda n: remote.start(order, choice=n).run, range(3)))
    assert sorted(heard.body["seed"] for heard in mock.heard) == [7, 8, 9]
    monkeypatch.delenv("MOCK_KEY")
    offline = tg.connect(mock.url, key_env="MOCK_KEY", offline=True)
    assert [offline.start(order, choice=n).run for n in range(3)] == runs
    with pytest.raises(tg.InputError, match="Ask once without --offline"):
        offline.chat("Hi", seed=70)
    assert len(mock.heard) == 3


def test_a_cut_answer_is_not_played_back(ask, mock):
    mock.replies = [says("Hello"), Reply([delta("Hel"), CUT])]
    assert [ask("run", "Hi")[0], ask("run", "Hi")[0]] == [0, 1]
    assert (ask("run", "Hi", "--offline")[:2], len(mock.heard)) == ((0, "Hello\n"), 2)


def test_the_model_may_go_unnamed_if_there_is_one(mock):
    mock.replies = [whole({"data": [{"id": "a"}]}), whole({"data": [{"id": "a"}, {"id": "b"}]})]
    assert tg.connect(mock.url.removesuffix("/v1")).identity.name == "a"
    with pytest.raises(tg.InputError, match="lists 2 models, such as a, b"):
        tg.connect(f"{mock.url}/chat/completions/")
    assert [heard.path for heard in mock.heard] == ["/v1/models"] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--context", 64], "context cannot be set at an endpoint"),
        (["run", "--quantize", "q8"], "--quantize is for a local model"),
        (["run", "--step"], "--step"),
        (["run", "--timeout", 0], "timeout cannot be 0"),
        (["next", "--top-p", 0.5], "does not show what top_p does"),
    ],
)
def test_options_without_effect_are_refused(ask, mock, arguments, cause):
    status, _, err = ask(*arguments, "Hi")
    assert (status, cause in err, mock.heard) == (2, True, [])


def test_an_endpoints_options_need_an_endpoint(cli, mock):
    assert "Add --endpoint URL" in cli("run", "Hi", "--offline")[2]
    assert "use --endpoint URL" in cli("run", "Hi", "-m", mock.url)[2]


ODD = st.sampled_from([None, True, -1, 10**400, float("nan"), "", "\ud83e", "\x1b", [], [300], [None], {}, {"a": {}}])


def with_one_odd_value(data, draw):
    if not isinstance(data, dict | list) or not data or draw(st.integers(0, 9)) == 9:
        return draw(ODD)
    key = draw(st.sampled_from(list(data) if isinstance(data, dict) else range(len(data))))
    changed = data.copy()
    changed[key] = with_one_odd_value(data[key], draw)
    return changed


@given(st.data())
def test_whatever_an_endpoint_sends_makes_a_run_whose_file_opens(tmp_path_factory, data):
    said = {"content": "a", "tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}]}
    choice = {"index": 0, "delta": said, "logprobs": {"content": [entry("a") | {"id": 5}]}, "finish_reason": "stop"}
    chunk = {"choices": [choice], "model": "m", "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
    heard = transcript.Transcript()
    heard.feed(f"data: {json.dumps(with_one_odd_value(chunk, data.draw))}\n\n".encode() + DONE)
    heard.close()
    run = observe(Sent("http://mock/v1", "completions", "0" * 64, {}, Keys()), Request(text="a"), heard, "0" * 12)
    (path := tmp_path_factory.getbasetemp() / "odd.json").write_text(tg.to_json(run))
    assert tg.open_run(path) == run and tg.replay(run) and "\x1b" not in repr(tg.show(run, steps=True))
