"""Checking that a JSON schema can be enforced in full, and saying which keyword stands in the way if not."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenglass.errors import InputError
from tokenglass.files import TEXT_LIMIT, read_json
from tokenglass.sampling.grammar import Rules, lark

LONGEST = 1 << 20  # characters, for all the schemas of a request
MOST_TRIED = 2000  # subschemas that are compiled one by one in search of a fault
BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
IN_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
ALONE = ("items", "additionalItems", "additionalProperties")
Schema = dict[str, Any]


def read_schema(path: Path) -> Schema:
    """The file may also hold OpenAI's `response_format`. Taken for a schema, that would allow anything, or nothing."""
    data = read_json(path, TEXT_LIMIT)
    for wrapper in ("response_format", "json_schema", "schema"):
        if isinstance(data.get(wrapper), dict):
            data = data[wrapper]
    return data


def _subschemas(schema: Any, path: str = "#") -> Iterator[tuple[str, Schema]]:
    """Each with its JSON pointer, the inner ones leading."""
    if not isinstance(schema, dict):
        return
    for keyword, value in schema.items():
        if keyword in BY_NAME and isinstance(value, dict):
            for name, inner in value.items():
                yield from _subschemas(inner, f"{path}/{keyword}/{name.replace('~', '~0').replace('/', '~1')}")
        elif keyword in IN_LISTS and isinstance(value, list):
            for n, inner in enumerate(value):
                yield from _subschemas(inner, f"{path}/{keyword}/{n}")
        elif keyword in ALONE:
            yield from _subschemas(value, f"{path}/{keyword}")
    yield path, schema


def _refusal(what: str, keyword: str, path: str, cause: str, remedy: str) -> InputError:
    return InputError(f"{what} cannot be enforced: {keyword:.80} at {path:.300} {cause:.300}. {remedy}")


def check(schema: Schema, what: str, remedy: str) -> None:
    """The faults that llguidance would pass over, or would look elsewhere to settle."""
    from jsonschema import Draft7Validator, Draft202012Validator
    from jsonschema.exceptions import best_match

    fault = best_match(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(schema))
    if fault and not Draft7Validator(Draft7Validator.META_SCHEMA).is_valid(schema):
        *path, keyword = ["#", *map(str, fault.absolute_path)]
        raise _refusal(what, keyword, "/".join(path), f"is not valid ({fault.message:.200})", remedy)
    for place, inner in _subschemas(schema):
        if not str(inner.get("$ref", "#")).startswith("#"):
            cause = f"points outside the schema, to {inner['$ref']!r:.100}, and nothing is fetched"
            raise _refusal(what, "$ref", place, cause, "Copy that schema into $defs.")


def cause_of(message: str) -> str:
    """llguidance's message, without the grammar that it quotes."""
    told = re.split(r"\n\s*\d+ \||\n<state>|\n<grammar>", message)[0].rpartition("JSON schema: ")[2]
    told = told.rpartition("error: ")[2].partition(". Enable")[0]
    return " ".join(told.split())[:200]


def _fault(schema: Schema) -> str:
    from llguidance import LLMatcher

    return cause_of(LLMatcher.validate_grammar(lark(Rules(schema))))


def _detached(value: Any) -> Any:
    """Without references, which lead nowhere once a subschema stands alone."""
    if isinstance(value, dict):
        return {key: _detached(item) for key, item in value.items() if key != "$ref" or not isinstance(item, str)}
    return [_detached(item) for item in value] if isinstance(value, list) else value


def require_compiles(schema: Schema, what: str, remedy: str) -> None:
    """llguidance gives no path, so each subschema is tried alone, and then without each of its keywords."""
    if not (fault := _fault(schema)):
        return
    for (path, inner), _ in zip(_subschemas(schema), range(MOST_TRIED), strict=False):
        if "$ref" in inner and f"'{inner['$ref'][1:]}'" in fault:
            raise _refusal(what, "$ref", path, f"leads nowhere ({fault})", remedy)
        if _fault(alone := _detached(inner)) != fault:
            continue
        blamed = [key for key in alone if _fault({k: v for k, v in alone.items() if k != key}) != fault]
        keyword = next((key for key in blamed if key != "type"), next(iter(blamed), "a keyword"))
        cause = "is not supported" if fault.startswith("Unimplemented") else f"is refused ({fault})"
        raise _refusal(what, keyword, path, cause, remedy)
    raise InputError(f"{what} cannot be enforced: {fault}. {remedy}")


def schemas_of(rules: Rules) -> list[tuple[Schema, str, str]]:
    """Each schema, what a message calls it, and the remedy for a fault in it."""
    loosen = 'Change that, or give the tool "strict": false to leave its arguments free.'
    found = [(f.schema, f"The schema of the tool {f.name}", loosen) for f in rules.functions if f.schema is not None]
    found += [] if rules.schema is None else [(rules.schema, "The schema", "Change or remove that.")]
    if sum(len(json.dumps(schema)) for schema, _, _ in found) > LONGEST:
        raise InputError(f"The schemas are longer than the limit of {LONGEST:,} characters. Shorten them.")
    return found
