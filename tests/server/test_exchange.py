"""Clients that leave, a full queue, runs that fail, and work that must not hold others up."""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tokenglass as tg
from tokenglass.server import active_request, run_writer
from tokenglass.server.service import LARGE_BODY

LONG = {"max_tokens": 90, "ignore_eos": True}
TURN = [{"role": "user", "content": "x" * 30}, {"role": "assistant", "content": "y" * 30}]
OVERFLOWING = {"messages": [*TURN * 6, TURN[0]], "overflow": "summarise"}


def abandoned(site):
    return sum(task.abandoned for task in site.model.engine.tasks)


def runs_at_rest(site):
    site.until(lambda: not site.service.queued)
    site.model.engine.cache.check([])
    return [site.store.get(entry.id) for entry in reversed(site.store.runs())]


def test_abandoned_requests_never_start_and_the_next_is_served(gated, llama):
    site, gate = gated()
    running = site.begin(prompt=[10, 11], **LONG)
    site.until(lambda: gate.passes)
    queued = [site.begin(prompt=[20 + n, 11], stream=bool(n), **LONG) for n in range(3)]
    site.until(lambda: len(site.model.engine.tasks) == 4)
    for connection in queued:
        connection.close()
    site.until(lambda: abandoned(site) == 3)
    fifth = site.begin(prompt=[30, 11], seed=1, max_tokens=4)
    site.until(lambda: len(site.model.engine.tasks) == 5)
    gate.let()

    assert (
        json.load(fifth.getresponse())["choices"][0]["digest"] == llama.complete([30, 11], seed=1, max_tokens=4).digest
    )
    assert json.load(running.getresponse())["usage"]["completion_tokens"] == 90
    assert [opening for opening, _, _ in gate.passes[1]] == [10, 30]
    assert {opening for feeds in gate.passes for opening, _, _ in feeds} == {10, 30}
    assert [len(run.steps) for run in runs_at_rest(site) if run.stop_reason == "cancelled"] == [0, 0, 0]


@pytest.mark.parametrize(
    ("fields", "steps"),
    [
        ({"prompt": [10] * 200}, [0]),
        ({"prompt": [10] * 200, "stream": True}, [0]),
        ({"prompt": [10] * 200, "echo": True, "logprobs": 1}, []),
        ({"prompt": [10]}, [3]),
        ({"prompt": [10], "stream": True}, [3]),
    ],
)
def test_a_client_that_leaves_stops_its_work_within_a_pass(gated, llama, fields, steps):
    site, gate = gated(loading={"chunk_size": 16})
    connection = site.begin(**fields, **LONG)
    gate.let(2)
    site.until(lambda: len(gate.passes) == 3)
    connection.close()
    site.until(lambda: abandoned(site))
    gate.let()
    site.until(lambda: not site.model.engine.tasks)
    assert [(len(run.steps), run.stop_reason) for run in runs_at_rest(site)] == [(n, "cancelled") for n in steps]
    assert len(gate.passes) == 3
    again = site.complete(fields["prompt"], seed=1, max_tokens=2)
    assert again.choices[0].digest == llama.complete(fields["prompt"], seed=1, max_tokens=2).digest


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/render"])
def test_a_client_that_leaves_stops_its_summary(gated, route):
    site, gate = gated()
    connection = site.begin(route, **OVERFLOWING)
    site.until(lambda: gate.passes)
    connection.close()
    site.until(lambda: abandoned(site))
    gate.let()
    assert [run.stop_reason for run in runs_at_rest(site)] == ["cancelled"]
    assert len(gate.passes) == 1


@pytest.mark.parametrize(("summaries", "padding"), [(1, " " * LARGE_BODY), (41, "")], ids=["large", "many"])
def test_no_request_waits_for_the_summary_of_another(gated, summaries, padding):
    site, _ = gated()
    waiting = [site.begin("/render", **OVERFLOWING, user=padding) for _ in range(summaries)]
    site.until(lambda: len(site.model.engine.tasks) == summaries)
    assert site.post("/tokenize", {"prompt": "a", "user": padding}, timeout=20)[0] == 200
    for connection in waiting:
        connection.close()


