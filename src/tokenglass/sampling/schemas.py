"""The schemas of a request: reading one from a file, and writing the grammar for them all."""

import json
from pathlib import Path

from tokenglass.base.errors import InputError
from tokenglass.base.files import TEXT_LIMIT, read_json
from tokenglass.sampling.grammar import Rules, lark
from tokenglass.sampling.json_schema.enforcement import Enforcement, RequestedSchema, unconstrained
from tokenglass.sampling.json_schema.rules import SHARED
from tokenglass.sampling.json_schema.standard import Schema

LONGEST = 1 << 20  # characters, for all the schemas of a request


def read_schema(path: Path) -> Schema:
    """Read a schema, unwrapping OpenAI's `response_format`, which as a schema would allow anything or nothing."""
    data = read_json(path, TEXT_LIMIT)
    for wrapper in ("response_format", "json_schema", "schema"):
        if isinstance(data.get(wrapper), dict):
            data = data[wrapper]
    return data


def length_of(rules: Rules) -> int:
    """Count the characters of all the schemas, and refuse too many."""
    length = sum(len(json.dumps(s)) for s in (rules.schema, *(f.schema for f in rules.functions)) if s)
    if length > LONGEST:
        raise InputError(f"The schemas are longer than the limit of {LONGEST:,} characters. Shorten them.")
    return length


def written(rules: Rules, fault: str | None = None) -> tuple[str, list[Enforcement]]:
    """Write the grammar. After a `fault` in compiling it, only the strict schemas are enforced."""
    wanted = {
        f"arguments{n}": RequestedSchema(f.schema, f.strict, f.name, rules.syntax.notation)
        for n, f in enumerate(rules.functions)
        if f.schema
    }
    if rules.schema is not None and not rules.required:
        wanted["value"] = RequestedSchema(rules.schema, rules.strict)
    sizes = {rule: len(json.dumps(one.schema)) for rule, one in wanted.items()}
    total = sum(sizes.values())
    shares = {rule: (1 / len(sizes) + size / total) / 2 for rule, size in sizes.items()}  # half by size, half evenly
    parts = [
        one.give_up(rule, fault) if fault and not one.strict else one.enforce(rule, shares[rule])
        for rule, one in wanted.items()
    ]
    lines = [*SHARED, *(line for part in parts for line in part.lines)]
    if free := [f"arguments{n}: any_object" for n, f in enumerate(rules.functions) if not f.schema]:
        lines += [*free, *unconstrained("any_object", True, rules.syntax.notation)]
    return lark(rules, lines), parts
