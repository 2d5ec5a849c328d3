"""How much of a request's schemas the mask enforces, what is said about the rest, and the check after the answer."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.patterns import schema_fault
from tokenglass.base.wording import some_of
from tokenglass.sampling.json_schema.rules import SchemaRules
from tokenglass.sampling.json_schema.shapes import Shapes, TooLargeError
from tokenglass.sampling.json_schema.standard import Schema, StandardSchema
from tokenglass.text.tool_formats.notation import JSON, Notation

WORK = 600_000  # steps for all the schemas of a request, which come to a few seconds


@dataclass(frozen=True)
class Enforcement:
    lines: list[str]  # of Lark
    notices: list[str]
    patterns: list[str]  # where they are: a pattern is what can prove too costly midway


@dataclass(frozen=True)
class RequestedSchema:
    schema: Schema
    strict: bool  # it is enforced in full or refused
    tool: str | None = None
    notation: Notation = JSON

    @property
    def title(self) -> str:
        return f"The schema of the tool {self.tool}" if self.tool else "The schema"

    @cached_property
    def _standard(self) -> StandardSchema:
        return StandardSchema(self.schema)

    def _refusal(self, cause: str) -> InputError:
        remedy = 'Change that, or leave out the tool\'s "strict": true.' if self.tool else "Change or remove that."
        return InputError(f"{self.title} cannot be enforced: {cause}. {remedy}")

    def enforce(self, rule: str, share: float = 1) -> Enforcement:
        """Define `rule` as the values that the mask allows, within a `share` of the request's work."""
        try:
            shapes = Shapes(self._standard, self.strict, int(WORK * share))
            lines = SchemaRules(rule, shapes, self.notation).lines
        except TooLargeError:
            return self.give_up(rule, "it is too large, or its unions combine in too many ways")
        if self.strict and shapes.gaps:
            raise self._refusal(str(next(iter(shapes.gaps))))
        if not lines:
            return self.give_up(rule, "no value can begin, as when keywords contradict or a $ref leads back to itself")
        notices = []
        if shapes.gaps:
            gaps = some_of([str(gap) for gap in shapes.gaps], 5)
            notices.append(f"{self.title} is enforced in part, and the rest is checked afterwards: {gaps}.")
        if shapes.remarks:
            notices.append(f"In {self.title[0].lower()}{self.title[1:]}, {some_of([*shapes.remarks], 5)}.")
        if unknown := self._standard.unknown:  # JSON Schema ignores them, so a misspelt one would go unnoticed
            where = f" in the tool {self.tool}" if self.tool else ""
            notices.append(f"JSON Schema has no such keyword, so this has no effect{where}: {some_of(unknown, 5)}.")
        where = f" of the tool {self.tool}" if self.tool else ""
        return Enforcement(lines, notices, [pattern + where for pattern in shapes.patterns])

    def give_up(self, rule: str, cause: str) -> Enforcement:
        """Refuse if strict. Otherwise allow any JSON, and say so."""
        if self.strict:
            raise self._refusal(cause)
        notice = f"{self.title} is not enforced, only checked afterwards: {cause}."
        return Enforcement(unconstrained(rule, bool(self.tool), self.notation), [notice], [])

    def fault(self, text: str) -> str | None:
        """Say how a JSON text breaks the schema, if it does. Raise InputError if that cannot be told."""
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            return f"it cannot be read as JSON ({error})"
        return schema_fault(self._standard.schema, value)

    def takes(self, key: str, value: Any) -> bool:
        """Whether an object may have this member, whatever else it needs. True if that cannot be told."""
        try:
            return schema_fault(self._standard.schema, {key: value}, within=key) is None
        except InputError:
            return True


def unconstrained(rule: str, is_object: bool, notation: Notation) -> list[str]:
    return RequestedSchema({"type": "object"} if is_object else {}, True, None, notation).enforce(rule).lines