def test_tokens_are_sent_as_they_are_written_and_silence_is_filled(gated, monkeypatch):
    monkeypatch.setattr(active_request, "HEARTBEAT", 0.01)
    site, gate = gated()
    response = site.begin(prompt="a", stream=True, logit_bias={"70": 100}, **LONG).getresponse()
    assert b": waiting\n" in response
    gate.let(1)
    chunk = next(json.loads(line[6:]) for line in response if line.startswith(b"data: "))
    assert chunk["choices"][0]["text"] == site.model.tokenizer.decode([70])


def test_a_full_queue_answers_429_until_it_has_room(gated):
    site, gate = gated(max_queue=3)
    waiting = site.begin(prompt="a", n=2)
    site.until(lambda: len(site.model.engine.tasks) == 2)
    with pytest.raises(openai.RateLimitError):
        site.complete("a", n=2)
    last = site.begin(prompt="a")
    site.until(lambda: site.service.queued == 3)
    with pytest.raises(openai.RateLimitError) as caught:
        site.complete("a")
    assert (caught.value.code, caught.value.response.headers["retry-after"]) == ("queue_full", "1")
    assert site.http.get(f"{site.url}/health").status_code == 200
    gate.let()
    assert waiting.getresponse().status == last.getresponse().status == 200
    site.until(lambda: not site.service.queued)
    assert len(site.complete("a", n=5).choices) == 5


def test_a_run_that_meets_nan_fails_alone(serving, llama_folder, llama):
    model = tg.load(llama_folder, threads=1, speculate=False)
    forward = model.engine.network.forward

    def spoiling(feeds):
        logits, row = forward(feeds), 0
        for feed in feeds:
            row += feed.wanted
            if feed.ids[0] == 66 and feed.stop == 5:
                logits[row - 1] = np.nan
        return logits

    model.engine.network.forward = spoiling
    site, fields = serving(model), {"seed": 1, "extra_body": {"ignore_eos": True}}
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(site.complete, [67, 68], max_tokens=200, **fields)
        for temperature in (0, 1):
            with pytest.raises(openai.InternalServerError, match=r"Step 3 failed.*NaN") as caught:
                site.complete([66, 68], temperature=temperature, **fields)
            assert caught.value.response.headers["x-should-retry"] == "false"
        with pytest.raises(openai.APIError, match="NaN"):
            list(site.complete([66, 68], stream=True, **fields))
        with pytest.raises(openai.InternalServerError, match="NaN"):
            site.complete([66] * 6, echo=True, logprobs=1)
    assert beside.result().choices[0].digest == llama.complete([67, 68], seed=1, ignore_eos=True, max_tokens=200).digest
    assert site.complete([66, 68], max_tokens=1).usage.prompt_tokens_details.cached_tokens == 0
    assert [run.stop_reason for run in runs_at_rest(site)].count("error") == 3


def test_a_small_cache_is_a_small_context_and_never_an_error(serving, llama_folder, llama):
    site = serving(tg.load(llama_folder, threads=1, cache_limit_bytes=2 * llama.engine.cache.shape.bytes))
    assert site.client.models.list().data[0].max_model_len == 64
    answer = site.complete([70] * 40, n=3, seed=1, max_tokens=100, extra_body={"ignore_eos": True})
    assert answer.choices[0].digest == llama.complete([70] * 40, seed=1, context=64, ignore_eos=True).digest
    assert tg.replay(site.store.get(answer.choices[2].run_id))
    with pytest.raises(openai.BadRequestError, match="maximum context length is 64"):
        site.complete([70] * 65)


