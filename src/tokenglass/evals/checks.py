"""Checking an answer against a case. Each failure is told in a few words."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid
from tokenglass.base.wording import listed
from tokenglass.chat.functions import functions_in
from tokenglass.display.phrases import quoted
from tokenglass.base import patterns
from tokenglass.evals.cases.case import Case
from tokenglass.runs.record import Run, ToolCall

Check = Callable[[Run, Case], bool]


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


def failures(case: Case, run: Run) -> Iterator[str]:
    """Yield each way in which the answer fails. Reasoning is not part of it."""
    text = run.reply.content if run.reply else run.text

    def plain(words: str) -> str:
        return unicodedata.normalize("NFC", words.casefold() if case.ignore_case else words)

    if case.equals and plain(text).strip() not in [plain(wanted).strip() for wanted in case.equals]:
        yield f"is not {listed(map(quoted, case.equals), 'or')}"
    yield from (f"lacks {quoted(wanted)}" for wanted in case.contains if plain(wanted) not in plain(text))
    yield from (f"holds {quoted(barred)}" for barred in case.excludes if plain(barred) in plain(text))
    yield from (f"does not match {quoted(p)}" for p in case.regex if not patterns.found(p, text, case.ignore_case))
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


def function_failure(check: Check, case: Case, run: Run) -> str | None:
    """Run a Python check. False or a failed assert fails the answer; anything else is the check's fault."""
    name = getattr(check, "__name__", "the check")
    try:
        verdict: Any = check(run, case)
    except AssertionError as error:
        return f"fails {name}: {error!s:.200}" if error.args else f"fails {name}"
    except Exception as error:
        raise InputError(f"{name}(run, case) raised {error!r:.200}. Mend the function.") from error
    if verdict is None or verdict not in (True, False):
        raise InputError(f"{name} returned {verdict!r:.60}. A check returns True or False.")
    return None if verdict else f"fails {name}"


def load_check(named: str, folder: Path = Path()) -> Check:
    """Run the file in `checks.py:function`, and return the function."""
    file, _, name = named.rpartition(":")
    if not (file and name.isidentifier()):
        raise invalid("A Python check", named, "a file and a function, as in checks.py:polite")
    for function in functions_in(folder / file):
        if function.__name__ == name:
            return function
    raise InputError(f"{file} defines no public function named {name}. Check the name.")
