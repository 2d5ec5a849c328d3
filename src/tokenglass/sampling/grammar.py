"""What an answer may look like, written as a grammar in llguidance's dialect of Lark."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tokenglass.text.tool_formats import FALLBACK, MARKERS
from tokenglass.text.tool_formats.syntax import GAP, THINK_TAGS, CallableTool, ReasoningSyntax, Syntax, literal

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
    strict: bool = True  # `schema` is enforced in full, or refused
    version: int = 1  # of the mask
    reasoning: ReasoningSyntax = THINK_TAGS

    @property
    def markers(self) -> frozenset[str]:
        """The control tokens that the grammar may allow."""
        own = (self.syntax.opener, *self.syntax.markers) if self.syntax.since > 1 else ()
        return MARKERS.union(own, self.reasoning.markers)


def _answer(rules: Rules) -> Iterator[str]:
    """Define `answer` and the rules that it refers to."""
    grammar = rules.syntax.grammar(rules.functions, rules.many)
    if rules.required:
        yield f"answer: GAP? {grammar.calls}"
    elif rules.schema is not None:
        value = f"{rules.reasoning.answer_rule} GAP? value" if rules.reasoning.answer_rule else "value"
        yield f"answer: GAP? ({value} | {grammar.calls})" if rules.functions else f"answer: GAP? {value}"
    else:
        yield from (rules.version == 1 and grammar.free_in_version_1) or grammar.free
    if rules.functions:
        yield from grammar.rules


def lark(rules: Rules, values: Iterable[str]) -> str:
    """Write the grammar. `values` define the rule `value` for the schema, and `arguments{n}` for each function."""
    free = rules.schema is None and not rules.required
    thought = f"thought[lazy]: {'SPACE' if free else 'GAP?'} THINK ANY END_THINK"
    marks = f"THINK: {literal(rules.reasoning.opener)}\nEND_THINK: {literal(rules.reasoning.closer)}"
    start = "start: thought? answer" if free or rules.thinks else "start: answer"
    if free and rules.version > 1:  # a model may make its call without closing its reasoning, and end there
        opened = f"SPACE THINK ANY {literal(rules.syntax.opener)} ANY"
        start += f" | UNCLOSED\nUNCLOSED: {opened} & ~(ANY END_THINK ANY)"
    return "\n".join([_PREAMBLE, marks, start, thought, *_answer(rules), *values])
