"""How each family of models writes a tool call. It is text like any other, between markers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

THINK, END_THINK = "<think>", "</think>"
RESULT, END_RESULT = "<tool_response>", "</tool_response>"
CALL_ID = "[CALL_ID]"
SPACE = " \t\r\n"


@dataclass(frozen=True)
class Syntax:
    opener: str
    closer: str = ""
    key: str = "arguments"
    listed: bool = False  # one opener, then a JSON list of all the calls
    bare: bool = False  # the call is the whole answer, and may go without its opener
    after_name: str = ""  # the name stands outside the JSON, and this leads from it to the arguments


HERMES = Syntax("<tool_call>", "</tool_call>")  # also Qwen, SmolLM3, Granite 4 and the fallback
LLAMA = Syntax("<|python_tag|>", key="parameters", bare=True)
MISTRAL = Syntax("[TOOL_CALLS]", listed=True)
MISTRAL_NAMED = Syntax("[TOOL_CALLS]", after_name="[ARGS]")
GRANITE = Syntax("<|tool_call|>", listed=True)

# What gives a template's syntax away, the most telling leading. None is a syntax that is not read here.
_SIGNS = (
    ("<function=", None),
    ("<arg_key>", None),
    ("</tool_call>", HERMES),
    ("[ARGS]", MISTRAL_NAMED),
    ("[TOOL_CALLS]", MISTRAL),
    ("<|tool_call|>", GRANITE),
    ("<|python_tag|>", LLAMA),
    ('"parameters": dictionary', LLAMA),
)
MARKERS = frozenset(
    {THINK, END_THINK, RESULT, END_RESULT, CALL_ID}
    | {m for _, s in _SIGNS if s for m in (s.opener, s.closer, s.after_name) if m}
)


def syntax_of(template: str | None) -> Syntax | None:
    return next((syntax for sign, syntax in _SIGNS if sign in (template or "")), None)


def write_calls(syntax: Syntax, calls: Sequence[tuple[str, Any]]) -> str:
    """Names and arguments, as a model of this family would have written them. Arguments given as text stay as is."""
    written = []
    for name, arguments in calls:
        body = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        whole = f'{{"name": {json.dumps(name, ensure_ascii=False)}, "{syntax.key}": {body}}}'
        written.append(name + syntax.after_name + body if syntax.after_name else whole)
    if syntax.bare:
        return "\n".join(written)
    if syntax.listed:
        return f"{syntax.opener}[{', '.join(written)}]"
    line = "\n" * bool(syntax.closer)
    return line.join(f"{syntax.opener}{line}{call}{line}{syntax.closer}" for call in written)
