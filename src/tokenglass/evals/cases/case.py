"""A case: what is asked, and what the answer must be. Every field is checked before anything is computed."""

import difflib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from tokenglass.base import patterns
from tokenglass.base.errors import InputError
from tokenglass.base.validate import real
from tokenglass.evals.cases.columns import Columns
from tokenglass.evals.cases.numbers import wanted_range
from tokenglass.evals.cases.rows import ASKING, DECODER, Bare, field_name, unique_keys
from tokenglass.evals.cases.template import PromptTemplate
from tokenglass.prompt.messages import as_messages, json_copy
from tokenglass.runs.record import TEXT_PARTS, since
from tokenglass.sampling.settings import CHECKS as SETTINGS
from tokenglass.sampling.settings import checked

MOST_CHOICES = 100
INPUTS = ("id", "prompt", "messages", "system", "documents", "tools", "enforce_schema")
CHECKS = ("equals", "contains", "excludes", "regex", "schema", "tool_call", "choices", "python")
FIELDS = (*INPUTS, *CHECKS, "answer", "ignore_case", *SETTINGS)
# A file may have had these as columns of its own, so they stay among those too, and no near miss of them is refused.
MEASURES = ("close_to", "similar_to", "rubric")
MIN_SIMILARITY = 0.8
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_FLAGS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}


@dataclass(frozen=True)
class Reading:
    """What a row means, beyond what it says."""

    columns: Columns = field(default_factory=Columns)
    checked_elsewhere: bool = False  # a Python function checks every case
    graded: bool = False  # there is a model to grade by a rubric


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
    # The rest are written only when set, so that an unfinished evaluation keeps its fingerprint.
    close_to: tuple[str, str] | None = since(3, None)  # a number, and the most that the answer's last may be off by
    similar_to: str | None = since(3, None)
    min_similarity: float = since(3, MIN_SIMILARITY)
    rubric: str | None = since(3, None)
    known_by: str | None = since(3, None)  # in place of a prompt that a template made, or of none
    columns: dict[str, Any] | None = since(3, None)  # the file's own, as written

    @property
    def question(self) -> str:
        if not self.prompt:
            return str(self.get("question") or json.dumps(self.columns, ensure_ascii=False))
        return self.prompt if isinstance(self.prompt, str) else str(self.prompt[-1]["content"])

    @property
    def instructed(self) -> bool:
        """Whether it has a system prompt of its own."""
        first = "user" if isinstance(self.prompt, str) else self.prompt[0]["role"]
        return self.system is not None or first in ("system", "developer")

    def __getitem__(self, name: str) -> Any:
        """Return one of the file's own columns, or else a field."""
        return {**vars(self), **(self.columns or {})}[field_name(name)]

    def get(self, name: str, default: Any = None) -> Any:
        with suppress(KeyError):
            return self[name]
        return default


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


def _as_written(value: Any) -> Any:
    """Read a bare number as one only if it prints the same again: 1.10 and 007 stay text."""
    if isinstance(value, Bare):
        return typed if type(typed := _typed(value)) is not bool and str(typed) == value else str(value)
    if isinstance(value, Mapping):
        return {key: _as_written(item) for key, item in value.items()}
    return [_as_written(item) for item in value] if isinstance(value, list | tuple) else value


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


def named(row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(f"A case is a mapping with a prompt and a check, not {row!r:.60}.")
    return unique_keys([(field_name(key), value) for key, value in row.items() if value is not None])


def _check_fields(given: Mapping[str, Any], row: Mapping[str, Any], reading: Reading) -> None:
    columns = reading.columns
    for name in given.keys() - {*FIELDS, *columns.used}:
        if close := difflib.get_close_matches(name, FIELDS, 1, 0.85 if name[-1:].isalpha() else 0.75):
            raise InputError(f"There is no field named {name:.60}. Did you mean {close[0]}? If not, rename it.")
    if "prompt" in given and "messages" in given:
        raise InputError("The case has both prompt and messages. Keep one.")
    if not (given.keys() & ASKING or columns.template or columns.for_target):
        has = ", ".join(row) or "nothing"
        raise InputError(f"The prompt is missing or empty; the case has {has:.200}. Add one.{columns.lacking(row)}")
    if not (reading.checked_elsewhere or given.keys() & {*CHECKS, *MEASURES} - {"rubric"}):
        if "rubric" not in given:
            remedy = f"Add one of: {', '.join((*CHECKS, *MEASURES))}."
            raise InputError(f"The case has no check. {remedy}{columns.lacking(row)}")
        if not reading.graded:
            raise InputError("A rubric needs a model to grade by it. Add --grader MODEL (in Python, grader=).")


def _measures(given: Mapping[str, Any], graded: bool) -> dict[str, Any]:
    made: dict[str, Any] = {}
    if "close_to" in given:
        made["close_to"] = wanted_range(given["close_to"], given.get("tolerance", 0))
    if "similar_to" in given:
        least = _setting("min_similarity", given.get("min_similarity", MIN_SIMILARITY))
        made["similar_to"] = _texts("similar_to", [given["similar_to"]])[0]
        made["min_similarity"] = float(real("min_similarity", least, 0, 1))
    if "rubric" in given and graded:
        made["rubric"] = _texts("rubric", [given["rubric"]])[0]
    return made


def _fill_in(made: dict[str, Any], variables: dict[str, Any], template: PromptTemplate) -> None:
    """Put the filled template in place of the prompt, or of the last message from the user."""
    if isinstance(made.get("prompt"), list):
        if not (asking := [message for message in made["prompt"] if message["role"] == "user"]):
            raise InputError(f"No message is from the user, so {template.name} has none to replace. Add one.")
        asking[-1].pop(TEXT_PARTS, None)
        asking[-1]["content"] = template.filled(variables | {"prompt": asking[-1]["content"]})
    else:
        made["prompt"] = template.filled(variables)


def case_of(line: int, row: dict[str, Any], reading: Reading) -> Case:
    columns = reading.columns
    given, aside = columns.split(row)
    _check_fields(given, row, reading)
    made = _measures(given, reading.graded)
    variables = _as_written(aside | given) if columns.template else {}
    if "choices" in given:
        if other := sorted((given.keys() & {*CHECKS, *SETTINGS, "ignore_case"} | made.keys()) - {"choices"}):
            raise InputError(f"choices are scored and nothing is written, so {other[0]} has no effect. Leave it out.")
        made = _choices(given.pop("choices"), given.pop("answer", None))
        variables["choices"] = list(made["choices"])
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
    for pattern in made.get("regex", ()):
        patterns.compiled(pattern)
    if made.get("enforce_schema") and "schema" not in made:
        raise InputError("enforce_schema needs a schema. Add one.")
    made["settings"] = checked({name: _setting(name, given.pop(name)) for name in SETTINGS if name in given})
    json_copy(made, "The case")
    made |= json_copy({"extra": _typed(aside | given), "columns": _as_written(aside | given) or None}, "The case")
    if columns.template or "prompt" not in made:
        made["known_by"] = json.dumps(made.get("prompt", made["columns"]), sort_keys=True)
    if columns.template:
        _fill_in(made, variables, columns.template)
    if not made.setdefault("prompt", "") and (columns.template or not columns.for_target):
        raise InputError("The prompt is empty. Give it some text.")
    if "schema" in made:
        patterns.check_schema(made["schema"])
    return Case(line=line, **made)