@pytest.mark.parametrize("slow", ["preparing", "recording"])
def test_slow_preparing_or_recording_holds_nobody_else_up(serving, llama_folder, monkeypatch, slow):
    site, entered, free = serving(tg.load(llama_folder, threads=1)), threading.Event(), threading.Event()
    owner, name = (site.model, "prepare") if slow == "preparing" else (site.store, "keep")
    original = getattr(owner, name)

    def stuck(*arguments):
        if not entered.is_set():
            entered.set()
            assert free.wait(60)
        return original(*arguments)

    monkeypatch.setattr(owner, name, stuck)
    monkeypatch.setattr(run_writer, "PATIENCE", 0.01)
    held = site.begin(prompt="a")
    assert entered.wait(60)
    assert site.complete("b", max_tokens=5, extra_body={"ignore_eos": True}).usage.completion_tokens == 5
    free.set()
    assert held.getresponse().status == 200
    assert len(runs_at_rest(site)) == 2


def test_metrics_count_and_the_log_holds_no_text(saying, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "tokenglass.server")
    site = saying("Secret", " answer")
    answers = [site.chat("Secret question") for _ in range(2)]
    site.post("/v1/completions?Secret", {"prompt": "Secret", "temperature": "Secret"})
    site.post("/Secret", {})
    monkeypatch.setattr(site.model, "prepare", lambda request, _: {}[request.text])
    assert site.post("/v1/completions", {"prompt": "Secret"})[0] == 500
    site.until(lambda: "/v1/completions 500" in caplog.text and answers[1].id in caplog.text)
    assert "Secret" not in caplog.text and "KeyError at" in caplog.text and "invalid_value" in caplog.text

    families = text_string_to_metric_families(site.http.get(f"{site.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        return sum(s.value for s in samples if s.name == f"tokenglass_{name}" and labels.items() <= s.labels.items())

    sent = answers[0].usage.prompt_tokens
    assert (value("prompt_tokens_total"), value("prefix_cache_hits_total")) == (2 * sent, sent - 1)
    assert (value("generation_tokens_total"), value("request_success_total", finished_reason="stop")) == (6, 2)
    assert value("time_to_first_token_seconds_count") == value("e2e_request_latency_seconds_count") == 2
    assert [value("http_responses_total", status=status) for status in ("200", "400", "404", "500")] == [2, 1, 1, 1]


def test_a_notice_that_quotes_the_request_goes_to_the_client_and_not_to_the_log(site, caplog):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "boolean", "Secret": 1}}}
    assert "Secret" in site.chat("Hi", response_format=wanted, max_tokens=1).tokenglass["notices"][0]
    assert "Secret" not in caplog.text


def test_no_record_leaves_no_store_and_a_broken_store_costs_no_answer(serving, scripted, caplog):
    unrecorded, broken = serving(scripted("a"), record=False), serving(scripted("a"))
    broken.store.path.write_text("This is not a database, whatever its name says. " * 9)
    assert unrecorded.complete().choices[0].text == broken.complete().choices[0].text == "a"
    assert not unrecorded.store.path.exists()
    assert "The run was not recorded" in caplog.text
    assert "tokenglass_runs_not_recorded_total 1.0" in broken.http.get(f"{broken.url}/metrics").text


def test_a_drain_that_runs_out_of_time_ends_answers_with_an_error_and_records_them(opening, llama_folder):
    model = tg.load(llama_folder, threads=1)
    forward = model.engine.network.forward

    def stalling(feeds):
        site.until(lambda: site.service.draining and abandoned(site) == 2)
        return forward(feeds)

    model.engine.network.forward = stalling
    with opening(model, drain_seconds=0) as site:
        whole, streamed = site.begin(prompt="a", **LONG), site.begin(prompt="b", stream=True, **LONG)
        site.until(lambda: len(model.engine.tasks) == 2)
    assert whole.getresponse().status == 503
    assert b'"code":"shutting_down"' in streamed.getresponse().read()
    assert [entry.stop_reason for entry in site.store.runs()] == ["cancelled"] * 2
