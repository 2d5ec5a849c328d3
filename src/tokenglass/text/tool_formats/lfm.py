"""LFM2: <|tool_call_start|>[f(a="text", b=12)]<|tool_call_end|>, which is Python.

Its template puts a string between single quotes and escapes nothing, so an apostrophe before a letter is text.
"""

from functools import partial
from typing import Any

from tokenglass.text.scanner import Scanner, Waiting, unquoted
from tokenglass.text.tool_formats import notation, syntax
from tokenglass.text.tool_formats.notation import DOUBLE_QUOTES, ESCAPES, Notation, Quoting

OPENER, CLOSER = "<|tool_call_start|>", "<|tool_call_end|>"

_QUOTES = DOUBLE_QUOTES, Quoting("'", "'", "python", never=r"'(?s:[^\\]|\\.)*'[^a-zA-Z](?s:.*)")
_NAME = Quoting("", "=", banned="=,()<\n", never=r"\s(?s:.*)")
_VALUES = Notation(_QUOTES, _QUOTES, python_words=True)
ARGUMENTS = Notation(keys=(_NAME,), opener="(", colon="", closer=")", inner=_VALUES)


def _write(calls: syntax.Calls) -> str:
    def listed(arguments: Any) -> str:
        return arguments if isinstance(arguments, str) else ", ".join(f"{k}={v!r}" for k, v in arguments.items())

    return f"{OPENER}[{', '.join(f'{name}({listed(a)})' for name, a in calls)}]{CLOSER}"


def _string(scan: Scanner) -> Waiting[str | None]:
    yield from scan.skip()
    if (yield from scan.sees('"')):
        return unquoted((yield from scan.value()))
    if not (yield from scan.take("'")):
        return None
    pieces: list[str] = []
    while (piece := (yield from scan.until("'", "\\"))) is not None:
        mark, scan.at = scan.text[scan.at], scan.at + 1
        following = yield from scan.peek()
        if mark == "'" and not (following.isascii() and following.isalpha()):
            return "".join(pieces) + piece
        escaped = ESCAPES.get(following) if mark == "\\" else None
        scan.at += escaped is not None
        pieces += piece, escaped or mark
    return None


def _key(scan: Scanner) -> Waiting[str | None]:
    key = yield from _string(scan)
    return key if (yield from scan.take(":")) else None


def _name(scan: Scanner) -> Waiting[str | None]:
    yield from scan.skip()
    name = yield from scan.until(*_NAME.banned)
    return name if (yield from scan.take("=")) else None


def _read(scan: Scanner) -> Waiting[bool]:
    if not ((yield from scan.take(OPENER)) and (yield from scan.take("["))):
        return False
    start, end, member = scan.at, scan.at, partial(notation.read_member, scan, _name, _string, _key)
    while (name := (yield from scan.word())) and (yield from scan.take("(")):
        yield from notation.emit_call(scan, name, member, ")", CLOSER)
        yield from scan.take(",")
        end = scan.at
    scan.at = end
    yield from scan.take("]")
    yield from syntax.take_closer(scan, CLOSER)
    return end > start


def _grammar(tools: syntax.Tools, many: bool) -> syntax.CallGrammar:
    each = " | ".join(f"{syntax.literal(tool.name)} arguments{n}" for n, tool in enumerate(tools))
    more = '("," GAP? call)*' if many else ""
    return syntax.block_grammar(
        OPENER, [f"call: {each}", f'block: "[" call {more} "]" {syntax.literal(CLOSER)}'], False
    )


LFM = syntax.Syntax(OPENER, _write, _read, _grammar, (CLOSER,), syntax.with_thinking, ARGUMENTS, since=3)
