"""What a record from outside must satisfy before any code relies on it."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.json_values import leaves
from tokenglass.base.validate import SURROGATE, Range, checks_of
from tokenglass.runs.interventions import as_interventions
from tokenglass.runs.record import KINDS, Request, Run, digest_of, hash_of_text, records_in
from tokenglass.runs.versions import lowest_format
from tokenglass.sampling.settings import checked

ID = re.compile("[0-9a-f]{12}")
DEEPEST = 70  # the deepest message that a chat accepts, inside the record


def not_json(value: Any, where: str = "", depth: int = 0) -> str | None:
    """Name what Python's parser took but strict JSON, UTF-8 or a recursive reader cannot hold."""
    if isinstance(value, str):
        return f"{where} is not valid Unicode" if not value.isascii() and SURROGATE.search(value) else None
    if isinstance(value, float):
        return None if math.isfinite(value) else f"{where} is not a finite number"
    if not isinstance(value, dict | list):
        return None
    if depth > DEEPEST:
        return f"{where:.40} nests more than {DEEPEST} levels deep"
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        place = f"{where}[{key}]" if isinstance(key, int) else f"{where}.{key:.40}".lstrip(".")
        if fault := not_json(key, f"a key in {where or 'the file'}") or not_json(item, place, depth + 1):
            return fault
    return None


def _is_date(text: str) -> bool:
    try:
        return 1 < datetime.fromisoformat(text).year < 9999  # in any time zone
    except ValueError:
        return False


def _request_faults(request: Request) -> Iterator[str]:
    if sum(given is not None for given in (request.messages, request.text, request.ids)) != 1:
        yield "request must hold exactly one of messages, text and ids"
    if request.messages == ():
        yield "request.messages is empty"
    for n, message in enumerate(request.messages or ()):
        if not all(isinstance(message.get(key), str) for key in ("role", "content")):
            yield f"request.messages[{n}] needs a role and a content, both text"
        calls = message.get("tool_calls", [])
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            yield f"request.messages[{n}].tool_calls is not a list of calls"
    if not all(0 < n < len(request.messages or ()) for n in request.summaries):
        yield "request.summaries is out of range"
    for n, item in enumerate(request.left_out):
        if item.kind not in (KINDS if item.turn else (None,)):
            yield f"request.left_out[{n}].kind is out of range"
    if request.date is not None and not _is_date(request.date):
        yield "request.date is not a date"
    try:
        as_interventions(request.interventions)
    except InputError as error:
        yield f"request.interventions is not sound ({str(error).partition('. ')[0]})"


def _is_named(holder: Any) -> bool:
    function = holder.get("function") if isinstance(holder, dict) else None
    return isinstance(function, dict) and isinstance(function.get("name"), str)


def _addition_faults(run: Run) -> Iterator[str]:
    """Check what format 2 added. An application may have sent an endpoint tools of any kind."""
    request, exact = run.request, run.kind != "observed"
    if request.messages is None and (request.tools or request.tool_choice or request.prefill):
        yield "request holds tools or a prefill, and no messages"
    for key in ("documents", "notes"):
        for n, document in enumerate(getattr(request, key)):
            if document.lines and document.lines[0] > document.lines[1]:
                yield f"request.{key}[{n}].lines is out of range"
    for n, tool in enumerate(request.tools if exact else ()):
        if not _is_named(tool):
            yield f"request.tools[{n}] is not a function with a name"
    if exact and request.tool_choice not in (None, "auto", "none", "required") and not _is_named(request.tool_choice):
        yield "request.tool_choice is not auto, none, required or a function with a name"
    if lowest_format(run) > run.format:
        yield f"it is of format {run.format}, and holds keys of a later one"


def dotted(path: Iterable[str | int]) -> str:
    """Write a path as in steps[3].logprob."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key:.40}" for key in path).lstrip(".")


def _range_faults(run: Run) -> Iterator[str]:
    for path, record in records_in(run):
        for name, limits in checks_of(record.__class__).items():
            numbers = (leaf for leaf in leaves(getattr(record, name)) if isinstance(leaf, int | float))
            if isinstance(limits, Range) and not all(limits.low <= n <= limits.high for n in numbers):
                yield f"{dotted((*path, name))} is out of range"


def _unseen(run: Run) -> Iterator[tuple[str, Any]]:
    """The fields that an observed run may leave null."""
    yield from ((name, getattr(run, name)) for name in ("numerics", "digest"))
    yield from ((f"model.{name}", getattr(run.model, name)) for name in ("weights", "config", "tokenizer"))
    yield from ((f"usage.{name}", count) for name, count in vars(run.usage).items())
    for n, step in enumerate(run.steps):
        yield from ((f"steps[{n}].{key}", getattr(step, key)) for key in ("id", "probability", "draw", "logits_hash"))
        yield from ((f"steps[{n}].top[{m}].id", other.id) for m, other in enumerate(step.top))


def faults(run: Run) -> Iterator[str]:
    """Values that no run can have."""
    prompt, timing, exact = run.prompt, run.timing, run.kind != "observed"
    if exact == (run.exchange is not None):
        yield "exchange must be set in an observed run, and in no other"
    if exact:
        yield from (f"{name} is null, and the run is not observed" for name, value in _unseen(run) if value is None)
    if not ID.fullmatch(run.id) or not ID.fullmatch(run.id if run.parent is None else run.parent):
        yield "id and parent must be 12 hex digits"
    yield from _request_faults(run.request)
    yield from _addition_faults(run)
    try:
        checked(vars(run.settings))
    except InputError as error:
        yield f"in settings, {str(error).partition('. Give')[0]}"
    if len(prompt.ids) != len(prompt.tokens):
        yield "prompt.ids and prompt.tokens differ in length"
    yield from _range_faults(run)
    sound = {
        "prompt.ids": bool(prompt.ids) == exact,
        "overruled": all(0 <= step < len(run.steps) for step in run.overruled),
        "timing": _is_date(timing.started),
    }
    if exchange := run.exchange:
        url = exchange.endpoint
        sound["exchange.endpoint"] = url.startswith(("http://", "https://")) and url.isprintable()
        sound["exchange.request_hash"] = bool(re.fullmatch("[0-9a-f]{64}", exchange.request_hash))
    for n, step in enumerate(run.steps):
        sound[f"steps[{n}].logprob"] = step.logprob is not None or step.forced or not exact
        sound[f"steps[{n}].interval"] = step.interval is None or step.interval[0] <= step.interval[1]
    yield from (f"{name} is out of range" for name, holds in sound.items() if not holds)


def _cover(spans: list[tuple[int, int]], length: int) -> bool:
    edges = [0, *(end for _, end in spans)]
    return [*(start for start, _ in spans), length] == edges == sorted(edges)


def contradictions(run: Run) -> Iterator[str]:
    """Fields that disagree, which shows an edit even under a fresh checksum. `run` has no faults."""
    prompt, usage, exact = run.prompt, run.usage, run.kind != "observed"
    if run.digest != (digest_of(prompt.ids, run.steps) if exact else None):
        yield "its digest does not match its prompt and steps"
    if exact and (usage.prompt_tokens, usage.completion_tokens) != (len(prompt.ids), len(run.steps)):
        yield "its usage does not match its prompt and steps"
    tokens, characters = [part.tokens for part in prompt.parts], [part.characters for part in prompt.parts]
    if not _cover(tokens, len(prompt.ids)) or not _cover(characters, len(prompt.text)):
        yield "its parts do not cover its prompt"
    if any(part.hash != hash_of_text(prompt.text[slice(*part.characters)]) for part in prompt.parts):
        yield "its prompt's text does not match the hashes of the parts"
