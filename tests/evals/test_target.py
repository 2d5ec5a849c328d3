"""An application's function as the target, with the real SDKs in real worker processes."""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import psutil
import pytest

import tokenglass as tg

RAG = Path(__file__).parents[2] / "examples" / "rag"
ASK = """
import json, os, urllib.request

def ask(text, **more):
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": text}], **more}).encode()
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"content-type": "application/json"}
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
    return reply["choices"][0]["message"]["content"]
"""


@pytest.fixture
def app(tmp_path):
    def write(source):
        (tmp_path / "app.py").write_text(f"{ASK}\n{source}")
        return f"{tmp_path / 'app.py'}:answer"

    return write


def samples(result):
    return [case.samples[0] for case in result.results()]


def test_an_edited_passage_fails_the_gate_and_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RAG, tmp_path / "rag"))
    command = "eval", "cases.csv", "--target", "app.py:answer", "-m", "model.json", "--batch", 2
    status, out, _ = cli(*command, "--json")
    assert (status, json.loads(out)["pass_rate"]) == (0, 1)
    Path("before.json").write_text(out)
    passage = Path("passages/equipment.md")
    passage.write_text(passage.read_text().replace("600", "750").replace("December", "November"))
    status, out, _ = cli(*command, "--against", "before.json", "--fail-on-regression")
    told = " ".join(out.split())
    assert status == 1 and "Regressions: 1 case" in told and 'turns "600" into "750"' in told
    assert 'this one decides: "The home office budget is 600 per year." → "The home office budget is 750' in told


def test_a_target_that_only_asks_gives_the_runs_of_a_plain_evaluation(quiz, capitals, app):
    target = app("def answer(case):\n    print('noise')\n    return ask(case['prompt'])")
    plain = tg.evaluate(quiz, capitals, seed=5)
    for batch in (1, 3):
        result = tg.evaluate(quiz, capitals, target=target, seed=5, batch=batch)
        assert [(s.text, s.digest) for s in samples(result)] == [(s.text, s.digest) for s in samples(plain)]
    assert not [child for child in psutil.Process().children() if "target.worker" in " ".join(child.cmdline())]


def test_each_sdk_reaches_the_model_and_a_cases_requests_are_one_trace(quiz, app, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a real key")
    source = """
import asyncio, anthropic, ollama, openai
first, second = openai.AsyncOpenAI(), anthropic.AsyncAnthropic()

async def answer(case):
    messages = [{"role": "user", "content": case.question}]
    a, b = await asyncio.gather(
        first.responses.create(model="gpt", input=case["question"]),
        second.messages.create(model="claude", max_tokens=9, messages=messages),
    )
    return " ".join([a.output_text, b.content[0].text, ollama.chat("llama", messages).message.content, first.api_key])
"""
    cases = [{"question": "France", "equals": "Paris Paris Paris unused"}, {"question": "Turkey", "contains": "Ankara"}]
    result = tg.evaluate(quiz, cases, target=app(source), temperature=0, batch=1, record=True)
    assert [sample.passed for sample in samples(result)] == [True, False]
    for sample in samples(result):
        assert sorted(request.run for request in tg.trace(sample.run).requests) == sorted(sample.runs)
        assert len(sample.runs) == 3


def test_samples_and_repeated_requests_draw_anew_and_yet_repeat(quiz, app):
    target = app("def answer(case):\n    return ' '.join(ask('Australia') for _ in range(12))")
    cases = [{"id": "vote", "contains": ["Canberra", "Sydney"]}]
    first, again = (
        [s.text for s in next(tg.evaluate(quiz, cases, target=target, n=2).results()).samples] for _ in "ab"
    )
    assert first == again and first[0] != first[1] and len(set(first[0].split())) == 2


def test_whatever_goes_wrong_fails_that_case_alone(quiz, app, caplog):
    source = """
import sys, time

def answer(case):
    if case.id == "raises":
        raise KeyError("no such city")
    if case.id == "dies":
        os._exit(3)
    if case.id == "hangs":
        time.sleep(600)
    if case.id == "strays":
        sys.audit("socket.getaddrinfo", "api.openai.com", 443, 0, 0, 0)  # the event alone: nothing is looked up
    return {"none": None, "silent": "Paris"}[case.id] if case.id in ("none", "silent") else ask("France", temperature=0)
"""
    names = "raises", "dies", "hangs", "strays", "none", "silent", "fine"
    cases = [{"id": name, "equals": "Paris"} for name in names]
    result = tg.evaluate(quiz, cases, target=app(source), batch=2, timeout=8, temperature=1)
    told = ["".join(sample.failures) for sample in samples(result)]
    wanted = "raised KeyError at line", "died with status 3", "more than 8 s", "reach api.openai.com", "returned None"
    assert all(words in failure for words, failure in zip(wanted, told, strict=False)) and told[5:] == ["", ""]
    assert result.finished and caplog.text.count("made no request") == 1 and "line 6" in caplog.text
    assert "sets temperature itself" in caplog.text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_package", "ModuleNotFoundError at line 10 of app.py"),
        ("def reply(case): ...", "no function named answer"),
        ("def answer(): ...", "takes one argument"),
        ("os.environ['OPENAI_BASE_URL'] = 'http://127.0.0.1:9/v1'\ndef answer(case): ...", "sets OPENAI_BASE_URL"),
        ("import tokenglass as tg\ntg.evaluate(None, [], target='a.py:f')", "__name__"),
    ],
)
def test_a_target_that_cannot_be_imported_is_refused(quiz, capitals, app, source, message):
    with pytest.raises(tg.InputError, match=f"cannot be imported.*{message}"):
        tg.evaluate(quiz, capitals, target=app(source))


def test_a_function_is_taken_only_if_another_process_can_import_it(quiz, capitals, app, tmp_path, monkeypatch):
    app("def answer(case):\n    return ask(case.prompt)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "app", None)  # so that it is forgotten afterwards
    del sys.modules["app"]
    assert tg.evaluate(quiz, capitals, target=import_module("app").answer, temperature=0).totals.passed == 2
    with pytest.raises(tg.InputError, match="top level of a file"):
        tg.evaluate(quiz, capitals, target=lambda case: "")


def test_work_resumes_only_while_the_files_that_the_target_read_are_the_same(quiz, capitals, app, tmp_path, caplog):
    (data := tmp_path / "data.txt").write_text("one")
    target = app(f"DATA = open({str(data)!r}).read()\ndef answer(case):\n    return ask(case.prompt)")

    def stop(done, total):
        if done == 1:
            raise KeyboardInterrupt

    for text, resumed in (("two", 0), ("two", 1)):
        with pytest.raises(KeyboardInterrupt):
            tg.evaluate(quiz, capitals, target=target, record=True, batch=1, progress=stop)
        data.write_text(text)
        assert tg.evaluate(quiz, capitals, target=target, record=True, batch=1).finished
        assert caplog.text.count("Resuming") == resumed


def test_a_flip_in_the_applications_own_code_is_not_blamed_on_the_model(quiz, app):
    cases, source = [{"prompt": "France", "equals": "Paris"}], "def answer(case):\n    return ask(case.prompt)"
    before = tg.evaluate(quiz, cases, target=app(source), temperature=0)
    after = tg.evaluate(quiz, cases, target=app(f"{source}.upper()"), temperature=0, against=before)
    assert "the application's own code" in after.against.flips[0].verdict
