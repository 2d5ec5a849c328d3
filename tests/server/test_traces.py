"""What applications send becomes traces and tags, and `why` follows an agent back to where it went wrong."""

import json
import os
import subprocess
import sys
from pathlib import Path

import openai
import pytest
import talker
import tiny

import tokenglass as tg

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
AGENT = Path(__file__).parents[2] / "examples" / "agent.py"


def parent(trace=TRACE):
    return {"extra_headers": {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}}


@pytest.fixture
def at_home(serving, monkeypatch):
    """Like `serving`, with commands and `why` reading the server's store."""

    def make(path, **options):
        site = serving(tg.load(path), **options)
        monkeypatch.setenv("TOKENGLASS_HOME", str(site.store.path.parent))
        return site

    return make


def guide(path):
    """It calls the tool that is described as counting people, and reports the result."""
    call = '<tool_call>\n{{"name": "lookup_{}", "arguments": {{"city": "Oslo"}}}}\n</tool_call>'.format
    counting = '"lookup_{}", "description": "Get the number of people'.format
    rules = [
        talker.answer("</tool_response>", {"Many.": 0.999, "Few.": 0.001}, "709000"),
        talker.answer("</tool_response>", {"Many.": 0.001, "Few.": 0.999}),
        talker.answer("Oslo?", {call("a"): 0.4, call("b"): 0.6}, counting("a"), counting("b")),
        talker.answer("Oslo?", {call("a"): 0.999, call("b"): 0.001}, counting("a")),
        talker.answer("Oslo?", {call("a"): 0.001, call("b"): 0.999}, counting("b")),
        talker.answer("Oslo?", {call("a"): 0.4, call("b"): 0.6}),
    ]
    return talker.save(path, rules)


def test_an_agent_whose_tools_traded_descriptions_is_followed_back_to_them(at_home, tmp_path, cli):
    site = at_home(guide(tmp_path / "guide.json"), defaults={"seed": 1})
    environment = os.environ | {"OPENAI_BASE_URL": f"{site.url}/v1", "OPENAI_API_KEY": "unused"}
    apps = [[sys.executable, AGENT, *words] for words in ([], ["swapped"])]
    assert [subprocess.check_output(app, env=environment, text=True) for app in apps] == ["Many.\n", "Few.\n"]
    new, old = json.loads(cli("traces", "--json")[1])
    assert (old["requests"], new["requests"]) == (2, 2)

    listed = [line.split()[0] for line in cli("traces")[1].splitlines()[1:]]
    assert listed == [new["last"]["id"], old["last"]["id"]]
    found = json.loads(cli("why", *reversed(listed), "--json")[1])
    origin = found["origin"]
    assert (origin["a"], origin["b"]) == (old["id"], new["id"])
    assert {cause["name"] for cause in origin["causes"]} == {"tool lookup_a", "tool lookup_b"}
    assert {(e["path"], e["cause"]) for e in origin["edits"]} == {("function.description", True)}
    assert found["verdict"].startswith("Either the tool lookup_a or the tool lookup_b")
    assert not [change for change in found["did_not_matter"] if "lookup" in change["name"]]

    timeline = tg.show(new["last"]["id"]).trace
    assert [[(e.kind, e.name, e.text) for e in request.events] for request in timeline.requests] == [
        [("user", None, "How many people live in Oslo?"), ("call", "lookup_a", '{"city": "Oslo"}')],
        [("result", "lookup_a", "17"), ("reply", None, "Few.")],
    ]
    assert "result  lookup_a 17" in cli("show", "last")[1]

    people, heat = "the number of people who live", "the current temperature"
    status, out, _ = cli("rerun", new["id"], "--replace", people, heat, "--replace", heat, people, "--json")
    assert (status, json.loads(out)["digest"]) == (0, tg.open_run(old["id"]).digest)
    assert len(json.loads(cli("traces", "--json")[1])) == 2


