"""A trace as a timeline: what each request brought, and what the model said or called."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.base.validate import whole
from tokenglass.base.wording import counted
from tokenglass.display import drawing
from tokenglass.display.phrases import clipped, escaped
from tokenglass.display.report import Report
from tokenglass.prompt.messages import called_name, messages_of
from tokenglass.runs.lookup import RunRef, open_run
from tokenglass.runs.record import STOPS, Reply, Run
from tokenglass.runs.store import Store
from tokenglass.text.question import question_within

REQUESTS, SHOWN = 50, 200  # around a run by default; characters of an event in a terminal
TRACE_NAME = re.compile("[0-9a-f]{32}")
STYLES = {"user": "cyan", "call": "magenta", "result": "green", "reply": "bold", "stop": "red"}


@dataclass(frozen=True)
class TraceEvent:
    kind: str  # user, result, reply, call or stop
    text: str  # of a call, its arguments
    name: str | None = None  # of the tool, or the stop reason


@dataclass(frozen=True)
class TraceRequest:
    run: str
    seconds: float  # since the first request that is listed
    model: str
    events: tuple[TraceEvent, ...]


@dataclass(frozen=True, repr=False)
class Timeline(Report):
    id: str  # of the trace's first run
    run: str  # the one that was asked about
    length: int  # requests in the whole trace
    skipped: int  # before the first that is listed
    requests: tuple[TraceRequest, ...]

    def __rich__(self) -> RenderableType:
        rows = drawing.table("", "run", ">seconds", "", "")
        for request in self.requests:
            first = "→" * (request.run == self.run), request.run, f"{request.seconds:,.1f}"
            for n, event in enumerate(request.events):
                text = escaped(clipped(" ".join(filter(None, [event.name, event.text.strip()])), SHOWN))
                rows.add_row(*(("", "", "") if n else first), Text(event.kind, STYLES[event.kind]), Text(text))
        rows.columns[1].no_wrap = rows.columns[3].no_wrap = True
        heading, end = f"Trace {self.id}: {counted(self.length, 'request')}", self.skipped + len(self.requests)
        if len(self.requests) < self.length:
            heading += f", of which these are {self.skipped + 1:,} to {end:,}"
        return Group(drawing.title(heading), rows)


def _events(run: Run) -> Iterator[TraceEvent]:
    messages = messages_of(run.request)[: -1 if run.request.prefill else None]
    start = max((n + 1 for n, message in enumerate(messages) if message["role"] == "assistant"), default=0)
    tools = {str(call.get("id")): called_name(call) for m in messages[:start] for call in m.get("tool_calls", ())}
    for message in messages[start:]:
        if message["role"] == "tool":
            yield TraceEvent("result", message["content"], tools.get(str(message.get("tool_call_id"))))
        elif message["role"] == "user":
            yield TraceEvent("user", question_within(message["content"]))
    reply = run.reply or Reply(run.text)
    ended = run.stop_reason in ("end_token", "stop_string", "grammar_end", "endpoint")
    if reply.content.strip() or (ended and not reply.tool_calls):
        yield TraceEvent("reply", reply.content)
    yield from (TraceEvent("call", call.arguments, call.name) for call in reply.tool_calls)
    if not ended:
        yield TraceEvent("stop", f"({run.stop_detail or STOPS.get(run.stop_reason)})", run.stop_reason)


def _started(run: Run) -> float:
    return datetime.fromisoformat(run.timing.started).timestamp()


def timeline_of(run: Run, members: Sequence[str], store: Store, most: int) -> Timeline:
    """Draw up to `most` requests around a run, given the ids in its trace."""
    members = members or [run.id]
    skipped = max(0, min(members.index(run.id) - most // 2, len(members) - most))
    runs = [run if name == run.id else store.get(name) for name in members[skipped : skipped + most]]
    requests = (
        TraceRequest(own.id, round(_started(own) - _started(runs[0]), 3), own.model.name, tuple(_events(own)))
        for own in runs
    )
    return Timeline(members[0], run.id, len(members), skipped, tuple(requests))


def trace(run: RunRef, *, limit: int | None = REQUESTS) -> Timeline:
    """The trace that holds a run, or that has this id from a traceparent header. `limit=None` gives every request."""
    store = Store()
    named = store.trace_members(run) if isinstance(run, str) and TRACE_NAME.fullmatch(run) else []
    record = open_run(named[0] if named else run)
    members = store.trace_members(record.id)
    return timeline_of(record, members, store, max(1, len(members)) if limit is None else whole("limit", limit, 1))
