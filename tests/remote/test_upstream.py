import gzip
import json
import runpy
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import endpoints
import httpx2
import openai
import pytest
from endpoints import CUT, DONE, KEY, STALL, Reply, closed_port, delta, event, refuses, says, whole

import tokenglass as tg
from tokenglass.inspector.app import with_inspector
from tokenglass.server import run_writer
from tokenglass.server.app import create_app
from tokenglass.server.options import Options
from tokenglass.server.proxy.router import upstream_router
from tokenglass.server.running import in_background

soak = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "soak.py"))
ASK = {"model": "mock", "messages": [{"role": "user", "content": "Hi"}]}
ANSWER = {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}], "novel": [1.0]}
THEIRS = "app-key-0123456789abcdef"


@pytest.fixture
def relay(mock):
    """`relay(...)` starts a server in front of the mock, and gives a client of it."""
    with ExitStack() as stack:

        def start(options=None, url=mock.url, **more):
            app = with_inspector(create_app(None, options, routers=[upstream_router(url, **more)]))
            base = stack.enter_context(in_background(app))
            return stack.enter_context(httpx2.Client(base_url=f"{base}/v1", trust_env=False, timeout=20))

        yield start


def stored():
    """Oldest first, and each by way of its file, which checks it."""
    runs, path = [], tg.Store().path.with_name("run.json")
    for entry in tg.Store().runs()[::-1]:
        path.write_text(tg.to_json(tg.open_run(entry.id)))
        runs.append(tg.open_run(path))
    return runs


def test_bytes_pass_both_ways_unchanged_and_play_back_offline(relay, mock):
    replies = [whole(ANSWER, x_ratelimit_remaining="7", set_cookie="a=b"), says("Hel", "lo"), says("Hi")]
    mock.replies, client = list(replies), relay()
    bodies = [json.dumps(ASK | {"novel": 1.0} | more, indent=3).encode() for more in ({}, *[{"stream": True}] * 2)]
    headers = {"authorization": f"Bearer {THEIRS}", "x-title": "app", "cookie": "session=1"}
    got = [client.post("chat/completions?api-version=2", content=body, headers=headers) for body in bodies]
    assert [reply.content for reply in got] == [b"".join(reply.pieces) for reply in replies]
    assert [(h.path, h.content) for h in mock.heard] == [("/v1/chat/completions?api-version=2", b) for b in bodies]
    assert [mock.heard[0].headers.get(name) for name in headers] == [f"Bearer {THEIRS}", "app", None]
    assert (got[0].headers["x-ratelimit-remaining"], "set-cookie" in got[0].headers) == ("7", False)
    expected = [
        (reply.headers["x-tokenglass-run"], text) for reply, text in zip(got, ["Hello", "Hello", "Hi"], strict=True)
    ]
    assert [(run.id, run.text) for run in stored()] == expected
    assert all(tg.replay(run) for run in stored())

    offline = relay(offline=True)
    again = [offline.post("chat/completions", json=json.loads(body)) for body in bodies]
    assert [(r.content, r.headers["content-type"].split(";")[0]) for r in again] == [
        (r.content, r.headers["content-type"]) for r in got
    ]
    missing = offline.post("chat/completions", json=ASK)
    assert (missing.status_code, missing.json()["error"]["code"], len(mock.heard)) == (404, "not_recorded", 3)


def test_a_piece_is_passed_on_before_the_next_is_written_and_tool_calls_are_recorded(relay, mock):
    def call(**function):
        part = {"index": 0, "function": function} | ({"id": "c1", "type": "function"} if "name" in function else {})
        return event(choices=[{"index": 0, "delta": {"tool_calls": [part]}}])

    seen, waited = threading.Event(), []
    rest = [call(arguments='{"a":'), call(arguments="1}"), event(choices=[{"finish_reason": "tool_calls"}]), DONE]
    mock.replies = [Reply([call(name="tide"), lambda: waited.append(seen.wait(10)), *rest])]
    with openai.OpenAI(base_url=str(relay().base_url), api_key=THEIRS) as client:
        for _ in client.chat.completions.create(**ASK, stream=True):
            seen.set()
    assert (waited, vars(stored()[0].reply.tool_calls[0])) == (
        [True],
        {"id": "c1", "name": "tide", "arguments": '{"a":1}', "extra_content": None},
    )


