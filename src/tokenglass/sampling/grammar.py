"""What an answer may look like, written as a grammar in llguidance's dialect of Lark."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenglass.text.tool_formats import FALLBACK
from tokenglass.text.tool_formats.syntax import END_THINK, GAP, THINK, CallableTool, Syntax, json_rule, literal

# Without no_forcing, the mask would also impose one way to cut fixed text into tokens.
_PREAMBLE = rf"""%llguidance {{"no_forcing": true}}
GAP: /{GAP}/
SPACE: /[ \t\r\n]*/
ANY: /(?s:.*)/
ID: /[0-9A-Za-z]{{9}}/"""


@dataclass(frozen=True)
class Rules:
    schema: dict[str, Any] | None  # for an answer that is no call. None allows any text
    functions: tuple[CallableTool, ...] = ()
    syntax: Syntax = FALLBACK
    required: bool = False  # the answer must be a call
    many: bool = True  # more than one call may be made
    thinks: bool = False  # reasoning may come before the answer


def _answer(rules: Rules) -> Iterator[str]:
    """Define `answer` and the rules that it refers to."""
    grammar = rules.syntax.grammar(rules.functions, rules.many)
    if rules.required:
        yield f"answer: GAP? {grammar.calls}"
    elif rules.schema is not None:
        yield json_rule("value", rules.schema)
        yield f"answer: GAP? (value | {grammar.calls})" if rules.functions else "answer: GAP? value"
    else:
        yield from grammar.free
    if rules.functions:
        yield from grammar.rules


def lark(rules: Rules) -> str:
    free = rules.schema is None and not rules.required
    thought = f"thought[lazy]: {'SPACE' if free else 'GAP?'} {literal(THINK)} ANY {literal(END_THINK)}"
    start = "start: thought? answer" if free or rules.thinks else "start: answer"
    return "\n".join([_PREAMBLE, start, thought, *_answer(rules)])
