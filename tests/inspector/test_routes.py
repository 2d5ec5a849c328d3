"""The inspector's routes and `show --web`, with no browser."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from inspector.world import printed
from tokenglass.engine.scheduler import BACKGROUND_ROWS
from tokenglass.inspector.records import diff
from tokenglass.runs.file import to_json
from tokenglass.server.options import Options


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False, timeout=60) as client:
        yield client


def outcome(response):
    return json.loads(response.text.splitlines()[-1])


def test_steps_equal_the_command_lines_in_any_order(world, http, cli):
    for step in (11, 0, 5, -1):
        found = http.get(f"{world.url}/inspector/runs/{world.run.id}/steps/{step}").json()
        assert found == printed(cli, "show", world.run.id, "--step", step, "--json")


def test_polling_stays_out_of_the_log(world, http, caplog):
    caplog.set_level("INFO", "tokenglass.server")
    for path in ("inspector/runs", "inspector/runs/last", "web/app.js", "inspector/runs/none", "health"):
        http.get(f"{world.url}/{path}")
    assert [message.split()[1:3] for message in caplog.messages] == [["/inspector/runs/{name}", "400"]]


def test_the_log_holds_no_word_of_a_prompt(http, alone, tmp_path, caplog, monkeypatch):
    (text := tmp_path / "cats.txt").write_text("the cat sees the dog .")
    folder = tg.train_ngram(text, tmp_path / "counts", order=2).folder
    tg.Store(tmp_path / "alone").keep(
        old := tg.load(folder).complete("Zebra sees the dog.\n\nThe cat sees the", max_tokens=2)
    )
    assert "Zebra" in caplog.text
    caplog.clear()
    with alone(tg.load(folder)) as url:
        opening = outcome(http.post(f"{url}/inspector/walks", json={"prompt": "Walrus the", "raw": True}))["result"]
        assert "Walrus" in opening["notices"][0]
        assert "result" in outcome(http.post(f"{url}/inspector/why", json={"runs": [old.id]}))
        monkeypatch.setattr(tg.Model, "prepare", lambda _, request, given: {}[request.text])
        failed = outcome(http.post(f"{url}/inspector/runs", json={"prompt": "Otter", "raw": True}))
    assert "KeyError" in failed["error"]["message"] and "KeyError at" in caplog.text
    assert [word for word in ("Zebra", "Walrus", "Otter") if word in caplog.text] == []


def test_the_log_says_why_a_run_was_not_stored(http, alone, endless, tmp_path, caplog):
    (tmp_path / "alone").write_text("A file is in the folder's place.")
    with alone(endless) as url:
        asking = {"prompt": "a", "raw": True, "settings": {"max_tokens": 1}}
        assert "result" in outcome(http.post(f"{url}/inspector/runs", json=asking))
    assert "not recorded" in caplog.text


def test_an_error_that_quotes_half_a_character_arrives(world, http):
    body, kind = json.dumps({"runs": [world.run.id], "narrow": "\ud83d"}), {"content-type": "application/json"}
    said = outcome(http.post(f"{world.url}/inspector/why", content=body, headers=kind))
    assert "no part named \\ud83d" in said["error"]["message"]


def test_the_playground_keeps_to_the_context_that_the_cache_holds(http, alone, llama_folder):
    page = tg.load(llama_folder, page_size=8, threads=1, speculate=False).engine.cache.shape.bytes
    with alone(tg.load(llama_folder, page_size=8, threads=1, cache_limit_bytes=2 * page)) as url:
        asking = {"prompt": "Hi", "raw": True, "settings": {"max_tokens": 30, "ignore_eos": True, "seed": 1}}
        walk, taken = outcome(http.post(f"{url}/inspector/walks", json=asking))["result"]["walk"], []
        while not taken or taken[-1]["coming"]:
            taken.append(outcome(http.post(f"{url}/inspector/walks/{walk}/take", json={}))["result"])
        run = http.get(f"{url}/inspector/runs/{http.post(f'{url}/inspector/walks/{walk}/finish').json()['id']}").json()
        served = http.post(f"{url}/v1/completions", json={"prompt": "Hi", **asking["settings"]}).json()
    assert (run["stop_reason"], len(run["steps"])) == ("context_full", len(taken))
    assert run["digest"] == served["choices"][0]["digest"]
    assert {"name": "context", "value": "16", "source": "server"} in run["settings"]


def test_experiments_in_memory_are_deleted_with_their_run(http, alone, endless):
    with alone(endless, Options(record=False)) as url:

        def explained(prompt):
            asking = {"prompt": prompt, "raw": True, "settings": {"max_tokens": 3}}
            run = outcome(http.post(f"{url}/inspector/runs", json=asking))["result"]["id"]
            assert outcome(http.post(f"{url}/inspector/why", json={"runs": [run]}))["result"]["sentences"]
            return run

        def listed():
            return [entry["id"] for entry in http.get(f"{url}/inspector/runs?experiments=true").json()["runs"]]

        explained("One. Two.")
        others, secret = listed(), explained("A secret. Three.")
        assert len(listed()) > len(others) + 1 > 2
        assert http.post(f"{url}/inspector/runs/delete", json={"ids": [secret]}).status_code == 200
        assert listed() == others


def test_a_reply_follows_a_chat_and_keeps_its_system_prompt(world, http):
    tg.Store().keep(raw := world.model.complete("Hi", max_tokens=1))
    for asking, words in [
        ({"after": raw.id}, "raw text"),
        ({"after": world.run.id, "raw": True}, "new chat"),
        ({"after": world.run.id, "system": "Be long."}, "new chat"),
    ]:
        said = outcome(http.post(f"{world.url}/inspector/walks", json={"prompt": "More", **asking}))
        assert words in said["error"]["message"]


def test_unfinished_answers_are_stored_when_the_server_lets_go_of_them(http, alone, endless, tmp_path):
    store = tg.Store(tmp_path / "alone")
    with alone(endless) as url:
        for _ in range(6):
            walk = outcome(http.post(f"{url}/inspector/walks", json={"prompt": "a", "raw": True}))["result"]["walk"]
            http.post(f"{url}/inspector/walks/{walk}/take", json={"step": 0})
        assert len(store.runs()) == 2
        assert (
            "at step 1"
            in outcome(http.post(f"{url}/inspector/walks/{walk}/take", json={"step": 4}))["error"]["message"]
        )
        store.delete(http.post(f"{url}/inspector/walks/{walk}/finish").json()["id"])
    assert [(entry.steps, entry.stop_reason) for entry in store.runs()] == [(1, "cancelled")] * 5


def test_a_step_under_a_grammar(world, http):
    tg.Store().keep(run := world.model.chat("Yes?", schema={"type": "boolean"}, seed=1))
    found = http.get(f"{world.url}/inspector/runs/{run.id}/steps/0", params={"temperature": 2}).json()
    assert [stage["name"] for stage in found["stages"]] == ["grammar", "temperature"]
    assert found["overruled"] == run.steps[0].top[0].id


def test_reading_a_run_again_gives_way_and_starts_from_the_cache(llama_folder, monkeypatch):
    model, ids = tg.load(llama_folder, page_size=8, threads=1, speculate=False), [n % 250 for n in range(300)]
    expected, forward, rows = model.logits(ids[:100], 40), model.engine.network.forward, []

    def counting(feeds):
        rows.append(sum(feed.stop - feed.start for feed in feeds))
        return forward(feeds)

    monkeypatch.setattr(model.engine.network, "forward", counting)
    looking = model.sequence(ids)
    with model.complete("Another client", stream=True, ignore_eos=True, temperature=0) as other:
        next(other)
        rows.clear()
        looking.prefill(299)
    assert (sum(rows), max(rows)) == (299 - 100 + len(rows), BACKGROUND_ROWS + 1)  # and a row of the other's in each
    rows.clear()
    assert all((looking.logits(at, at + 1)[0] == expected[at - 40]).all() for at in (99, 40, 64))
    assert rows == [1, 1, 1]
    model.engine.cache.check([])


def test_others_are_answered_while_the_inspector_works(world, http, monkeypatch):
    entered, leave = threading.Event(), threading.Event()
    monkeypatch.setattr("tokenglass.engine.sequence.Sequence.prefill", lambda *_: entered.set() or leave.wait(60))
    with http.stream("POST", f"{world.url}/inspector/runs/{world.run.id}/steps/3/reach", json={}):
        assert entered.wait(60)
        body = {"model": world.model.identity.name, "prompt": "Hi", "max_tokens": 3}
        assert http.post(f"{world.url}/v1/completions", json=body).json()["usage"]["completion_tokens"] > 0
        assert http.get(f"{world.url}/inspector/runs").json()["runs"]
        leave.set()


def test_leaving_the_page_ends_its_work(http, alone, endless):
    with alone(endless) as url:
        with http.stream("POST", f"{url}/inspector/runs", json={"prompt": "a", "raw": True}) as response:
            assert "progress" in next(response.iter_lines())
        for _ in range(600):
            if listed := http.get(f"{url}/inspector/runs").json()["runs"]:
                break
            time.sleep(0.05)
    assert [run["stop_reason"] for run in listed] == ["cancelled"]


def test_a_model_is_loaded_only_when_asked(world, http, alone, tmp_path, monkeypatch):
    loads, elsewhere = [], replace(world.after.model, name="someone/model", revision="a" * 40)
    monkeypatch.setattr("tokenglass.inspector.models.load", lambda name, **_: loads.append(name) or world.table)
    for run in (world.before, world.after):
        (tmp_path / "run.json").write_text(to_json(replace(run, model=elsewhere)))
        tg.Store(tmp_path / "alone").import_file(tmp_path / "run.json")
    with alone(None) as url:
        step, ids = f"{url}/inspector/runs/{run.id}/steps/1", [world.before.id, run.id]
        assert [http.get(step + rest).status_code for rest in ("", "/draws", "/attention?layer=0")] == [400] * 3
        for rest, body in (("/reach", {}), ("/inside", {}), ("/branch", {"token": 1})):
            assert "not loaded" in outcome(http.post(step + rest, json=body))["error"]["message"]
        for asked in (ids, ids[:1]):
            assert outcome(http.post(f"{url}/inspector/why", json={"runs": asked})) == {"result": {"unasked": asked}}
        assert http.post(f"{url}/inspector/tokens", json={"model": "someone/model", "text": "a"}).status_code == 400
        assert loads == []
        assert outcome(http.post(f"{step}/reach", json={"load": True})) == {"result": {"layers": False}}
        assert (http.get(step).status_code, loads) == (200, ["someone/model"])


def test_a_request_never_names_a_file(world, http, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.json").write_text(to_json(world.run))
    (tmp_path / "talk.json").write_bytes((world.home / "conversations" / "trip.json").read_bytes())
    (tmp_path / "table.json").write_bytes((world.home.parent / "budget.json").read_bytes())
    for path in ("runs/run.json", "conversations/talk.json", "conversations/talk.json/bill", "evaluations/run.json"):
        assert http.get(f"{world.url}/inspector/{path}").status_code == 400
    assert "error" in outcome(http.post(f"{world.url}/inspector/why", json={"runs": ["run.json"]}))
    assert http.post(f"{world.url}/inspector/tokens", json={"model": "table.json", "text": "a"}).status_code == 400
    assert http.get(f"{world.url}/web/%2e%2e/app.py").status_code == 404


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("steps/12", "no step 12"),
        ("steps/0?top_p=2", "top_p cannot be 2.0"),
        ("steps/0?temperature=nan", "temperature cannot be nan"),
        ("steps/0/attention?layer=0&head=6", "no head 6"),
    ],
)
def test_bad_input_is_named(world, http, path, words):
    response = http.get(f"{world.url}/inspector/runs/{world.run.id}/{path}")
    assert (response.status_code, words in response.json()["error"]["message"]) == (400, True)


def test_a_run_that_was_deleted_elsewhere_is_gone(world, http):
    tg.Store().keep(run := world.model.complete("A secret", max_tokens=1))
    links = [f"{world.url}/inspector/runs/{run.id}{rest}" for rest in ("", "/steps/0", "/export")]
    assert [http.get(link).status_code for link in links] == [200] * 3
    tg.Store().delete(run.id)
    assert [http.get(link).status_code for link in links] == [400] * 3


def test_a_server_that_does_not_record_writes_nothing(http, alone, endless, tmp_path):
    with alone(endless, Options(record=False)) as url:
        asking = {"prompt": "One. Two.", "raw": True, "settings": {"max_tokens": 3}}
        run = outcome(http.post(f"{url}/inspector/runs", json=asking))["result"]["id"]
        branch = outcome(http.post(f"{url}/inspector/runs/{run}/steps/1/branch", json={"token": "a"}))["result"]["id"]
        assert outcome(http.post(f"{url}/inspector/why", json={"runs": [run]}))["result"]["sentences"]
        assert [entry["id"] for entry in http.get(f"{url}/inspector/runs").json()["runs"]] == [branch, run]
        with endless.complete("a", stream=True) as stream:
            next(stream)
            assert [live["text"] for live in http.get(f"{url}/inspector/runs").json()["live"]] == [""]
    assert not (tmp_path / "alone").exists()


@given(*[st.text("ab .\né", max_size=30)] * 2)
def test_a_diff_holds_both_texts(a, b):
    pieces = diff(a, b)
    assert "".join(text for kind, text in pieces if kind != "added") == a
    assert "".join(text for kind, text in pieces if kind != "removed") == b


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["last"], "--web or --html"),
        (["--web", "--json"], "--json has no effect"),
        (["--web", "--position", 0], "--position has no effect"),
        (["--web", "--step", 9999], "no step 9999"),
        (["--port", 80], "--port has no effect"),
        (["--force"], "--force has no effect"),
        (["--html", "a.html", "--step", 0], "--step has no effect"),
        (["--html", "missing/a.html"], "cannot be written"),
        (["--html", "kept.html"], "--force"),
    ],
)
def test_show_refuses(cli, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.html").write_text("mine")
    status, out, err = cli("show", "last", *flags)
    assert (status, out, words in err, (tmp_path / "kept.html").read_text()) == (2, "", True, "mine")


def test_show_web_serves_a_file_without_importing_it(world, http, tmp_path):
    (file := tmp_path / "run.json").write_text(to_json(world.after))
    opens = "import webbrowser; webbrowser.open = lambda link: print('opened', link, flush=True); "
    command = [sys.executable, "-c", opens + "from tokenglass.cli.main import main; main()", "show", file, "--web"]
    command += ["--step", "1", "-m", world.table.identity.name]
    environment = os.environ | {"TOKENGLASS_HOME": str(tmp_path / "empty")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            assert server.stdout.readline() == f"opened {link}\n"
            url, _, view = link.partition("/#/")
            assert view == f"runs/{world.after.id}/steps/1"
            assert http.get(f"{url}/inspector/{view}").json()["drawn"] == world.after.steps[1].id
        finally:
            server.send_signal(signal.SIGTERM)
    assert not (tmp_path / "empty").exists()