def test_each_prompt_and_choice_is_a_run_and_an_image_is_named(relay, mock):
    choices = [{"index": n, "text": text, "finish_reason": "length"} for n, text in enumerate("wxyz")]
    packed = Reply([gzip.compress(json.dumps(ANSWER).encode())], headers={"content-encoding": "gzip"})
    mock.replies, client = [whole({"choices": choices}), packed], relay()
    client.post("completions", json={"prompt": ["a", [5, 6]], "n": 2})
    parts = [{"type": "text", "text": "See "}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    assert client.post("chat/completions", json={"messages": [{"role": "user", "content": parts}]}).json() == ANSWER
    *runs, seeing = stored()
    asked = [(run.request.text or run.request.ids, run.choice, run.text) for run in runs]
    assert asked == [("a", 0, "w"), ("a", 1, "x"), ((5, 6), 0, "y"), ((5, 6), 1, "z")]
    assert (seeing.prompt.text, "images" in seeing.notices[0]) == ("See \n[image_url]", True)
    assert all(tg.replay(run) and repr(tg.show(run)) for run in runs)


def test_what_cannot_be_recorded_is_still_passed_on(relay, mock, caplog):
    mock.replies, client = [whole(ANSWER)], relay()
    sent = [client.get("models"), client.post("embeddings", json={}), client.post("completions", content=b"{")]
    assert ([reply.json() for reply in sent], stored()) == ([ANSWER] * 3, [])
    assert "/v1/embeddings are passed on, and not recorded" in caplog.text and "not a JSON object" in caplog.text
    assert (client.get("%2e%2e/admin").status_code, len(mock.heard)) == (400, 3)


def test_faults_reach_the_application_as_they_came_and_are_recorded(relay, mock):
    mock.replies = [refuses(429, "Slow down", retry_after="3"), Reply([STALL]), Reply([delta("Hel"), CUT])]
    client = relay(timeout=1)
    limited, silent = (client.post("chat/completions", json=ASK) for _ in range(2))
    assert (limited.status_code, limited.headers["retry-after"], silent.status_code) == (429, "3", 504)
    with pytest.raises(httpx2.RemoteProtocolError):
        client.post("chat/completions", json=ASK)
    with closed_port() as url:
        assert relay(url=url).post("chat/completions", json=ASK).status_code == 502
    for run, cause in zip(stored(), ["429: Slow down", "silent for 1 s", "was cut", "Cannot connect"], strict=True):
        assert (run.stop_reason, cause in run.stop_detail) == ("error", True)
    assert (stored()[2].text, len(mock.heard)) == ("Hel", 3)


def test_an_application_that_leaves_ends_the_upstream_request(relay, mock):
    mock.replies = [Reply([delta("Hel"), STALL])]
    with relay().stream("POST", "chat/completions", json=ASK) as reply:
        next(reply.iter_bytes())
    assert mock.hung_up.wait(10)
    deadline = time.monotonic() + 10
    while not stored() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [(run.text, run.stop_reason) for run in stored()] == [("Hel", "cancelled")]


def test_a_shutdown_records_the_answers_under_way(mock):
    mock.replies = [Reply([delta("Hel"), STALL])]
    app = with_inspector(create_app(None, Options(drain_seconds=0), routers=[upstream_router(mock.url)]))
    with httpx2.Client(trust_env=False) as client, in_background(app) as url:
        pieces = client.send(
            client.build_request("POST", f"{url}/v1/chat/completions", json=ASK), stream=True
        ).iter_raw()
        next(pieces)
    assert [(run.text, run.stop_reason) for run in stored()] == [("Hel", "cancelled")]


def test_each_key_goes_where_it_was_meant_and_into_no_record(relay, mock, caplog):
    mock.replies = [refuses(401, f"Bad {KEY}", x_echo=KEY), whole(ANSWER), refuses(401, f"Bad {THEIRS}")]
    headers = {"authorization": f"Bearer {THEIRS}", "api-key": THEIRS}
    lending = relay(Options(api_key=THEIRS), key_env="MOCK_KEY")
    assert lending.post("chat/completions", json=ASK).status_code == 401 and not mock.heard
    reply = lending.post("chat/completions", json=ASK, headers=headers)
    assert (reply.json()["error"]["message"], reply.headers["x-echo"]) == ("Bad [key]", "[key]")
    relay(Options(api_key=THEIRS)).post("chat/completions", json=ASK, headers=headers)
    assert [heard.headers.get("authorization") for heard in mock.heard] == [f"Bearer {KEY}", None]
    assert THEIRS not in repr(mock.heard)
    relay().post("chat/completions", json=ASK | {"api_key": "in-the-body"}, headers=headers)
    seen = caplog.text + "".join(map(tg.to_json, stored()))
    assert (len(stored()), [key for key in (KEY, THEIRS, "in-the-body") if key in seen]) == (3, [])


@pytest.mark.parametrize("cut", [0, 9, 13])
def test_a_reply_says_so_if_its_run_is_not_in_the_store(relay, mock, monkeypatch, cut):
    monkeypatch.setattr(run_writer, "PATIENCE", 0.01)
    pieces = [*says("Hi").pieces[:-1], DONE[:cut], DONE[cut:]]
    mock.replies, client = [whole(ANSWER), whole(ANSWER), Reply(list(filter(None, pieces)))], relay()
    client.post("chat/completions", json=ASK)
    while not stored():
        time.sleep(0.01)
    with soak["store_held"](tg.Store()):
        plain, streamed = (client.post("chat/completions", json=ASK | {"stream": flag}) for flag in (False, True))
    assert (plain.json(), plain.headers["x-tokenglass-not-recorded"]) == (ANSWER, plain.headers["x-tokenglass-run"])
    lines = streamed.content.splitlines(keepends=True)
    (comment,) = (line for line in lines[:-1] if line.startswith(b":"))
    assert comment.startswith(f": Run {streamed.headers['x-tokenglass-run']} was not recorded.".encode())
    assert streamed.content.replace(comment, b"") == b"".join(pieces)


def test_a_reply_is_recorded_though_the_application_does_not_read_it(relay, mock):
    mock.replies = [reply := says(*["word " * 2000] * 60, logprobs=False)]
    with closing(soak["narrow_connection"](str(relay().base_url))) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(ASK | {"stream": True}))
        deadline = time.monotonic() + 20
        while not stored() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert [len(run.text) for run in stored()] == [600_000]
        assert connection.getresponse().read() == b"".join(reply.pieces)


