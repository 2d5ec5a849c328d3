"""Qwen3.5, Qwen3-Coder and LFM3: <tool_call><function=f><parameter=a>text</parameter></function></tool_call>

Each tag has a line of its own. A string is written bare, so only the tool's schema tells the text 12 from the number.
"""

import json
from functools import partial
from typing import Any

from tokenglass.text.scanner import Scanner, Waiting
from tokenglass.text.tool_formats import notation, syntax
from tokenglass.text.tool_formats.hermes import CLOSER, OPENER
from tokenglass.text.tool_formats.notation import JSON, Member, Notation, Quoting

FUNCTION, END_FUNCTION, PARAMETER, END_PARAMETER = "<function=", "</function>", "<parameter=", "</parameter>"

_TEXT = Quoting("", f"\n{END_PARAMETER}", never=r"(?s:.*)<\/parameter>(?s:.+)")
_VALUES = Notation((_TEXT,), python_words=True, after=_TEXT.closer, inner=JSON)
_KEY = Quoting(PARAMETER, ">\n", banned=">\n")
ARGUMENTS = Notation(keys=(_KEY,), opener="", colon="", comma="", closer=END_FUNCTION, inner=_VALUES)


def _write(calls: syntax.Calls) -> str:
    def parameters(arguments: Any) -> str:
        if isinstance(arguments, str):
            return f"{arguments}\n"
        return "".join(f"{PARAMETER}{k}>\n{syntax.write_arguments(v)}\n{END_PARAMETER}\n" for k, v in arguments.items())

    return "\n".join(f"{OPENER}\n{FUNCTION}{name}>\n{parameters(a)}{END_FUNCTION}\n{CLOSER}" for name, a in calls)


def _typed(scan: Scanner, tool: str, key: str, text: str) -> str:
    """Return a parameter's text as JSON: the value that it spells, unless the schema takes the text and not that."""
    spelled = notation.scalar(text.strip()) or (text.strip() if text.lstrip().startswith(("[", "{")) else "")
    try:
        value = json.loads(spelled)
    except (ValueError, RecursionError):
        return notation.as_json(text)
    return spelled if scan.takes(tool, key, value) or not scan.takes(tool, key, text) else notation.as_json(text)


def _member(scan: Scanner, tool: str) -> Waiting[Member | None]:
    if not (yield from scan.take(PARAMETER)) or (key := (yield from scan.through(">"))) is None:
        return None
    text = yield from scan.through(END_PARAMETER)
    return None if text is None else (key, _typed(scan, tool, key, text.removeprefix("\n").removesuffix("\n")))


def _read(scan: Scanner) -> Waiting[bool]:
    if not ((yield from scan.take(OPENER)) and (yield from scan.take(FUNCTION))):
        return False
    if not ((name := (yield from scan.word())) and (yield from scan.take(">"))):
        return False
    yield from notation.emit_call(scan, name, partial(_member, scan, name), END_FUNCTION, CLOSER)
    yield from syntax.take_closer(scan, CLOSER)
    return True


def _grammar(tools: syntax.Tools, many: bool) -> syntax.CallGrammar:
    each = " | ".join(f"{syntax.literal(f'{FUNCTION}{tool.name}>')} arguments{n}" for n, tool in enumerate(tools))
    return syntax.block_grammar(OPENER, [f"block: GAP? ({each}) GAP? {syntax.literal(CLOSER)}"], many)


QWEN_XML = syntax.Syntax(OPENER, _write, _read, _grammar, (CLOSER,), notation=ARGUMENTS, since=3)
