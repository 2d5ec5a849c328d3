"""Recorded runs as cases, so that yesterday's requests can be asked of another model or prompt."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tokenglass.base.notices import announce
from tokenglass.base.wording import counted
from tokenglass.runs.lookup import RunRef, open_run
from tokenglass.runs.record import Run, ToolCall

MAX_TOKENS = 256  # unless stated: among many answers, one will ramble to the end of the context
_NOT_CARRIED = ("context", "end_ids", "top_logprobs")  # they are about the model or the record


def _obstacle(run: Run) -> str | None:
    request = run.request
    if run.stop_reason in ("cancelled", "error", "refused"):
        return "no whole answer"
    if run.choice or run.parent or any(step.forced for step in run.steps):
        return "a further answer to another run's request, or a forced one"
    if request.messages is None:
        return "a raw prompt"
    if request.notes or request.prefill or request.tool_choice not in (None, "auto"):
        return "notes, a prefill or a forced tool choice, which a case cannot hold"
    if len({document.name for document in request.documents}) < len(request.documents) or request.documents_first:
        return "documents that a case cannot lay out the same way"
    return None


def _call(call: ToolCall) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments), dict):
            return {"name": call.name, "arguments": arguments}
    return {"name": call.name}


def _case(run: Run) -> dict[str, Any]:
    request, messages, case = run.request, list(run.request.messages or ()), dict[str, Any](id=run.id)
    if messages[1:] and messages[0] == {"role": "system", "content": messages[0]["content"]}:
        case["system"] = messages.pop(0)["content"]
    if messages == [{"role": "user", "content": messages[0]["content"]}] and messages[0]["content"]:
        case["prompt"] = messages[0]["content"]
    else:
        case["messages"] = messages
    more = {"documents": {d.name: d.text for d in request.documents}, "tools": list(request.tools)}
    case |= {name: value for name, value in more.items() if value}
    if request.schema is not None:
        case |= {"schema": request.schema, "enforce_schema": True}
    if run.reply and run.reply.tool_calls:
        case["tool_call"] = [_call(call) for call in run.reply.tool_calls]
    else:
        case["equals"] = run.reply.content if run.reply else run.text
    for name, source in run.setting_sources.items():
        value = getattr(run.settings, name, None)
        if source in ("request", "server", "chosen") and name not in _NOT_CARRIED and value not in (None, (), {}):
            case[name] = value
    if "max_tokens" not in case and (written := run.usage.completion_tokens or 0) >= MAX_TOKENS:
        case["max_tokens"] = 2 * written
    return case | {f"tag_{key}": value for key, value in (request.tags or {}).items()}


def cases_from(runs: Iterable[RunRef]) -> Iterator[dict[str, Any]]:
    """Yield a case for each run's request, whose check is the recorded answer. Runs that make none are announced."""
    skipped = Counter[str]()
    for run in map(open_run, runs):
        if obstacle := _obstacle(run):
            skipped[obstacle] += 1
        else:
            yield _case(run)
    for obstacle, count in skipped.items():
        announce(f"Left out {counted(count, 'run')} with {obstacle}.")