def test_no_record(relay):
    reply = relay(Options(record=False)).post("chat/completions", json=ASK)
    assert (reply.content.endswith(DONE), "x-tokenglass-run" in reply.headers, stored()) == (True, False, [])


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_any_method_is_passed_on(relay, mock, method, monkeypatch):
    monkeypatch.setattr(endpoints._Handler, f"do_{method}", endpoints._Handler.do_POST, raising=False)
    mock.replies = [whole({"changed": True})]
    assert relay().request(method, "things/1", json={"a": 1}).json() == {"changed": True}


def test_a_count_of_several_prompts_is_given_to_none(relay, mock):
    choices = [{"index": n, "text": "x", "finish_reason": "length"} for n in range(2)]
    mock.replies, client = [whole({"choices": choices, "usage": {"prompt_tokens": 7, "completion_tokens": 2}})], relay()
    client.post("completions", json={"prompt": ["a b", "c d e f g"]})
    client.post("completions", json={"prompt": ["c d e f g h i"], "n": 2})
    assert [run.usage.prompt_tokens for run in stored()] == [None, None, 7, 7]


def test_defaults_go_to_the_endpoint_and_labels_into_the_record(relay, mock):
    options = Options(defaults={"seed": 7, "temperature": 0.0}, tags={"release": "2"})
    body, trace = ASK | {"temperature": 0.9, "user": "ada"}, {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    mock.replies = [whole(ANSWER)]
    reply = relay(options).post("chat/completions", json=body, headers=trace)
    assert (mock.heard[0].body, mock.heard[0].headers["traceparent"]) == (body | {"seed": 7}, trace["traceparent"])
    (run,) = stored()
    assert (run.request.tags, run.request.trace) == ({"release": "2", "user": "ada"}, "a" * 32)
    assert relay(options, offline=True).post("chat/completions", json=body).content == reply.content


def test_an_observed_request_is_asked_again_only_where_the_user_says(relay, mock, cli, llama_folder):
    mock.replies = [whole(ANSWER), says("Hi")]
    first = (
        relay().post("chat/completions", json=ASK | {"seed": 3, "reasoning_effort": "low"}).headers["x-tokenglass-run"]
    )
    status, _, error = cli("rerun", first)
    assert (status, len(mock.heard)) == (2, 1) and "--endpoint URL" in error
    assert cli("rerun", first, "--endpoint", mock.url, "--replace", "Hi", "Ho")[:2] == (0, "Hi\n")
    sent = {"model": "mock", "messages": [{"role": "user", "content": "Ho"}], "seed": 3, "reasoning_effort": "low"}
    assert sent.items() <= mock.heard[1].body.items() and tg.open_run("last").parent == first
    _, _, error = cli("rerun", first, "-m", llama_folder, "--max-tokens", 2)
    assert "left out: reasoning_effort." in error and tg.open_run("last").settings.seed == 3
