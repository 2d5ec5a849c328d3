"""Two runs as an endpoint is sent them: the inputs that differ, and the body of a request that mixes them."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tokenglass.display.phrases import edits, quoted
from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.edits import InputDiff, diff_of, spoken
from tokenglass.explain.why.inputs import LISTED, Inputs, Key, RunPair, add_requests, mixed_inputs, request_of
from tokenglass.explain.why.names import phrase_for
from tokenglass.prompt.assembly import label_messages
from tokenglass.prompt.history import PINNED
from tokenglass.prompt.messages import Message, called_name, text_parts
from tokenglass.remote.incoming import ABOUT_THE_REPLY, NOT_TEXT, foreign_fields
from tokenglass.remote.outgoing import fields_of
from tokenglass.runs.record import TEXT_PARTS, Request, Run

MODEL, TOOLS, SEED, FORMAT = (("parameter", name) for name in ("model", "tools", "seed", "response_format"))
ENDPOINT, SCHEMA = ("beside", "endpoint"), ("beside", "schema")  # compared, and no field of a body
ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")


def _labels(messages: Sequence[Message], summaries: Collection[int]) -> list[tuple[str, str]]:
    """Label messages so that a system prompt shifts no other's number."""
    header = int(bool(messages) and messages[0]["role"] in PINNED)
    return label_messages(messages[:header]) + label_messages(messages[header:], [n - header for n in summaries])


def _texts_alone(request: Request) -> Request:
    kept = "messages", "text", "ids", "documents", "notes", "summaries"
    first = request.documents_first and bool(request.documents)
    return Request(**{name: getattr(request, name) for name in kept}, documents_first=first)


def _parameters(run: Run) -> Inputs:
    request, exchange = run.request, run.exchange
    stated = (name for name, source in run.setting_sources.items() if source in ("request", "generation_config"))
    given = exchange.parameters if exchange else {name: getattr(run.settings, name, None) for name in stated}
    found: Inputs = {MODEL: given.get("model") if exchange else run.model.name}
    found |= {ENDPOINT: exchange and exchange.endpoint, TOOLS: request.tools or None, SCHEMA: request.schema or None}
    found["parameter", "tool_choice"] = request.tool_choice
    found["parameter", "parallel_tool_calls"] = request.parallel_tool_calls and None
    keys = {name: ("beside" if name in foreign_fields(exchange) else "parameter", name) for name in given}
    found |= {key: given[name] for name, key in keys.items() if key not in found}
    return {key: json.loads(json.dumps(value)) for key, value in found.items() if value is not None}


def _tools_diff(a: Sequence[Any], b: Sequence[Any]) -> InputDiff | None:
    """Compare two lists of tools by name, if each tool has its own."""
    old, new = ({called_name(tool): tool for tool in own} for own in (a, b))
    if None in old | new or (len(old), len(new)) != (len(a), len(b)):
        return diff_of("tool", list(a), list(b))
    diff = diff_of("tool", old, new)
    return diff and replace(diff, apply=lambda made: list(diff.apply(made).values()))


def pair_observed(a: Run, b: Run) -> RunPair:
    """Take two runs apart: their texts as local runs' are, and every other field of the body as it was sent."""
    old, new = (replace(run, request=_texts_alone(run.request)) for run in (a, b))
    add_requests(run_pair := RunPair((old, new), ({}, {}), {}, frozenset()), _labels)
    for run, own in zip((a, b), run_pair.inputs, strict=True):
        own |= _parameters(run)
    for key in (key for key in run_pair.differing() if key in (TOOLS, FORMAT)):
        values = [own.get(key) for own in run_pair.inputs]
        if diff := _tools_diff(*(tools or () for tools in values)) if key == TOOLS else diff_of("schema", *values):
            run_pair.diffs[key] = diff
    return replace(run_pair, runs=(a, b))


def _detail(old: Any, new: Any) -> str:
    texts = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in (old, new)]
    if old is not None and new is not None and max(map(len, texts)) > 60:
        return edits(*texts)
    pairs = zip((old, new), texts, strict=True)
    return " → ".join("none" if v is None else quoted(t) if isinstance(v, str) else t[:70] for v, t in pairs)


