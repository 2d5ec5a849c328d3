"""The formats of the record: which fields each one writes, and how an older run gains the newer fields."""

import re
from dataclasses import Field, fields, replace
from functools import cache, reduce
from operator import getitem
from typing import Any

import msgspec

from tokenglass.runs.record import FORMAT, TEXT_PARTS, Run, Withheld, records_in

# How format 2 told of turns and summaries: in a name, a reason and a message.
_TURN_NAME = re.compile(r"turn ([1-9][0-9]{0,8}) \((user|assistant|call|tool)(?: [0-9]+)?\)")
_SUMMARISED, _SUMMARY_REQUEST = "replaced by the summary", "Summarise our conversation so far."


@cache
def _added(kind: type) -> list[tuple[Field[Any], int]]:
    return [(field, field.metadata["since"]) for field in fields(kind) if field.metadata]


def _format_of(record: Any) -> int:
    added = _added(record.__class__)
    return max([since for field, since in added if getattr(record, field.name) != field.default], default=1)


def lowest_format(run: Run) -> int:
    """Return the lowest format that holds every field that is set."""
    lowest = 3 if any(TEXT_PARTS in message for message in run.request.messages or ()) else 1
    rest = replace(run, request=replace(run.request, left_out=()), prompt=replace(run.prompt, left_out=()))
    lowest = max(lowest, *(_format_of(record) for _, record in records_in(rest)))
    newest = max(since for _, since in _added(Withheld))
    for item in run.request.left_out:
        if lowest >= newest:  # a long chat's runs list thousands of turns
            break
        lowest = max(lowest, _format_of(item))
    return lowest


def stamped(run: Run) -> Run:
    """Give a new run its format. Releases that know that format can read it."""
    return replace(run, format=max(2, lowest_format(run)))


def written_fields(record: Any, version: int = FORMAT) -> dict[str, Any]:
    """Turn a record into JSON's types, with the keys that this format writes. An old checksum thus stays as it was."""
    data: dict[str, Any] = msgspec.to_builtins(record, str_keys=True)
    data.pop("trusted", None)
    for path, inner in records_in(record):
        for field, since in _added(inner.__class__):
            if since > version or (since > 2 and getattr(inner, field.name) == field.default):
                reduce(getitem, path, data).pop(field.name, None)  # type: ignore[arg-type]
    return data


def with_turn(item: Withheld) -> Withheld:
    """Fill in the turn of an item that only its name tells of, such as "turn 3 (user)"."""
    match = item.turn is None and item.source in ("history", "tool") and _TURN_NAME.fullmatch(item.name)
    return replace(item, turn=int(match[1]), kind=match[2]) if match else item


def upgraded(run: Run) -> Run:
    """Fill in the fields of format 3 for an older run. It keeps its format, so they are not written again."""
    if run.format >= 3:
        return run
    messages, left_out = run.request.messages or (), tuple(map(with_turn, run.request.left_out))
    named = any((part.source, part.name) == ("history", "summary") for part in run.prompt.parts)
    answers = (n for n in range(1, len(messages)) if messages[n].get("role") == "assistant")
    asked = tuple(n for n in answers if messages[n - 1].get("content") == _SUMMARY_REQUEST)
    summaries = asked if named or any(item.reason == _SUMMARISED for item in left_out) else ()
    return replace(run, request=replace(run.request, left_out=left_out, summaries=summaries))
