"""Naming each input that differs between two runs: where it lives, and whether it reached the model."""

import json
from dataclasses import dataclass, replace
from typing import Any

from tokenglass.api.recorded_model import brief
from tokenglass.base.errors import InputError
from tokenglass.display.phrases import edits, quoted
from tokenglass.explain.why.alignment import Messages
from tokenglass.explain.why.edits import spoken
from tokenglass.explain.why.inputs import LISTED, Key, RunPair, mix
from tokenglass.explain.why.names import phrase_for, tool_name
from tokenglass.prompt.assembly import EPOCH
from tokenglass.prompt.history import EarlierTurn
from tokenglass.runs.interventions import Intervention
from tokenglass.runs.record import Document, Request, Run
from tokenglass.text import template

DRAWS = (("setting", "seed"), ("choice", None))
MASKS = ("schema", "tool_choice", "parallel_tool_calls", "strict", "grammar")  # these act in the sampler
NUMERICS = {"version": "the version of the numerics", "cache": "the cache type", "rotary": "the rotary setting"}
NUMERICS |= {"activations": "the type of the activations"}


@dataclass(frozen=True)
class Change:
    # parameters, tokenizer, template, context, external_data, application_state, intervention, sampler or numerics
    location: str
    name: str
    reached_model: bool  # False if it took no part in computing either answer
    detail: str  # from A to B
    phrase: str  # what a sentence calls it
    left_out: bool = False  # the application had it, and sent it in neither run
    undone: str | None = None  # the phrase for going from B to A, if that is another


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    return "none" if value is None else f"{json.dumps(value, default=str):.70}".removesuffix(".0")


def text_change(a: str | None, b: str | None) -> str:
    if a is None or b is None:
        return f"only in {'A' if b is None else 'B'}: {quoted(a or b or '')}"
    return edits(a, b)


