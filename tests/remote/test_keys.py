import json
import logging
from base64 import b64encode

import pytest
from endpoints import KEY, Reply, closed_port, delta, event, refuses, says
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.remote.endpoint import endpoint_at
from tokenglass.remote.keys import Keys

START = KEY[:16]


def everything_stored():
    return "".join(tg.to_json(tg.open_run(entry.id)) for entry in tg.Store().runs())


def test_an_endpoint_gets_no_key_that_was_not_named_for_it(mock, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(name, "not-for-you")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer not-for-you\nX-Key: not-for-you")
    tg.connect(mock.url, "mock").chat("Hi")
    tg.connect(mock.url, "mock", key_env="MOCK_KEY").chat("Hi")
    assert [heard.headers.get("authorization") for heard in mock.heard] == [None, f"Bearer {KEY}"]
    assert "not-for-you" not in repr(mock.heard)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "Bearer a"),
        ("https://OpenRouter.ai/api/v1", "Bearer b"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://example.test/api.openai.com", None),
    ],
)
def test_a_providers_variable_is_chosen_for_its_own_host_over_https(monkeypatch, url, key):
    """This parses URLs, and connects to nothing."""
    monkeypatch.setenv("OPENAI_API_KEY", "a")
    monkeypatch.setenv("OPENROUTER_API_KEY", "b")
    assert (endpoint_at(url).authorization, endpoint_at(url, lend=False).authorization) == (key, None)


@pytest.mark.parametrize(
    "reply",
    [
        refuses(401, f"Incorrect key {KEY}"),
        refuses(401, f"Incorrect key {KEY[:20]}..."),
        refuses(500, "x" * 565 + KEY, x_request_id=KEY),
        Reply([delta("a"), event(error=f"Bad {KEY}")]),
        says("Yours is ", *KEY, "."),
        says(("a", {"a": -1, KEY: -2})),
        says("a", system_fingerprint=KEY, model=KEY, debug={"authorization": KEY}),
        says("a", finish=KEY),
    ],
)
def test_an_echoed_key_reaches_no_output_record_or_log(ask, mock, caplog, reply):
    mock.replies = [reply]
    with caplog.at_level(logging.DEBUG, "openai"), caplog.at_level(logging.INFO, "httpx2"):
        _, out, err = ask("run", "Hi")
    seen = out + err + everything_stored()
    assert "[key]" in seen and KEY[:10] not in seen + caplog.text
    for entry in tg.Store().runs():
        run = tg.open_run(entry.id)
        assert START not in "".join(step.token for step in run.steps)
        assert (run.exchange.received or "").count("delta") < 16


def test_sample_and_eval_leave_the_key_in_no_file(cli, mock, tmp_path):
    mock.replies = [says("Hello"), says("Yours is ", KEY), refuses(500, f"Bad {KEY}")]
    (cases := tmp_path / "cases.jsonl").write_text('{"prompt": "Hi", "contains": "Hello"}')
    at = "--endpoint", f"{mock.url}?key={KEY}", "-m", "mock", "--json"
    printed = [cli("sample", "Hi", "-n", 2, *at), cli("eval", cases, *at)]
    assert [KEY in heard.path for heard in mock.heard] == [True] * 6
    files = [path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert START not in f"{printed} {files} {everything_stored()}"


def test_a_key_in_the_prompt_is_sent_and_not_recorded(remote, mock, tmp_path):
    run = remote.chat(f"Is {KEY} valid?")
    assert KEY in mock.heard[0].body["messages"][0]["content"]
    assert (run.prompt.text, START in everything_stored(), len(run.notices)) == ("Is [key] valid?", False, 1)


@pytest.mark.parametrize("form", ["http://me:{key}@{host}/v1", "http://{host}/v1?key={key}", "http://{host}/{key}/v1"])
def test_a_key_in_the_url_is_used_and_never_repeated(cli, mock, caplog, form):
    basic, host = b64encode(f"me:{KEY}".encode()).decode(), f"127.0.0.1:{mock.server_port}"
    mock.replies = [says("a"), refuses(500, f"{KEY} is bad")]
    with caplog.at_level(logging.DEBUG), closed_port() as closed:
        urls = [form.format(key=KEY, host=at) for at in (host, host, closed.split("/")[2])]
        results = [cli("run", "Hi", "-m", "mock", "--endpoint", url) for url in urls[:2]]
        with pytest.raises(tg.RunFailed) as failure:
            (model := tg.connect(urls[2], "mock", retries=0, record=True)).chat("Hi")
    assert [status for status, *_ in results] == [0, 1]
    assert KEY in mock.heard[0].path or mock.heard[0].headers["authorization"] == f"Basic {basic}"
    seen = f"{results} {failure.value} {model} {caplog.text} {everything_stored()}"
    assert START not in seen and basic not in seen


@pytest.mark.parametrize(
    "arguments",
    [
        ["--endpoint", f"ftp://me:{KEY}@localhost"],
        ["--endpoint", f"http://me:{KEY}/x@localhost/v1"],
        ["--endpoint", f"http://localhost/v1?key={KEY} x"],
        ["--endpoint", "{url}", "--key-env", KEY],
        ["--endpoint", "{url}", "--key-env", "TWO_LINES"],
        ["-m", f"http://localhost/v1?key={KEY}"],
    ],
)
def test_a_mistake_does_not_show_the_key(cli, mock, monkeypatch, arguments):
    monkeypatch.setenv("TWO_LINES", f"{KEY}\n{KEY}")
    status, _, err = cli("run", "Hi", *(argument.format(url=mock.url) for argument in arguments))
    assert (status, START in err, mock.heard) == (2, False, [])


@given(st.lists(st.sampled_from([KEY, KEY[:9], KEY[9:], KEY[3:25], "sk", " ", "word"])), st.integers(1, 40))
def test_text_shown_as_it_arrives_equals_the_record(parts, size):
    keys, text, shown, held = Keys((KEY,)), "".join(parts), "", ""
    for start in range(0, len(text), size):
        piece, held = keys.release(held + text[start : start + size])
        shown += piece
    assert shown + keys.hidden(held) == keys.hidden(text)
    assert START not in keys.hidden(text)


def test_a_placeholder_key_mangles_no_answer(mock, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "ollama")
    mock.replies = [says("Use ollama."), refuses(401, "ollama is wrong")]
    model = tg.connect(mock.url, "mock", key_env="MOCK_KEY")
    assert model.chat("Hi").text == "Use ollama."
    with pytest.raises(tg.InputError, match=r"\[key\] is wrong"):
        model.chat("Hi")


def test_no_command_contacts_the_endpoint_that_a_run_names(cli, mock, tmp_path):
    path = tmp_path / "theirs.json"
    path.write_text(tg.to_json(tg.connect(mock.url, "mock").chat("Hi")))
    name = json.loads(cli("runs", "import", path, "--json")[1])["imported"][0]
    for run in (name, path):
        works = [["show", run], ["show", run, "--steps", "--json"], ["replay", run], ["why", run, run]]
        refused = [["show", run, "--step", 0], ["show", run, "--inside"], ["branch", run, 0, "a"], ["why", run]]
        assert [cli(*command)[0] for command in works] == [0] * 4
        for command in [*refused, ["replay", run, "-m", "x"], ["why", run, run, "--focus", "a"]]:
            status, _, err = cli(*command)
            assert (status, "observed" in err) == (2, True)
    assert len(mock.heard) == 1
