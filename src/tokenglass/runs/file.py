"""The run file: strict JSON, with a checksum that survives reformatting but no edit."""

import hashlib
import json
from typing import Any

from tokenglass.runs.record import Run
from tokenglass.runs.versions import written_fields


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


def to_data(run: Run) -> dict[str, Any]:
    data = written_fields(run, run.format)
    return data | {"checksum": checksum_of(data)}


def to_json(run: Run) -> str:
    """ASCII throughout, so that it is safe on any terminal."""
    return json.dumps(to_data(run), allow_nan=False)