def test_an_answer_that_a_pipeline_pastes_into_its_next_request_is_followed_back(at_home, tmp_path):
    rules = [talker.answer("Reply in kind.", "Salut.", "Bonjour."), talker.answer("Reply in kind.", "Hi.")]
    site, ends = at_home(talker.save(tmp_path / "t.json", rules)), []
    for trace, system in ((TRACE, "Be brief."), ("1" * 32, "Be brief. Speak in French.")):
        asked = [{"role": "system", "content": system}, {"role": "user", "content": "Greet me."}]
        greeting = site.chat(asked, temperature=0, **parent(trace)).choices[0].message.content
        ends.append(site.chat(f"They said:\n{greeting}\nReply in kind.", temperature=0, **parent(trace)).id)
    found = tg.why(*ends)
    assert [cause.name for cause in found.causes] == ["user"]
    assert [edit.after for edit in found.origin.edits if edit.cause] == ["Speak in French."]


def test_user_metadata_and_traceparent_label_runs_and_change_no_answer(at_home, tmp_path, cli):
    site = at_home(talker.save(tmp_path / "t.json"), tags={"release": "2", "team": "a"})
    plain = site.chat("Toss.", seed=1).id
    first = site.chat("Toss.", seed=1, user="ada", metadata={"team": "b", "try": 3}, **parent()).id
    second = site.complete("Toss.", extra_body={"metadata": {"essay": "x" * 2000}}, **parent()).id
    stray = site.chat("Toss.", extra_headers={"traceparent": "00-" + "0" * 32 + "-00f067aa0ba902b7-01"}).id

    assert tg.open_run(first).request.tags == {"release": "2", "team": "b", "try": "3", "user": "ada"}
    assert tg.open_run(first).notices == () and tg.why(plain, first).changed == ()
    assert "Not kept as tags: 'essay'" in tg.open_run(second).notices[0]
    assert "traceparent header is malformed" in tg.open_run(stray).notices[0]
    assert [request.run for request in tg.trace(TRACE).requests] == [first, second]
    assert [(t["id"], t["name"]) for t in json.loads(cli("traces", "--tag", "user=ada", "--json")[1])] == [
        (first, TRACE)
    ]
    assert [e["id"] for e in json.loads(cli("runs", "--tag", "team=a", "--json")[1])] == [stray, second, plain]


def test_the_servers_seed_and_temperature_are_for_requests_that_send_none(at_home, tmp_path):
    site = at_home(talker.save(tmp_path / "t.json"), defaults={"seed": 7, "temperature": 0.5})
    bare, own = (tg.open_run(site.chat("Toss.", **given).id) for given in ({}, {"seed": 0, "temperature": 0}))
    for run, values, source in ((bare, (7, 0.5), "server"), (own, (0, 0), "request")):
        assert (run.settings.seed, run.settings.temperature) == values
        assert run.setting_sources["seed"] == run.setting_sources["temperature"] == source
    assert tg.rerun(bare).digest == bare.digest


def test_a_request_that_is_too_long_can_be_shown_replayed_and_asked_again(at_home, tmp_path, cli):
    site = at_home(talker.save(tmp_path / "t.json", context=200))
    short = site.chat("Toss.", **parent()).id
    with pytest.raises(openai.BadRequestError, match="maximum context length is 200") as refusal:
        site.chat("Padding. " * 40 + "Toss.", **parent())
    (entry,) = json.loads(cli("runs", "--stop-reason", "refused", "--json")[1])
    assert f"tokenglass show {entry['id']}" in refusal.value.message
    shown = cli("show", "last")[1]
    assert "Padding. Padding." in shown and "Stopped by refused" in shown and f"Trace {short}: 2 requests" in shown
    (file := tmp_path / "refused.json").write_text(cli("runs", "export", "last")[1])
    assert tg.replay(file, site.model)
    assert tg.why(short, "last").verdict.startswith("The prompt of B was refused for its length")
    assert tg.rerun("last", replace={"Padding. ": ""}).text in ("Heads.", "Tails.")

    for path, text in (("/render", "Padding. " * 40), ("/v1/chat/completions", "Padding. " * 100_000)):
        status, body = site.post(path, {"messages": [{"role": "user", "content": text}]})
        assert status == 400 and "tokenglass show" not in body["error"]["message"]
    assert len(site.store.runs()) == 2


def test_a_refused_prompt_with_a_second_fault_is_still_refused_for_its_length(serving, tmp_path):
    site = serving(tg.load(tiny.scripted(tmp_path / "s.json", ["a"], context=4)))
    status, body = site.post("/v1/completions", {"prompt": [10**6] * 9})
    assert (status, body["error"]["code"], site.store.runs()) == (400, "context_length_exceeded", [])
