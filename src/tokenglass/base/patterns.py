"""Untrusted regular expressions and JSON schemas, with a time limit and no fetching."""

import math
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

import regex

from tokenglass.base.errors import InputError

SECONDS = 2.0
LONGEST, MOST_UNROLLED = 10_000, 100_000
_PIECE = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{\s*(\d{1,12})[\d,\s]*+\}|.", regex.DOTALL)


def _unrolled(pattern: str) -> int:
    """Measure a pattern as compiled, with repeats written out: (a{1000}){1000} is a million letters."""
    totals, last = [0], 0
    for piece in _PIECE.finditer(pattern):
        if piece[0] == "(":
            totals.append(0)
        elif piece[1]:
            totals[-1] += last * (times := max(1, int(piece[1]))) - last
            last *= times
        elif not piece[0].isspace():
            last = totals.pop() if piece[0] == ")" and totals[1:] else 1
            totals[-1] += last
    return sum(totals)


@lru_cache(maxsize=64)
def compiled(pattern: str, ignore_case: bool = False) -> regex.Pattern[str]:
    if len(pattern) > LONGEST or _unrolled(pattern) > MOST_UNROLLED:
        limit = f"{LONGEST:,} characters, or {MOST_UNROLLED:,} with its repeats written out"
        raise InputError(f"The regex {pattern[:60]!r} is past the limit of {limit}. Shorten it.")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise InputError(f"The regex {pattern[:60]!r} is not valid ({error}). Mend it.") from None


def found(pattern: str, text: str, ignore_case: bool = False, seconds: float | None = None) -> regex.Match[str] | None:
    try:
        return compiled(pattern, ignore_case).search(text, timeout=SECONDS if seconds is None else seconds)
    except TimeoutError:
        raise InputError(f"The regex {pattern[:60]!r} took more than {SECONDS:g} s. Simplify it.") from None


def _keys(value: Any) -> set[str]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set(value if isinstance(value, dict) else ()).union(*map(_keys, inner))


def _one_dialect(value: Any) -> Any:
    """Remove each $schema, at which jsonschema would go back to its own validator, with no time limit."""
    if isinstance(value, dict):
        return {key: _one_dialect(item) for key, item in value.items() if key != "$schema" or type(item) is not str}
    return [_one_dialect(item) for item in value] if isinstance(value, list) else value


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import validators

    stated = schema if isinstance(schema.get("$schema"), str) else {}
    return validators.validator_for(stated, default=validators.Draft202012Validator)


def check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import SchemaError

    try:
        _dialect(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise InputError(f"The schema is not valid at {error.json_path}: {error.message:.200}. Mend it.") from None
    if {"patternProperties", "unevaluatedProperties"} <= _keys(schema):
        raise InputError("The schema has patternProperties with unevaluatedProperties. Use additionalProperties.")


def schema_fault(schema: dict[str, Any], value: Any, within: str | None = None) -> str | None:
    """Say how `value` breaks the schema, if it does. With `within`, only the faults under that key count."""
    from jsonschema import ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    base, deadline = _dialect(schema), time.monotonic() + SECONDS

    def left() -> float:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise InputError(f"The schema took more than {SECONDS:g} s to check. Simplify it.")
        return seconds

    def pattern(_: Any, wanted: str, instance: Any, __: Any) -> Iterator[Any]:
        if isinstance(instance, str) and not found(wanted, instance, seconds=left()):
            yield ValidationError(f"{instance!r} does not match {wanted!r}")

    def by_pattern(validator: Any, schemas: dict[str, Any], instance: Any, _: Any) -> Iterator[Any]:
        for key in instance if isinstance(instance, dict) else ():
            for wanted in (wanted for wanted in schemas if found(wanted, key, seconds=left())):
                yield from validator.descend(instance[key], schemas[wanted], path=key)

    def additional(validator: Any, allowed: Any, instance: Any, holder: dict[str, Any]) -> Iterator[Any]:
        if isinstance(instance, dict):
            patterns = holder.get("patternProperties", ())
            rest = {k: v for k, v in instance.items() if not any(found(p, k, seconds=left()) for p in patterns)}
            named = {"properties": holder.get("properties", {})}
            yield from base.VALIDATORS["additionalProperties"](validator, allowed, rest, named)

    def multiple(_: Any, step: float, instance: Any, __: Any) -> Iterator[Any]:
        """As decimals: in floating point, 0.07 is no multiple of 0.01."""
        if type(instance) in (int, float) and (
            not abs(instance) < math.inf or Fraction(repr(instance)) % Fraction(repr(step))
        ):
            yield ValidationError(f"{instance!r} is not a multiple of {step}")

    def timed(keyword: Any) -> Any:
        return lambda *arguments: left() and keyword(*arguments)

    own = {
        "pattern": pattern,
        "patternProperties": by_pattern,
        "additionalProperties": additional,
        "multipleOf": multiple,
    }
    extend: Any = validators.extend
    bounded = extend(base, {name: timed(keyword) for name, keyword in (base.VALIDATORS | own).items()})
    try:
        errors = bounded(_one_dialect(schema), registry=Registry()).iter_errors(value)
        error = next((error for error in errors if within is None or [*error.path][:1] == [within]), None)
    except Unresolvable as error:
        raise InputError(f"The schema refers to {error.ref:.80}, which is not in it. Write that part out.") from None
    except RecursionError:
        raise InputError("The schema refers to itself without end. Mend it.") from None
    return None if error is None else f"{error.message:.200} at {error.json_path:.80}"
