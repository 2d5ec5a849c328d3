"""An id in a finished response opens, or the response says that it does not."""

import json
import runpy
import threading
from contextlib import closing
from pathlib import Path

import pytest

import tokenglass as tg
from tokenglass.runs.store import database
from tokenglass.runs.store.batch_writer import keep_together
from tokenglass.server import run_writer

soak = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "soak.py"))
TURN = [{"role": "user", "content": "x" * 30}, {"role": "assistant", "content": "y" * 30}]
FLOOD = {"prompt": "a", "n": 8, "max_tokens": 80, "ignore_eos": True, "logprobs": 20, "stream": True}


def said(site, stream):
    """The ids of a response, and its last remarks."""
    answer = site.complete(n=2, stream=stream)
    values = [one.to_dict() for one in (answer if stream else [answer])]
    ids = [choice["run_id"] for value in values for choice in value["choices"] if "run_id" in choice]
    return ids, [value["tokenglass"] for value in values if "tokenglass" in value][-1]


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_names_the_runs_that_a_busy_store_has_not_taken(serving, scripted, monkeypatch, stream):
    site = serving(scripted("a"))
    ids, remarks = said(site, stream)
    assert "not_recorded" not in remarks and not soak["missing"](site.store, ids)

    monkeypatch.setattr(run_writer, "PATIENCE", 0.01)
    with soak["store_held"](site.store):
        ids, remarks = said(site, stream)
        assert remarks["not_recorded"] == ids
        assert f"Run {ids[1]} was not recorded. The store is busy" in remarks["notices"][-1]
    site.until(lambda: not soak["missing"](site.store, ids))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("record", "cause"), [(True, "could not be written"), (False, "--no-record")])
def test_a_response_names_the_runs_that_will_never_be_stored(serving, scripted, stream, record, cause):
    site = serving(scripted("a"), record=record)
    site.store.path.mkdir()
    ids, remarks = said(site, stream)
    assert remarks["not_recorded"] == ids and cause in remarks["notices"][-1]


def test_a_summary_that_was_not_stored_is_named_whenever_it_is_used(serving, llama_folder):
    site = serving(tg.load(llama_folder, threads=1))
    site.store.path.mkdir()
    body = {"messages": [*TURN * 6, TURN[0]], "overflow": "summarise", "max_tokens": 1}
    first = site.post("/render", body)[1]["tokenglass"]
    site.store.path.rmdir()
    again = site.post("/v1/chat/completions", body)[1]["tokenglass"]
    assert again["not_recorded"] == first["not_recorded"]
    assert f"Run {again['not_recorded'][-1]} wrote the summary." in again["notices"]


def test_runs_that_end_during_a_write_share_the_next(scripted):
    model, entered, free, sizes = scripted("a"), threading.Event(), threading.Event(), []

    def keep(runs):
        sizes.append(len(runs))
        entered.set()
        assert free.wait(60)
        return keep_together(tg.Store(), runs)

    writer = run_writer.RunWriter(keep, lambda: None)
    writes = [writer.submit(model.complete(">"))]
    assert entered.wait(60)
    writes += [writer.submit(model.complete(">")) for _ in range(9)]
    free.set()
    assert [write.fault.result(60) for write in writes] == [None] * 10
    assert (sizes, tg.Store().status().runs) == ([1, 9], 10)


def test_a_batch_waits_for_a_busy_store_once(scripted, monkeypatch):
    store, runs = tg.Store(), [scripted("a").complete(">") for _ in range(4)]
    assert keep_together(store, runs[:1]) == [True]
    opened, connected = [], database.connected
    monkeypatch.setattr(database, "PATIENCE", 0)
    monkeypatch.setattr(database, "connected", lambda path, **how: opened.append(path) or connected(path, **how))
    with soak["store_held"](store):
        assert (keep_together(store, runs[1:]), len(opened)) == ([False] * 3, 1)


def test_runs_are_stored_though_their_client_never_reads_and_it_cannot_prevent_a_shutdown(opening, llama):
    with opening(llama, drain_seconds=0) as site:
        connection = soak["narrow_connection"](site.url)
        connection.request("POST", "/v1/completions", json.dumps(FLOOD))
        site.until(lambda: len(site.store.runs()) == 8)
        assert site.service.queued == 8, "The response fitted the socket's buffers, so nothing was tested."
    connection.close()
    assert [(entry.stop_reason, entry.steps) for entry in site.store.runs()] == [("max_tokens", 80)] * 8


def test_a_client_that_never_reads_is_dropped_and_frees_its_places(serving, llama):
    site = serving(llama, client_timeout=1, max_queue=8)
    with closing(soak["narrow_connection"](site.url)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(FLOOD))
        site.until(lambda: site.service.queued)
        site.until(lambda: not site.service.queued)
        assert site.complete("a", max_tokens=1).choices
    assert len(site.store.runs()) == 9


def test_every_id_opens_after_a_kill(llama_folder, tmp_path):
    tally = soak["Tally"]()
    soak["until_killed"](["--model", str(llama_folder), "--threads", "1"], str(tmp_path), 0, 40, 4, tally)
    assert len(tally.promised) > 10 and not tally.faults
    assert soak["missing"](tg.Store(tmp_path), tally.promised) <= tally.disclaimed
