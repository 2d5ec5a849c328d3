"""Runs as OpenTelemetry spans, read back from a collector of the tests' own with the protocol's classes."""

import json
import os
import sys
import threading
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import endpoints
import httpx2
import pytest
import talker
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

import tokenglass as tg
from tokenglass.runs.lookup import open_run
from tokenglass.runs.record import Reply, ToolCall
from tokenglass.runs.spans import SpanExporter
from tokenglass.server.app import create_app
from tokenglass.server.options import Options
from tokenglass.server.running import in_background

TRACE, PARENT, SECRET = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7", "zebra"
SAMPLES = sorted((Path(__file__).parents[1] / "samples").glob("run-*.json"))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.heard.append((self.path, self.headers, body))
        self.server.open.wait(30)
        self.send_response(self.server.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.heard, self.status, self.open = [], 200, threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def resources(self):
        return [one for *_, body in self.heard for one in ExportTraceServiceRequest.FromString(body).resource_spans]

    @property
    def spans(self):
        return [span for one in self.resources for scope in one.scope_spans for span in scope.spans]


@pytest.fixture(autouse=True)
def collector(monkeypatch):
    """Every test here has it, so none can send to the SDK's default address or to that of the user's shell."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Collector() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def plain(value):
    inner = getattr(value, kind := value.WhichOneof("value"))
    return list(map(plain, inner.values)) if kind == "array_value" else inner


def attributes(holder):
    return {pair.key: plain(pair.value) for pair in holder.attributes}


def send(*runs, content=False, parent=None):
    with closing(SpanExporter(content)) as exporter:
        for run in runs:
            exporter.export(run, parent)


@pytest.fixture(scope="module")
def run(llama):
    return llama.chat("Hi", tags={"user": "ada"}, max_tokens=3, ignore_eos=True, temperature=0.5, top_k=7, seed=1)


@pytest.fixture(scope="module")
def telling(llama):
    """A failed run with the secret in each place that holds text."""
    call = {"id": "c1", "type": "function", "function": {"name": SECRET, "arguments": '{"a": "zebra"}'}}
    messages = [
        {"role": "user", "content": "zebra?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "a zebra"},
    ]
    tools = [{"type": "function", "function": {"name": SECRET, "parameters": {"type": "object"}}}]
    run = llama.chat("Hi", max_tokens=1, stop=SECRET)
    request = llama.request(messages, system="Be a zebra.", documents=[tg.Document(SECRET, "On zebras")], tools=tools)
    reply = Reply("Zebra zebra", "zebra, I think", (ToolCall("c2", SECRET, '{"a": zebra'),))
    ended = {"stop_reason": "error", "stop_detail": "No zebra", "notices": (SECRET,)}
    return replace(run, request=request, text=SECRET, reply=reply, **ended)


def test_a_span_states_its_run(collector, run):
    send(run)
    (span,), started = collector.spans, datetime.fromisoformat(run.timing.started).timestamp()
    assert (span.name, span.kind, span.status.code) == (f"chat {run.model.name}", Span.SPAN_KIND_INTERNAL, 0)
    assert span.start_time_unix_nano / 1e9 == pytest.approx(started, abs=1e-5, rel=0)
    seconds = (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9
    assert seconds == pytest.approx(run.timing.prompt_seconds + run.timing.generation_seconds)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.top_k": 7,
        "gen_ai.request.seed": 1,
        "gen_ai.response.id": run.id,
        "gen_ai.response.finish_reasons": ["length"],
        "gen_ai.usage.input_tokens": len(run.prompt.ids),
        "gen_ai.usage.output_tokens": 3,
        "tokenglass.run.digest": run.digest,
        "tokenglass.tag.user": "ada",
    }
    assert {name: attributes(span)[name] for name in expected} == expected
    assert attributes(collector.resources[0].resource)["service.name"] == "tokenglass"


def test_a_span_joins_the_requests_trace_and_keeps_its_ids(collector, run):
    traced, odd = (replace(run, id=t[:12], request=replace(run.request, trace=t)) for t in (TRACE, "my own name"))
    send(traced, odd, run, run, parent=PARENT)
    send(traced)
    joined, named, once, twice, root = collector.spans
    assert (joined.trace_id.hex(), joined.parent_span_id.hex()) == (TRACE, PARENT)
    assert (root.trace_id.hex(), root.parent_span_id, root.span_id) == (TRACE, b"", joined.span_id)
    assert once == twice and not once.parent_span_id and not named.parent_span_id
    assert len({span.trace_id for span in (joined, named, once)}) == 3


def test_no_text_is_sent_unasked(collector, telling):
    send(telling)
    assert SECRET.encode() not in collector.heard[0][2].lower()
    assert collector.spans[0].status == Status(code=Status.STATUS_CODE_ERROR, message="a step failed")


def test_text_is_sent_as_the_conventions_have_it(collector, telling):
    send(telling, content=True)
    found, text = attributes(collector.spans[0]), lambda content: {"type": "text", "content": content}
    assert json.loads(found["gen_ai.input.messages"]) == [
        {"role": "system", "parts": [text("Be a zebra.")]},
        {"role": "user", "parts": [text("On zebras"), text("zebra?")]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": SECRET, "arguments": {"a": SECRET}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "a zebra"}]},
    ]
    broken = {"type": "tool_call", "id": "c2", "name": SECRET, "arguments": '{"a": zebra'}
    parts = [{"type": "reasoning", "content": "zebra, I think"}, text("Zebra zebra"), broken]
    assert json.loads(found["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": parts, "finish_reason": "error"}
    ]
    assert json.loads(found["gen_ai.tool.definitions"])[0]["name"] == SECRET
    assert collector.spans[0].status.message == "No zebra"


def test_every_stored_format_becomes_a_span_with_the_conventions_names(collector, telling, llama):
    raw = llama.complete("Once", max_tokens=1, seed=2**64 - 1)
    send(raw, telling, *map(open_run, SAMPLES), content=True)
    assert len(collector.spans) == len(SAMPLES) + 2 and collector.spans[0].name.startswith("text_completion ")
    used = {name for span in collector.spans for name in attributes(span) if name.startswith("gen_ai.")}
    assert len(used) > 20 and used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def test_an_observed_run_states_only_what_is_known(collector):
    with endpoints.Mock() as mock:
        send(tg.connect(mock.url, "mock").chat("Hi", top_p=0.5))
    found = attributes(span := collector.spans[0])
    assert (span.kind, found["server.address"]) == (Span.SPAN_KIND_CLIENT, "127.0.0.1")
    assert (found["server.port"], found["gen_ai.request.top_p"]) == (mock.server_port, 0.5)
    assert not {"gen_ai.request.temperature", "gen_ai.request.seed", "tokenglass.run.digest"} & found.keys()


def test_the_standard_variables_are_obeyed(collector, run, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "desk")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=tides")
    send(run)
    assert (collector.heard[0][0], collector.heard[0][1]["x-team"]) == ("/v1/traces", "tides")
    assert attributes(collector.resources[0].resource)["service.name"] == "desk"
    for name, value in (("TRACES_SAMPLER", "always_off"), ("SDK_DISABLED", "true"), ("TRACES_EXPORTER", "none")):
        with monkeypatch.context() as patch:
            patch.setenv(f"OTEL_{name}", value)
            send(run)
    assert len(collector.spans) == 1 and [said[:17] for said in caplog.messages] == ["No spans are sent"] * 2
    for name, value in (("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_BSP_MAX_QUEUE_SIZE", "0")):
        with monkeypatch.context() as patch, pytest.raises(tg.InputError, match="OTEL_"):
            patch.setenv(name, value)
            SpanExporter()


def test_no_request_waits_for_the_collector(collector, run, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    collector.open.clear()
    with closing(SpanExporter()) as exporter:
        for _ in range(5):
            exporter.export(run)
        assert exporter.delivered == 0 and len(collector.heard) <= 1
        collector.open.set()
    assert exporter.delivered == len(collector.spans) == 5


def test_an_outage_is_announced_once_and_its_losses_are_counted(collector, run, caplog):
    with closing(SpanExporter()) as exporter:
        for collector.status in (401, 401, 401, 200):
            exporter.export(run)
            exporter.flush()
    outage, *rest = caplog.messages
    assert "401" in outage and "OTEL_EXPORTER_OTLP_ENDPOINT" in outage
    assert rest == ["Spans reach the collector again.", "The collector did not get 3 of 4 spans."]


def test_a_run_that_makes_no_span_spares_the_others(collector, run, caplog):
    send(replace(run, timing=replace(run.timing, started="1900-01-01T00:00:00+00:00")), run)
    assert len(collector.spans) == 1 and "could not be made into a span" in caplog.text


def test_the_command_sends_stored_runs(cli, collector, run, tmp_path, monkeypatch):
    store, other = tg.Store(), replace(run, request=replace(run.request, tags=None))
    for one in (run, *(replace(other, id=f"{number:012x}") for number in range(4))):
        store.keep(one)
    monkeypatch.setattr("tokenglass.cli.runs.SPANS_AT_ONCE", 2)
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "2")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")
    assert cli("runs", "export", "--all", "--otel") == (0, "Sent 5 of 5 runs as spans.\n", "")
    status, out, _ = cli("runs", "export", "--tag", "user=ada", "--otel-content", "--json")
    assert (status, json.loads(out)) == (0, {"runs": 1, "sent": 1})
    assert ["gen_ai.input.messages" in attributes(span) for span in collector.spans] == [False] * 5 + [True]
    assert cli("runs", "export", "--tag", "user=ada", "--to", tmp_path / "out")[1] == f"Exported 1 run: {run.id}\n"
    for arguments in (["--otel"], ["last", "--otel", "--to", tmp_path], ["last", "--since", "2h", "--otel"]):
        assert cli("runs", "export", *arguments)[0] == 2


def test_the_command_fails_if_nothing_listens(cli, run, monkeypatch):
    tg.Store().keep(run)
    with endpoints.closed_port() as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.2")
        status, out, err = cli("runs", "export", "last", "--otel")
    assert (status, out, len(err.splitlines())) == (1, "Sent 0 of 1 run as spans.\n", 2)


def test_without_the_extra_the_remedy_is_named(cli, run, monkeypatch):
    tg.Store().keep(run)
    monkeypatch.delitem(sys.modules, "tokenglass.runs.otlp", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    status, _, err = cli("runs", "export", "last", "--otel")
    assert (status, "pip install '.[otel]'" in err) == (2, True)


@pytest.mark.parametrize("options", [{}, {"otel": True}, {"otel_content": True, "record": False}])
def test_a_server_sends_a_span_for_each_run_of_any_api_if_asked(collector, tmp_path, options):
    model, asked = tg.load(talker.save(tmp_path / "talker.json")), [{"role": "user", "content": SECRET}]
    bodies = {"/v1/responses": {"input": asked}, "/v1/messages": {"messages": asked}, "/api/chat": {"messages": asked}}
    with in_background(create_app(model, Options(**options))) as url:
        for path, body in bodies.items():
            httpx2.post(url + path, json=body, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"}).raise_for_status()
    parents = [(span.trace_id.hex(), span.parent_span_id.hex()) for span in collector.spans]
    assert parents == [(TRACE, PARENT)] * (3 if options else 0)
    assert any(SECRET.encode() in body for *_, body in collector.heard) == ("otel_content" in options)
