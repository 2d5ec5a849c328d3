"""Reading a run file. It may come from a stranger, an editor or a newer tokenglass."""

from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.base.files import JSON_LIMIT, parse_json, read_text
from tokenglass.runs.checks import contradictions, faults, not_json
from tokenglass.runs.file import checksum_of
from tokenglass.runs.record import FORMAT, Run
from tokenglass.runs.trust import mark_foreign

FRESH_COPY = "Get a fresh copy."


@dataclass(frozen=True)
class RunFile:
    run: Run
    edit: str | None  # what shows that the file was edited


def _unknown_key(given: Any, read: Any) -> str | None:
    """The path of a key that the record has no field for, and so would drop."""
    if is_dataclass(read):
        for key, item in given.items():
            if key not in read.__dataclass_fields__:
                return f".{key:.40}"
            if isinstance(item, dict | list) and (below := _unknown_key(item, getattr(read, key))):
                return f".{key}{below}"
    elif isinstance(read, tuple) and read and is_dataclass(read[0]):
        for n, (item, inner) in enumerate(zip(given, read, strict=True)):
            if below := _unknown_key(item, inner):
                return f"[{n}]{below}"
    return None


def _completed(read: Any) -> Any:
    """msgspec leaves a missing key's default on the class, where writing the record again would not find it."""
    if is_dataclass(read) and not isinstance(read, type):
        return replace(read, **{field.name: _completed(getattr(read, field.name)) for field in fields(read)})
    return tuple(map(_completed, read)) if isinstance(read, tuple) and read and is_dataclass(read[0]) else read


def _refuse_newer(data: dict[str, Any], name: str) -> None:
    if type(data.get("format")) is int and data["format"] > FORMAT:
        raise InputError(
            f"{name} has the newer format {data['format']!s:.20}; this tokenglass reads up to format {FORMAT}. "
            "Upgrade tokenglass."
        )


def from_data(data: dict[str, Any], name: str) -> Run:
    """Keys that a record lacks take their defaults, so older records keep opening."""
    _refuse_newer(data, name)
    data = {key: value for key, value in data.items() if key != "checksum"}
    try:
        run = msgspec.convert(data, Run, str_keys=True)
    except (msgspec.ValidationError, OverflowError) as error:
        cause = str(error).replace("`", "").replace(" | null", "").replace(" - at $.", " at ")
        raise InputError(f"{name} is not a valid run file: {cause[:1].lower()}{cause[1:200]}. {FRESH_COPY}") from None
    if key := _unknown_key(data, run):
        raise InputError(
            f"{name} holds {key[1:]}, which this tokenglass does not know: it was edited, or written by a newer "
            "version. Get a fresh copy, or upgrade tokenglass."
        )
    whole: Run = _completed(replace(run, steps=()))  # steps have slots, which msgspec fills
    return replace(whole, steps=run.steps)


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
        raise InputError(f"{name} is not a valid run file: format must be a whole number from 1. {FRESH_COPY}")
    if fault := not_json(data):
        raise InputError(f"{name} is not a valid run file: {fault}. {FRESH_COPY}")
    run = from_data(data, name)
    if fault := next(faults(run), None):
        raise InputError(f"{name} is not a valid run file: {fault}. {FRESH_COPY}")
    edit = next(contradictions(run), None)
    if data.get("checksum") != checksum_of(data):
        edit = "its checksum does not match" if "checksum" in data else "its checksum is missing"
    if edit and not allow_edited:
        raise InputError(f"{name} was edited: {edit}. Get a fresh copy, or see what differs with `tokenglass replay`.")
    return RunFile(mark_foreign(run), edit)
