"""The first version of the mask, which runs that were recorded with it still use.

It hands each schema to llguidance's own compiler, which fixes the order of keys, and refuses what that cannot enforce.
"""

import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn

from tokenglass.base.errors import InputError
from tokenglass.base.json_values import leaves
from tokenglass.sampling.grammar import Rules, lark
from tokenglass.sampling.json_schema.numbers import EXACT
from tokenglass.sampling.json_schema.standard import INERT, Schema
from tokenglass.sampling.matcher import cause_of
from tokenglass.text.tool_formats.syntax import GAP

MOST_TRIED = 1000  # subschemas that are compiled one by one in search of a fault
BOUNDS = {"minimum": -1, "exclusiveMinimum": -1, "maximum": 1, "exclusiveMaximum": 1}
BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
IN_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
ALONE = ("items", "additionalItems", "additionalProperties")


def _subschemas(schema: Any, path: str = "#") -> Iterator[tuple[str, Schema]]:
    """Yield each subschema with its JSON pointer, inner ones first."""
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


def _is_inexact(value: Any) -> bool:
    return any(isinstance(leaf, int) and abs(leaf) > EXACT for leaf in leaves(value))


def _unenforced(schema: Schema) -> Iterator[tuple[str, str]]:
    """Yield each keyword that llguidance would accept but not enforce, or resolve elsewhere, with the cause."""
    if not schema.get("$ref", "#").startswith("#"):
        yield "$ref", f"points outside the schema, to {schema['$ref']!r:.100}, and nothing is fetched"
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    if not closed and schema.get("minProperties", 0) > max(1, len(schema.get("required", ()))):
        yield "minProperties", "could be met by writing one key twice"
    for keyword in ("const", "enum", "multipleOf", *BOUNDS):
        if _is_inexact(schema.get(keyword)):
            yield keyword, "holds a number too large to match exactly"


def _enforceable(given: Schema, what: str, remedy: str) -> Schema:
    """Return an enforceable copy that allows nothing more. A bound at the end of int64 is common, and moves inwards."""
    from jsonschema import Draft7Validator, Draft202012Validator
    from jsonschema.exceptions import best_match

    schema, newest = deepcopy(given), Draft202012Validator(Draft202012Validator.META_SCHEMA)
    older = Draft7Validator(Draft7Validator.META_SCHEMA)  # it has lists as `items`, and does not look into $defs
    fault = best_match(newest.iter_errors(schema))
    for place, inner in _subschemas(schema):
        if fault and not older.is_valid(inner):
            *path, keyword = ["#", *map(str, fault.absolute_path)]
            raise _refusal(what, keyword, "/".join(path), f"is not valid ({fault.message:.200})", remedy)
        if inner.get("uniqueItems") is False:
            del inner["uniqueItems"]
        for keyword, side in BOUNDS.items():
            if _is_inexact(inner.get(keyword)) and side * inner[keyword] > 0:
                inner[keyword] = side * EXACT
        for keyword, cause in _unenforced(inner):
            raise _refusal(what, keyword, place, cause, remedy)
    return schema


def _json_rule(name: str, schema: Schema) -> str:
    """The rule for a schema. Its own llguidance options are replaced, since they could switch keywords off."""
    return f"{name}: %json " + json.dumps(schema | {"x-guidance": {"whitespace_pattern": GAP}})


def grammar(rules: Rules) -> str:
    values = [_json_rule(f"arguments{n}", f.schema or {"type": "object"}) for n, f in enumerate(rules.functions)]
    return lark(
        rules, values if rules.schema is None or rules.required else [_json_rule("value", rules.schema), *values]
    )


def _fault(schema: Schema) -> str:
    from llguidance import LLMatcher

    return cause_of(LLMatcher.validate_grammar(grammar(Rules(schema))))


def _without_refs(value: Any) -> Any:
    """Copy without references, which lead nowhere once a subschema stands alone."""
    if isinstance(value, dict):
        return {key: _without_refs(item) for key, item in value.items() if key != "$ref" or not isinstance(item, str)}
    return [_without_refs(item) for item in value] if isinstance(value, list) else value


def _require_compiles(schema: Schema, what: str, remedy: str) -> Schema:
    """Raise if it does not compile. llguidance gives no path, so subschemas are tried alone, less each keyword."""
    if not (fault := _fault(schema)):
        return schema
    suspects = sorted(_subschemas(schema), key=lambda found: not any(f'"{key}"' in fault for key in found[1]))
    for path, inner in islice(suspects, MOST_TRIED):
        if "$ref" in inner and f"'{inner['$ref'][1:]}'" in fault:
            raise _refusal(what, "$ref", path, f"leads nowhere ({fault})", remedy)
        if _fault(alone := _without_refs(inner)) != fault:
            continue
        blamed = [key for key in alone if _fault({k: v for k, v in alone.items() if k != key}) != fault]
        keyword = next((key for key in blamed if key != "type"), next(iter(blamed), "a keyword"))
        cause = "is not supported" if fault.startswith("Unimplemented") else f"is refused ({fault})"
        raise _refusal(what, keyword, path, cause, remedy)
    raise InputError(f"{what} cannot be enforced: {fault}. {remedy}")


def _each_schema(rules: Rules, change: Callable[[Schema, str, str], Schema]) -> Rules:
    """Apply `change` to each schema, with what a message calls it and the remedy for a fault in it."""
    loosen = 'Change that, or give the tool "strict": false to leave its arguments free.'
    functions = (
        replace(f, schema=f.schema and change(f.schema, f"The schema of the tool {f.name}", loosen))
        for f in rules.functions
    )
    schema = rules.schema and change(rules.schema, "The schema", "Change or remove that.")
    return replace(rules, schema=schema, functions=tuple(functions))


def checked(rules: Rules) -> Rules:
    return _each_schema(rules, _enforceable)


def notices(rules: Rules) -> tuple[str, ...]:
    """Warn of unknown keywords: JSON Schema ignores them, so a misspelt one would go unnoticed."""
    from jsonschema import Draft7Validator, Draft202012Validator

    known = {*INERT, *Draft7Validator.VALIDATORS, *Draft202012Validator.VALIDATORS}
    found = (inner for schema in (rules.schema, *(f.schema for f in rules.functions)) for inner in _subschemas(schema))
    unknown = (
        f"{key!r:.40} at {path:.80}" for path, inner in found for key in inner if key not in known and key[:2] != "x-"
    )
    listed = ", ".join(islice(unknown, 5))
    return (f"JSON Schema has no such keyword, so this has no effect: {listed}.",) if listed else ()


def refuse(rules: Rules, message: str) -> NoReturn:
    """Raise the most specific error for rules that llguidance has rejected with this message."""
    _each_schema(rules, _require_compiles)
    raise InputError(f"The schema cannot be enforced: {cause_of(message)}. Simplify it.")
