"""The run file: strict JSON, with a checksum that survives reformatting but no edit."""

import hashlib
import json
from typing import Any

from tokenglass.base.json_values import map_leaves
from tokenglass.runs.record import Run
from tokenglass.runs.versions import written_fields


def checksum_of(data: dict[str, Any]) -> str:
    content = {key: value for key, value in data.items() if key != "checksum"}
    content = map_leaves(content, float, lambda x: int(x) if x.is_integer() else x)  # JSON tools write 1.0 as 1
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def to_data(run: Run) -> dict[str, Any]:
    data = written_fields(run, run.format)
    return data | {"checksum": checksum_of(data)}


def to_json(run: Run) -> str:
    """The run file, in ASCII so that it is safe on any terminal."""
    return json.dumps(to_data(run), allow_nan=False)
