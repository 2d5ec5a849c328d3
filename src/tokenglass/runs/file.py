"""The run file: strict JSON, with a checksum that survives reformatting but no edit."""

import hashlib
import json
from typing import Any

import msgspec

from tokenglass.runs.record import Run

# Each with the value that a run of format 1 takes for it.
SINCE_FORMAT_2: dict[str, Any] = dict.fromkeys(("reply", "reuse", "exchange", "tool_choice", "schema", "lines")) | {
    "overruled": (),
    "notes": (),
    "left_out": (),
    "tools": (),
    "parallel_tool_calls": True,
    "prefill": False,
    "documents_first": False,
}


def _plain(value: Any) -> Any:
    """JSON tools write 1.0 as 1, so the checksum does too."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def checksum_of(data: dict[str, Any]) -> str:
    content = _plain({key: value for key, value in data.items() if key != "checksum"})
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _as_format_1(data: dict[str, Any]) -> None:
    """A run keeps the format that it was made in, so the release that made it can still read it."""
    request = data["request"]
    for holder in (data, request, *request["documents"]):
        for key in holder.keys() & SINCE_FORMAT_2:
            if holder[key] == SINCE_FORMAT_2[key]:
                del holder[key]


def to_data(run: Run) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(run, str_keys=True)
    if run.format == 1:
        _as_format_1(data)
    return data | {"checksum": checksum_of(data)}


def to_json(run: Run) -> str:
    """ASCII throughout, so that it is safe on any terminal."""
    return json.dumps(to_data(run), allow_nan=False)
