"""Gemma 4: <|tool_call>call:f{a:<|"|>text<|"|>,b:12}<tool_call|>, and reasoning in a channel named thought."""

import json
from functools import partial
from typing import Any

from tokenglass.text.scanner import Scanner, Waiting
from tokenglass.text.tool_formats import notation, syntax
from tokenglass.text.tool_formats.notation import Notation, Quoting

OPENER, CALL, CLOSER, QUOTE = "<|tool_call>", "call:", "<tool_call|>", '<|"|>'

_STRING = Quoting(QUOTE, QUOTE, never=r'<\|"\|>(?s:.*)<\|"\|>(?s:.+)')
_KEY = Quoting("", ":", banned=":,{}[]<\n", never=r"\s(?s:.*)")
ARGUMENTS = Notation((_STRING,), (_KEY, Quoting(QUOTE, f"{QUOTE}:", banned="<")), colon="", python_words=True)


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return QUOTE + value + QUOTE if isinstance(value, str) else json.dumps(value)


def _write(calls: syntax.Calls) -> str:
    return "".join(OPENER + CALL + name + (a if isinstance(a, str) else _written(a)) + CLOSER for name, a in calls)


def _string(scan: Scanner) -> Waiting[str | None]:
    return (yield from scan.through(QUOTE)) if (yield from scan.take(QUOTE)) else None


def _key(scan: Scanner) -> Waiting[str | None]:
    yield from scan.skip()
    quoted = yield from _string(scan)
    key = (yield from scan.until(*_KEY.banned)) if quoted is None else quoted
    return key if (yield from scan.take(":")) else None


def _read(scan: Scanner) -> Waiting[bool]:
    if not ((yield from scan.take(OPENER)) and (yield from scan.take(CALL))):
        return False
    if not ((name := (yield from scan.word())) and (yield from scan.take("{"))):
        return False
    yield from notation.emit_call(scan, name, partial(notation.read_member, scan, _key, _string, _key), "}", CLOSER)
    yield from syntax.take_closer(scan, CLOSER)
    return True


def _grammar(tools: syntax.Tools, many: bool) -> syntax.CallGrammar:
    each = " | ".join(f"{syntax.literal(CALL + tool.name)} arguments{n}" for n, tool in enumerate(tools))
    return syntax.block_grammar(OPENER, [f"block: ({each}) {syntax.literal(CLOSER)}"], many)


GEMMA = syntax.Syntax(
    OPENER, _write, _read, _grammar, (CLOSER, QUOTE), notation=ARGUMENTS, since=3, ends=("<|tool_response>",)
)
THOUGHT = syntax.ReasoningSyntax("<|channel>thought", "<channel|>", ("<|channel>", "<channel|>"), since=3)
