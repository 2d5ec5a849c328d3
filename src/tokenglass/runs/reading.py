"""Reading a run file. It is untrusted, and may be edited or from a newer tokenglass."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.base.files import JSON_LIMIT, parse_json, read_text
from tokenglass.runs.checks import contradictions, dotted, faults, not_json
from tokenglass.runs.file import checksum_of
from tokenglass.runs.record import FORMAT, Run, records_in
from tokenglass.runs.versions import upgraded


@dataclass(frozen=True)
class RunFile:
    run: Run
    edit: str | None  # what shows that the file was edited


def _malformed(name: str, cause: str) -> InputError:
    return InputError(f"{name} is not a valid run file: {cause}. Get a fresh copy.")


def _refuse_newer(data: dict[str, Any], name: str) -> None:
    if type(data.get("format")) is int and data["format"] > FORMAT:
        raise InputError(
            f"{name} has the newer format {data['format']!s:.20}; this tokenglass reads up to format {FORMAT}. "
            "Upgrade tokenglass."
        )


def from_data(data: dict[str, Any], name: str) -> Run:
    """Build an untrusted run. Keys that the data lacks take their defaults, so older records keep opening."""
    _refuse_newer(data, name)
    data = {key: value for key, value in data.items() if key != "checksum"}
    try:
        run = msgspec.convert(data, Run, str_keys=True)
    except (msgspec.ValidationError, OverflowError) as error:
        cause = str(error).replace("`", "").replace(" | null", "").replace(" - at $.", " at ")
        raise _malformed(name, cause[:1].lower() + cause[1:200]) from None
    for path, record in records_in(run):
        known = record.__dataclass_fields__.keys() - {"trusted"}
        if unknown := [key for key in reduce(getitem, path, data) if key not in known]:  # type: ignore[arg-type]
            raise InputError(
                f"{name} holds {dotted((*path, unknown[0]))}, which this tokenglass does not know: it was edited, or "
                "written by a newer version. Get a fresh copy, or upgrade tokenglass."
            )
        if hasattr(record, "__dict__"):  # msgspec leaves a missing key on the class, and the rest in the data's order
            object.__setattr__(record, "__dict__", {key: getattr(record, key) for key in record.__dataclass_fields__})
    return replace(run, trusted=False)


def read_run_file(path: Path, *, allow_edited: bool = False) -> RunFile:
    name, text = str(path), read_text(path, JSON_LIMIT)
    if not text.lstrip().startswith("{"):
        state = "is not a run file" if text.strip() else "is empty"
        raise InputError(f"{name} {state}. Write one with `tokenglass run --json` or `tokenglass runs export`.")
    data = parse_json(text, name)
    _refuse_newer(data, name)
    if len(data.keys() & {"request", "steps", "digest", "checksum"}) < 2:
        raise InputError(f"{name} is JSON, but not a run file. Write one with `tokenglass run --json`.")
    if type(data.get("format")) is not int or data["format"] < 1:
        raise _malformed(name, "format must be a whole number from 1")
    if fault := not_json(data):
        raise _malformed(name, fault)
    run = from_data(data, name)
    if fault := next(faults(run), None):
        raise _malformed(name, fault)
    edit = next(contradictions(run), None)
    if data.get("checksum") != checksum_of(data):
        edit = "its checksum does not match" if "checksum" in data else "its checksum is missing"
    if edit and not allow_edited:
        raise InputError(f"{name} was edited: {edit}. Get a fresh copy, or see what differs with `tokenglass replay`.")
    return RunFile(upgraded(run), edit)
