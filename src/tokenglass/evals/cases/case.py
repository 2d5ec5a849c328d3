"""A case: what is asked, and what the answer must be. Every field is checked before anything is computed."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.files import bad_line
from tokenglass.base.notices import announce
from tokenglass.base.validate import invalid
from tokenglass.base import patterns
from tokenglass.evals.cases.rows import DECODER, Bare, Row, field_name, json_rows, json_values, table_rows, unique_keys
from tokenglass.prompt.messages import as_messages, json_copy
from tokenglass.sampling.settings import CHECKS as SETTINGS
from tokenglass.sampling.settings import checked

MOST_CASES, MOST_CHOICES = 1_000_000, 100
INPUTS = ("id", "prompt", "messages", "system", "documents", "tools", "enforce_schema")
CHECKS = ("equals", "contains", "excludes", "regex", "schema", "tool_call", "choices", "python")
FIELDS = (*INPUTS, *CHECKS, "answer", "ignore_case", *SETTINGS)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_FLAGS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}

Cases = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Case:
    line: int
    id: str | None = None
    prompt: str | list[dict[str, Any]]
    system: str | None = None
    documents: dict[str, str] = field(default_factory=dict)
    tools: list[dict[str, Any]] = field(default_factory=list)
    enforce_schema: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    equals: tuple[str, ...] = ()  # any of them
    contains: tuple[str, ...] = ()  # all of them
    excludes: tuple[str, ...] = ()
    regex: tuple[str, ...] = ()
    ignore_case: bool = False
    schema: dict[str, Any] | None = None
    tool_call: list[dict[str, Any]] | None = None  # an empty list asks for no call
    choices: tuple[str, ...] = ()
    answer: int | None = None  # a place in choices
    python: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # the fields that mean nothing here, for Python checks

    @property
    def question(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else str(self.prompt[-1]["content"])


def _typed(value: Any) -> Any:
    """Read bare values as JSON would. Anything else stays text, as does a message's content."""
    if isinstance(value, Bare):
        if number := _NUMBER.fullmatch(value.strip()):
            return float(value) if number[2] or number[3] else int(value)
        return {"true": True, "false": False}.get(value.lower(), str(value))
    if isinstance(value, Mapping):
        said = "role" in value and isinstance(value.get("content"), str)
        return {key: str(item) if said and key == "content" else _typed(item) for key, item in value.items()}
    return [_typed(item) for item in value] if isinstance(value, list | tuple) else value


def _setting(name: str, value: Any) -> Any:
    """Read a setting. A number may be in quotes, and pandas writes 20.0 for 20."""
    if name == "stop":
        return _texts(name, value)
    value = _typed(Bare(value) if isinstance(value, str) else value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"{name} must be text, not {value!r:.60}. Put it in quotes.")
    return str(value)


def _texts(name: str, value: Any) -> tuple[str, ...]:
    texts = tuple(_text(name, item) for item in (value if isinstance(value, list | tuple) else [value]))
    if not texts or (name != "equals" and not all(texts)):
        raise InputError(f"{name} is empty, so it would check nothing. Give it some text, or leave it out.")
    return texts


def _flag(name: str, value: Any) -> bool:
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise InputError(f"{name} cannot be {value!r:.60}. Give true or false.")
    return flag


def _nested(name: str, value: Any, kind: type) -> Any:
    """Read a list or a mapping, which a table's cell holds as JSON."""
    try:
        value = DECODER.decode(value) if isinstance(value, str) else list(value) if type(value) is tuple else value
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON ({error}). Mend it.") from None
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {'a list' if kind is list else 'a mapping'}, not {value!r:.60}.")
    return value