def _json(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def _sent(name: str, phrase: str, a: str | None, b: str | None, reason: str | None = None) -> Change:
    """Describe a change in a text. `reason` says why the run that lacks it left it out."""
    detail = text_change(a, b)
    if a is not None and b is not None:
        return Change("context", name, True, detail, phrase)
    gain, loss = f"adding {phrase}", f"removing {phrase}"
    if reason is not None:
        excerpt = quoted((a or b or "").strip(), 50)
        gain, loss = f"sending {phrase} ({excerpt})", f"leaving out {phrase} ({excerpt}; {reason})"
        detail += f" (left out of {'B' if b is None else 'A'}: {reason})"
    forwards, backwards = (loss, gain) if b is None else (gain, loss)
    return Change("context", name, True, detail, forwards, undone=backwards)


def _attached(run_pair: RunPair, kind: str, a: Document | None, b: Document | None) -> Change:
    item = next(item for item in (b, a) if item)
    unsent = run_pair.runs[b is None].request.left_out
    same = (w for w in unsent if w.source == kind and (w.name == item.name if kind == "note" else item.text in w.text))
    texts, reason = (a.text if a else None, b.text if b else None), next((w.reason for w in same), None)
    change = _sent(item.name, phrase_for(kind, item.name), *texts, reason)
    if a and b and a.name != b.name:
        detail = f"in place of {a.name}, " + ("with the same text" if a.text == b.text else change.detail)
        return replace(change, detail=detail, phrase=f"{change.phrase} in place of {a.name}")
    return change


def _turn(a: EarlierTurn | None, b: EarlierTurn | None) -> Change:
    name = next(turn.name for turn in (b, a) if turn)
    old, new = (turn.text if turn and turn.reason is None else None for turn in (a, b))
    if a and b and old == new:
        old, new = _json(a.messages), _json(b.messages)
    reason = next((turn.reason for turn in (a, b) if turn and turn.reason), None)
    return _sent(name, phrase_for("history", name), old, new, reason)


def _message(name: str, a: Messages | None, b: Messages | None) -> Change:
    phrase = phrase_for("tool" if (b or a or ({},))[0]["role"] == "tool" else name, name)
    old, new = (None if messages is None else spoken(messages) for messages in (a, b))
    if old == new:
        old, new = _json(a), _json(b)
    return _sent(name, phrase, old, new)


def _intervention(a: Intervention | None, b: Intervention | None) -> Change:
    one = next(one for one in (b, a) if one)
    if a and b:
        detail = "other values" if a.detail == b.detail else f"{a.detail} → {b.detail}"
        return Change("intervention", one.name, True, detail, f"the change to the {one.name}")
    made, dropped = f"the {one.name}", f"dropping the {one.name}"
    forwards, backwards = (made, dropped) if b else (dropped, made)
    return Change(
        "intervention", one.name, True, f"only in {'B' if b else 'A'}: {one.detail}", forwards, undone=backwards
    )


def _order(run_pair: RunPair, kind: str) -> Change:
    lists = (getattr(run.request, LISTED[kind]) for run in run_pair.runs)
    old, new = (", ".join(tool_name(item) if kind == "tool" else item.name for item in own) for own in lists)
    location = kind if kind == "intervention" else "context"
    return Change(location, f"order of {LISTED[kind]}", True, f"{old} → {new}", f"the order of the {LISTED[kind]}")


def _weights(a: Run, b: Run, tied: bool) -> Change:
    name = "weights" if a.model.weights != b.model.weights else "config"
    old, new = (f"{run.model.name} ({brief(getattr(run.model, name))})" for run in (a, b))
    return Change("parameters", name, True, f"{old} → {new}", f"the change of {'model' if tied else name}")


def _template(a: Request, b: Request) -> Change:
    kinds = ["raw text" if r.messages is None else "a chat template" if r.template else "no template" for r in (a, b)]
    detail = edits(a.template, b.template) if a.template and b.template else " → ".join(kinds)
    return Change("template", "template", True, detail, "the chat template")


def _describe(run_pair: RunPair, key: Key) -> Change:
    (kind, name), (run_a, run_b) = key, run_pair.runs
    a, b = (inputs.get(key) for inputs in run_pair.inputs)
    match kind:
        case "weights":
            return _weights(run_a, run_b, bool(run_pair.tied))
        case "template":
            return _template(run_a.request, run_b.request)
        case "document" | "note":
            return _attached(run_pair, kind, a, b)
        case "tool":
            return _sent(name := tool_name(b or a or {}), phrase_for(kind, name), _json(a), _json(b))
        case "turn":
            return _turn(*run_pair.turns[key])
        case "prefill":
            return _sent("prefill", "the prefill", a and spoken(a), b and spoken(b))
        case "message":
            return _message(run_pair.names[key], a, b)
        case "intervention":
            return _intervention(a, b)
        case "order":
            return _order(run_pair, name)
        case "request" if name == "schema":
            return replace(_sent(name, "the schema", _json(a), _json(b)), location="sampler")
        case "whole request":
            return Change("context", "prompt", True, edits(run_a.prompt.text, run_b.prompt.text), "the prompt")
        case "forced":
            detail = " → ".join("drawn" if token is None else f"forced to {quoted(token)}" for token in (a, b))
            phrase = "forcing a token" if b else "no longer forcing a token"
            return Change("sampler", f"step {name}", True, detail, phrase)
        case "model" if name == "adapter":
            models = run_a.model, run_b.model
            old, new = (f"{m.adapter_name} ({brief(m.adapter)})" if m.adapter else "none" for m in models)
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
        location = "sampler" if name in MASKS and "none" not in (a, b) else "context"  # none withdraws the tools
        return Change(location, name, True, detail, f"the request's {name}")
    return Change("sampler", name, True, detail, f"the {name}" if key in DRAWS else f"the setting {name}")


def why_idle(run_pair: RunPair, key: Key) -> str | None:
    """Return the reason why no mix of the two runs could depend on this input, or None."""
    if key == ("setting", "top_logprobs"):
        return "it only says how much to record"
    if key in DRAWS and all(run.settings.temperature == 0 for run in run_pair.runs):
        return "both runs are greedy"
    if key == ("request", "tool_choice") and all(run.request.tool_choice in (None, "auto") for run in run_pair.runs):
        return "auto is the default"
    if key[0] == "tool" and all(run.request.tool_choice == "none" for run in run_pair.runs):
        return "tool_choice is none in both runs"
    return None


def _rendered(request: Request) -> Any:
    if request.template is None:
        return request.messages, request.text
    variables = request.variables | ({"tools": list(request.tools)} if request.tools else {})
    return template.render(request.template, request.messages or (), variables, request.date or EPOCH)


def _shapes_prompt(run_pair: RunPair, key: Key) -> bool:
    """Whether swapping this input of the template changes what the template writes, for either run."""
    everything = set(run_pair.differing())
    try:
        return any(
            _rendered(mix(run_pair, base).request) != _rendered(mix(run_pair, base ^ {key}).request)
            for base in (set(), everything)
        )
    except InputError:
        return True


def find_changes(run_pair: RunPair) -> dict[Key, Change]:
    a, b = run_pair.runs
    changes = {}
    for key in run_pair.differing():
        change, reason = _describe(run_pair, key), why_idle(run_pair, key)
        if not reason and change.location in ("context", "template") and a.prompt.text == b.prompt.text:
            reason = "the prompts came out the same" if a.prompt.ids == b.prompt.ids else None
        elif not reason and change.location == "template" and not _shapes_prompt(run_pair, key):
            reason = "it leaves the prompt as it is"
        changes[key] = replace(change, reached_model=False, detail=f"{change.detail} ({reason})") if reason else change
    return changes
