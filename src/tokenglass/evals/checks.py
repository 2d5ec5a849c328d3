"""Checking an answer against a case. Each failure is told in a few words."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tokenglass.base import patterns
from tokenglass.base.errors import InputError
from tokenglass.base.wording import listed
from tokenglass.display.phrases import quoted
from tokenglass.evals.cases.case import Case
from tokenglass.evals.cases.numbers import last_number, value_of
from tokenglass.evals.jobs import TargetAnswer
from tokenglass.runs.record import Run, ToolCall

Answer = Run | TargetAnswer


def content_of(answer: Answer) -> str:
    """Return what is checked. Reasoning is no part of it."""
    return answer.reply.content if answer.reply else answer.text


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


def _same(wanted: Any, given: Any) -> bool:
    """Compare as JSON values: 1 is 1.0, but true is not 1."""
    if isinstance(wanted, dict) and isinstance(given, dict):
        return wanted.keys() == given.keys() and all(_same(wanted[key], given[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(map(_same, wanted, given))
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


def _is_call(wanted: dict[str, Any], call: ToolCall) -> bool:
    """Whether a call matches. Arguments that the case does not mention may be anything."""
    try:
        given = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return False
    if call.name != wanted["name"] or not isinstance(given, dict):
        return False
    return all(key in given and _same(value, given[key]) for key, value in wanted.get("arguments", {}).items())


def _call_failures(wanted: Sequence[dict[str, Any]], calls: Sequence[ToolCall]) -> Iterator[str]:
    made = listed(f"{call.name} {call.arguments:.80}" for call in calls) or "nothing"
    if calls and not wanted:
        yield f"calls {made}"
    for one in wanted:
        if not any(_is_call(one, call) for call in calls):
            arguments = f" {json.dumps(one['arguments'], ensure_ascii=False):.80}" if "arguments" in one else ""
            yield f"does not call {one['name']}{arguments}; it calls {made}"


def failures(case: Case, run: Answer) -> Iterator[str]:
    """Yield each way in which the answer fails."""
    text = content_of(run)

    def plain(words: str) -> str:
        return unicodedata.normalize("NFC", words.casefold() if case.ignore_case else words)

    if case.equals and plain(text).strip() not in [plain(wanted).strip() for wanted in case.equals]:
        yield f"is not {listed(map(quoted, case.equals), 'or')}"
    yield from (f"lacks {quoted(wanted)}" for wanted in case.contains if plain(wanted) not in plain(text))
    yield from (f"holds {quoted(barred)}" for barred in case.excludes if plain(barred) in plain(text))
    yield from (f"does not match {quoted(p)}" for p in case.regex if not patterns.found(p, text, case.ignore_case))
    if case.close_to:
        (wanted, tolerance), last = case.close_to, last_number(text)
        if last is None or abs(value_of(last) - value_of(wanted)) > value_of(tolerance):
            within = f" within {tolerance}" if value_of(tolerance) else ""
            yield f"{f'ends on the number {last:.40}' if last else 'has no number'}, and {wanted}{within} is wanted"
    if case.schema is not None:
        try:
            value = json.loads(text, parse_constant=_refuse)
        except (ValueError, RecursionError) as error:
            yield f"is not JSON ({error})"
        else:
            if fault := patterns.schema_fault(case.schema, value):
                yield f"breaks the schema: {fault}"
    if case.tool_call is not None:
        yield from _call_failures(case.tool_call, run.reply.tool_calls if run.reply else ())


def wanted_words(case: Case) -> tuple[str, ...]:
    """List the words that the case's checks look for."""
    arguments = (value for call in case.tool_call or () for value in call.get("arguments", {}).values())
    calls = (
        *(str(value) for value in arguments if isinstance(value, str | int)),
        *(c["name"] for c in case.tool_call or ()),
    )
    return tuple(filter(None, (*case.contains, *case.excludes, *map(str.strip, case.equals), *calls)))


def checked_words(wanted: Sequence[str], regexes: Sequence[str], number: bool, text: str) -> Iterator[str]:
    """Yield the places in an answer that decide its checks, as it spells them."""
    for pattern in (*map(re.escape, wanted), *regexes):
        with suppress(InputError):  # it is too long, or too slow
            if (match := patterns.found(pattern, text) or patterns.found(pattern, text, True)) and match[0]:
                yield match[0]
    if number and (last := last_number(text)):
        yield last