def _calls(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = _nested("tool_call", value, object)
    value = _typed(value)
    calls = [] if value is False else value if isinstance(value, list) else [value]
    calls = [{"name": call.strip()} if isinstance(call, str) else call for call in calls]
    for call in calls:
        known = isinstance(call, dict) and call.keys() <= {"name", "arguments"}
        if not (known and isinstance(call.get("name"), str) and isinstance(call.get("arguments", {}), dict)):
            raise InputError("tool_call takes a tool's name, a mapping of name and arguments, a list, or false.")
    return calls


def _choices(value: Any, answer: Any) -> dict[str, Any]:
    barred = isinstance(value, str) and not value.lstrip().startswith("[")
    choices = _texts("choices", value.split("|") if barred else _nested("choices", value, list))
    names = [choice.strip() for choice in choices]
    if not 2 <= len(set(names)) == len(names) <= MOST_CHOICES:
        raise InputError(f"choices needs 2 to {MOST_CHOICES} different texts: a list, or in a table red|green|blue.")
    right = None if answer is None else _text("answer", answer).strip()
    for labels in (names, list(ascii_uppercase[: len(names)])):
        if right in labels:
            return {"choices": choices, "answer": labels.index(right)}
    raise InputError(f"answer cannot be {right!r:.60}. Give the text of the right choice, or its letter from A.")


def _fields(row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(f"A case is a mapping with a prompt and a check, not {row!r:.60}.")
    given = unique_keys([(field_name(key), value) for key, value in row.items() if value is not None])
    for name in given.keys() - set(FIELDS):
        if close := difflib.get_close_matches(name, FIELDS, 1, 0.85 if name[-1:].isalpha() else 0.75):
            raise InputError(f"There is no field named {name:.60}. Did you mean {close[0]}? If not, rename it.")
    if "prompt" in given and "messages" in given:
        raise InputError("The case has both prompt and messages. Keep one.")
    if "prompt" not in given and "messages" not in given:
        raise InputError(f"The prompt is missing or empty; the case has {', '.join(given) or 'nothing':.200}. Add one.")
    return given


def _case(line: int, row: Any, checked_elsewhere: bool) -> Case:
    given = _fields(row)
    if not (checked_elsewhere or given.keys() & CHECKS):
        raise InputError(f"The case has no check. Add one of: {', '.join(CHECKS)}.")
    made: dict[str, Any] = {}
    if "choices" in given:
        if other := sorted(given.keys() & {*CHECKS, *SETTINGS, "ignore_case"} - {"choices"}):
            raise InputError(f"choices are scored and nothing is written, so {other[0]} has no effect. Leave it out.")
        made = _choices(given.pop("choices"), given.pop("answer", None))
    for names, read in (
        (("id", "prompt", "system", "python"), _text),
        (("equals", "contains", "excludes", "regex"), _texts),
        (("ignore_case", "enforce_schema"), _flag),
        (("messages", "tools"), lambda name, value: _typed(_nested(name, value, list))),
        (("schema",), lambda name, value: _typed(_nested(name, value, dict))),
        (("documents",), lambda name, value: {k: _text(k, v) for k, v in _nested(name, value, dict).items()}),
        (("tool_call",), lambda _, value: _calls(value)),
    ):
        made |= {name: read(name, given.pop(name)) for name in names if name in given}
    if "messages" in made:
        made["prompt"] = list(as_messages(made.pop("messages")))
    if not made["prompt"]:
        raise InputError("The prompt is empty. Give it some text.")
    for pattern in made.get("regex", ()):
        patterns.compiled(pattern)
    if made.get("enforce_schema") and "schema" not in made:
        raise InputError("enforce_schema needs a schema. Add one.")
    made["settings"] = checked({name: _setting(name, given.pop(name)) for name in SETTINGS if name in given})
    made["extra"] = _typed(given)
    json_copy(made, "The case")
    if "schema" in made:
        patterns.check_schema(made["schema"])
    return Case(line=line, **made)


def source_name(cases: Cases) -> str:
    return os.fspath(cases) if isinstance(cases, str | os.PathLike) else "the list of cases"


def read_cases(cases: Cases, *, checked_elsewhere: bool = False) -> Iterator[Case]:
    """Read cases from a file or mappings. With `checked_elsewhere`, a Python function checks them all."""
    if isinstance(cases, Mapping) or not isinstance(cases, str | os.PathLike | Iterable):
        raise invalid("cases", cases, "the path of a file, or a list of dicts")
    rows: Iterable[Row] = read_rows(Path(cases)) if isinstance(cases, str | os.PathLike) else enumerate(cases, 1)
    source, count, unused = source_name(cases), 0, set[str]()
    too_many = InputError(f"{source} holds more than the limit of {MOST_CASES:,} cases. Split it.")
    if isinstance(cases, str | os.PathLike) and plainly_more_rows(Path(cases), MOST_CASES):
        raise too_many
    for count, (line, row) in enumerate(rows, 1):
        if count > MOST_CASES:
            raise too_many
        try:
            case = _case(line, row, checked_elsewhere)
        except (InputError, RecursionError) as error:
            raise bad_line(source, line, error if isinstance(error, InputError) else "It nests too deeply.") from None
        if not (checked_elsewhere or case.python) and len(unused) < 20 and (new := sorted(case.extra.keys() - unused)):
            unused.update(new)
            announce(str(bad_line(source, line, f"Not a check or a setting, and so not used: {', '.join(new):.200}.")))
        yield case
    if not count:
        raise InputError(f"There are no cases in {source}. Add one, with a prompt and a check such as contains.")


def read_rows(path: Path) -> Iterator[Row]:
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return json_rows(path)
        case ".json":
            return json_values(path)
        case ".csv" | ".tsv":
            return table_rows(path)
        case ".yaml" | ".yml":
            from tokenglass.evals.cases.yaml_rows import yaml_rows

            return yaml_rows(path)
    raise InputError(f"{path} does not end in .jsonl, .json, .csv, .tsv or .yaml. Save the cases as one of those.")


def plainly_more_rows(path: Path, most: int) -> bool:
    """Whether a quick count finds too many rows. It skips a pipe, which is read once, and slow YAML."""
    breaks = 0
    with suppress(OSError):  # the reader says what is wrong
        if path.suffix.lower() not in (".yaml", ".yml") and path.is_file():
            with path.open("rb") as stream:
                breaks = sum(block.count(b"\n") for block in iter(lambda: stream.read(1 << 20), b""))
    return breaks >= most and any(islice(read_rows(path), most, None))