def _named(run_pair: RunPair, key: Key) -> tuple[str, str, Sequence[Any]]:
    """Return an input's location, its name, and how its two values are shown."""
    (kind, which), requests = key, [run.request for run in run_pair.runs]
    values: list[Any] = [own.get(key) for own in run_pair.inputs]
    match kind:
        case "message":
            texts = [None if messages is None else spoken(messages) for messages in values]
            raw = all(request.messages is None for request in requests)
            return "context", "prompt" if raw else run_pair.names[key], values if texts[0] == texts[1] else texts
        case "document" | "note":
            renamed = len({item.name for item in values if item}) > 1
            shown = [item and (f"{item.name}: " * renamed + item.text) for item in values]
            return "context", (values[1] or values[0]).name, shown
        case "order":
            names = [", ".join(item.name for item in getattr(request, LISTED[which])) for request in requests]
            return "context", f"order of {LISTED[which]}", names
        case "template":
            return "template", "route", ["raw text" if request.messages is None else "chat" for request in requests]
        case "whole request":
            return "context", "prompt ids", [request.ids for request in requests]
    if key in (MODEL, ENDPOINT):
        return "parameters", which, [run.model.name for run in run_pair.runs] if key == MODEL else values
    if which == "parallel_tool_calls":
        return "context", which, [request.parallel_tool_calls for request in requests]
    return "sampler" if kind == "parameter" and which not in ABOUT_TOOLS else "context", which, values


def observed_changes(run_pair: RunPair) -> dict[Key, Change]:
    """Describe each input that differs. `reached_model` says that it was sent, and could ask for another answer."""
    changes = {}
    for key in sorted(run_pair.differing(), key=lambda key: key not in (MODEL, ENDPOINT)):
        location, name, values = _named(run_pair, key)
        sent = location != "sampler" or name not in ABOUT_THE_REPLY
        detail = _detail(*values) + ("" if sent else " (it asks for no other answer)")
        phrase = phrase_for(key[0], name) if key[0] in ("message", "document", "note") else f"the {name}"
        changes[key] = Change(location, name, sent, detail, phrase)
    return changes


def other_changes(run_pair: RunPair) -> Iterator[Change]:
    """Yield what no mix can swap: a part of the body that is not recorded, and what the endpoint said of itself."""
    a, b = run_pair.runs
    hashes = a.exchange and b.exchange and a.exchange.request_hash != b.exchange.request_hash
    if hashes and not run_pair.differing() and (a.request.messages == b.request.messages or NOT_TEXT in a.notices):
        detail = "it differs in something that the record does not itemise, such as an image"
        yield Change("context", "request", True, detail, "the request")
    for location, name in (("parameters", "served_model"), ("parameters", "provider"), ("numerics", "fingerprint")):
        old, new = (getattr(run.exchange, name, None) for run in (a, b))
        if old and new and old != new and a.model.name == b.model.name:
            yield Change(location, name, True, _detail(old, new), f"the endpoint's {name.replace('_', ' ')}")


def mixed_body(run_pair: RunPair, from_b: Collection[Key]) -> dict[str, Any]:
    """Return the body of A's request, with some inputs and edits from B. It asks for one answer."""
    form = [("parameter", name) for name in ABOUT_THE_REPLY if MODEL in from_b]  # B's model is known to take B's
    inputs = mixed_inputs(run_pair, {*from_b, *form})
    body = {name: value for (kind, name), value in inputs.items() if kind == "parameter" and name != "n"}
    if not body.get("tools"):  # endpoints refuse a choice among no tools
        body = {name: value for name, value in body.items() if name not in ABOUT_TOOLS}
    body |= fields_of(request := request_of(inputs))
    for given, sent in zip(request.messages or (), body.get("messages", ()), strict=True):
        if TEXT_PARTS in given and given["content"] == sent["content"]:
            sent["content"] = [{"type": "text", "text": text} for text in text_parts(given)]
    return body
