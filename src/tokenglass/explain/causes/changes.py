"""Naming each input that differs between two runs: where it lives, and whether it reached the model."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenglass.context.assembly import EPOCH
from tokenglass.errors import InputError
from tokenglass.explain.causes.inputs import Key, Sides, mix
from tokenglass.explain.models import brief
from tokenglass.explain.phrases import edit, quoted
from tokenglass.files import read_text
from tokenglass.runs.record import Document, Request, Run
from tokenglass.text import template

DRAWS = (("setting", "seed"), ("choice", None))
NUMERICS = {"version": "the version of the numerics", "cache": "the cache type", "rotary": "the rotary setting"}


@dataclass(frozen=True)
class Change:
    location: str  # parameters, tokenizer, template, context, external_data, sampler or numerics
    name: str
    reached_model: bool  # False if it took no part in computing either answer
    detail: str  # from A to B
    phrase: str  # what a sentence calls it


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    return "none" if value is None else f"{json.dumps(value, default=str):.70}".removesuffix(".0")


def _text_change(a: str | None, b: str | None) -> str:
    if a is None or b is None:
        return f"only in {'A' if b is None else 'B'}: {quoted(a or b or '')}"
    return edit(a, b)


def _document(a: Document | None, b: Document | None) -> Change:
    name = next(document.name for document in (b, a) if document)
    detail, phrase = _text_change(a.text if a else None, b.text if b else None), f"the document {name}"
    if a and b and a.name != b.name:
        detail = f"in place of {a.name}, " + ("with the same text" if a.text == b.text else detail)
        phrase += f" in place of {a.name}"
    return Change("context", name, True, detail, phrase if a and b else f"{'adding' if b else 'removing'} {phrase}")


def _message(name: str, a: dict[str, Any] | None, b: dict[str, Any] | None) -> Change:
    phrase = {"system": "the system prompt", "user": "the user's message"}.get(name, name)
    if a and b and a | {"content": ""} != b | {"content": ""}:
        return Change("context", name, True, edit(*(json.dumps(m, ensure_ascii=False) for m in (a, b))), phrase)
    detail = _text_change(a["content"] if a else None, b["content"] if b else None)
    return Change("context", name, True, detail, phrase if a and b else f"{'adding' if b else 'removing'} {phrase}")


def _weights(a: Run, b: Run, tied: bool) -> Change:
    name = "weights" if a.model.weights != b.model.weights else "config"
    old, new = (f"{run.model.name} ({brief(getattr(run.model, name))})" for run in (a, b))
    return Change("parameters", name, True, f"{old} → {new}", f"the change of {'model' if tied else name}")


def _template(a: Request, b: Request) -> Change:
    kinds = ["raw text" if r.messages is None else "a chat template" if r.template else "no template" for r in (a, b)]
    detail = edit(a.template, b.template) if a.template and b.template else " → ".join(kinds)
    return Change("template", "template", True, detail, "the chat template")


def _describe(sides: Sides, key: Key) -> Change:
    (kind, name), (run_a, run_b) = key, sides.runs
    a, b = (inputs.get(key) for inputs in sides.inputs)
    match kind:
        case "weights":
            return _weights(run_a, run_b, bool(sides.tied))
        case "template":
            return _template(run_a.request, run_b.request)
        case "document":
            return _document(a, b)
        case "message":
            return _message(sides.names[key], a, b)
        case "order":
            old, new = (", ".join(d.name for d in run.request.documents) for run in sides.runs)
            return Change("context", "order of documents", True, f"{old} → {new}", "the order of the documents")
        case "whole request":
            return Change("context", "prompt", True, edit(run_a.prompt.text, run_b.prompt.text), "the prompt")
        case "forced":
            detail = " → ".join("drawn" if token is None else f"forced to {quoted(token)}" for token in (a, b))
            return Change(
                "sampler", f"step {name}", True, detail, "forcing a token" if b else "no longer forcing a token"
            )
        case "model" if name == "adapter":
            old, new = (
                f"{run.model.adapter_name} ({brief(run.model.adapter)})" if run.model.adapter else "none"
                for run in sides.runs
            )
            return Change("parameters", name, True, f"{old} → {new}", "the adapter")
        case "model":
            location = "tokenizer" if name == "tokenizer" else "parameters"
            return Change(location, name, True, f"{brief(a)} → {brief(b)}", f"the {name}")
    name, detail = name or kind, f"{_shown(a)} → {_shown(b)}"
    if kind == "numerics":
        return Change("numerics", name, True, detail, NUMERICS.get(name, f"the {name}"))
    if kind == "variable" or name == "date":
        return Change("template", name, True, detail, f"the template's {name}")
    if kind == "request":
        return Change("context", name, True, detail, f"the request's {name}")
    return Change("sampler", name, True, detail, f"the {name}" if key in DRAWS else f"the setting {name}")


def is_idle(sides: Sides, key: Key) -> bool:
    """No mix of the two runs could depend on this input."""
    greedy = all(run.settings.temperature == 0 for run in sides.runs)
    return key == ("setting", "top_logprobs") or (key in DRAWS and greedy)


def _rendered(request: Request) -> Any:
    if request.template is None:
        return request.messages, request.text
    return template.render(request.template, request.messages or (), request.variables, request.date or EPOCH)


def _shapes_prompt(sides: Sides, key: Key) -> bool:
    """Whether swapping this input of the template changes what the template writes, for either run."""
    everything = set(sides.differing())
    try:
        return any(
            _rendered(mix(sides, base).request) != _rendered(mix(sides, base ^ {key}).request)
            for base in (set(), everything)
        )
    except InputError:
        return True


def find_changes(sides: Sides) -> dict[Key, Change]:
    a, b = sides.runs
    changes = {}
    for key in sides.differing():
        change, reason = _describe(sides, key), None
        if is_idle(sides, key):
            reason = "both runs are greedy" if key in DRAWS else "it only says how much to record"
        elif change.location in ("context", "template") and a.prompt.text == b.prompt.text:
            reason = "the prompts came out the same" if a.prompt.ids == b.prompt.ids else None
        elif change.location == "template" and not _shapes_prompt(sides, key):
            reason = "it leaves the prompt as it is"
        changes[key] = replace(change, reached_model=False, detail=f"{change.detail} ({reason})") if reason else change
    return changes


def stale_files(runs: Sequence[Run], own: Sequence[bool]) -> Iterator[Change]:
    """Files that hold neither run's text by now. Only the user's own runs may name a file to open."""
    sent = {(d.origin, d.text) for run in runs for d in run.request.documents}
    named = {d.origin: d for run, trusted in zip(runs, own, strict=True) if trusted for d in run.request.documents}
    for origin, document in named.items():
        if origin is None:
            continue
        try:
            if Path(origin).exists() and not Path(origin).is_file():  # a pipe or a device has no text to compare
                continue
            now = read_text(Path(origin))
            if (origin, now) in sent:
                continue
            detail = f"{origin} no longer matches what was sent: {edit(document.text, now)}"
        except (InputError, OSError):
            detail = f"{origin} is gone, or can no longer be read as text"
        yield Change("external_data", document.name, False, detail, f"the file {document.name}")
