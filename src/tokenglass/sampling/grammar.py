"""What an answer may look like, written as a grammar in llguidance's dialect of Lark."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenglass.text.calls import CALL_ID, END_THINK, HERMES, THINK, Syntax

# Between two tokens of JSON: one space, or up to two line ends and an indent. Unbounded, it would let a model stall.
GAP = r" |\n{1,2}[ \t]{0,32}"
# Without no_forcing, the mask would also impose one way to cut fixed text into tokens.
_PREAMBLE = rf"""%llguidance {{"no_forcing": true}}
GAP: /{GAP}/
SPACE: /[ \t\r\n]*/
ANY: /(?s:.*)/
ID: /[0-9A-Za-z]{{9}}/"""


@dataclass(frozen=True)
class CallableTool:
    name: str
    schema: dict[str, Any] | None  # None allows any object as arguments


@dataclass(frozen=True)
class Rules:
    schema: dict[str, Any] | None  # for an answer that is no call. None allows any text
    functions: tuple[CallableTool, ...] = ()
    syntax: Syntax = HERMES
    required: bool = False  # the answer must be a call
    many: bool = True  # more than one call may be made
    thinks: bool = False  # reasoning may come ahead of the answer


def _text(literal: str) -> str:
    return json.dumps(literal)


def _key(name: str) -> str:
    return _text(_text(name))


def _json(schema: dict[str, Any]) -> str:
    """The options replace any in the schema, where they could ask for keywords to be passed over."""
    return "%json " + json.dumps(schema | {"x-guidance": {"whitespace_pattern": GAP}})


def _calls(rules: Rules) -> Iterator[str]:
    """Defines `block`, which is all that follows an opener, and `named`, which follows the key "name"."""
    syntax, functions = rules.syntax, rules.functions
    for n, function in enumerate(functions):
        yield f"arguments{n}: {_json(function.schema or {'type': 'object'})}"
    if syntax.after_name:
        bridge = f"({_text(CALL_ID)} ID)? {_text(syntax.after_name)} GAP?"
        yield f"block: GAP? ({' | '.join(f'{_text(f.name)} {bridge} arguments{n}' for n, f in enumerate(functions))})"
        return
    bridge = f'GAP? "," GAP? {_key(syntax.key)} GAP? ":" GAP?'
    each = " | ".join(f"{_key(f.name)} {bridge} arguments{n}" for n, f in enumerate(functions))
    with_id = f'("," GAP? {_key("id")} ":" GAP? "\\"" ID "\\"" GAP?)?' * syntax.listed
    yield f'named: GAP? ":" GAP? ({each}) GAP? {with_id} "}}"'
    yield f'call: "{{" GAP? {_key("name")} named'
    yield 'list: "[" GAP? call GAP? ' + '("," GAP? call GAP?)*' * rules.many + ' "]"'
    body = "list" if syntax.listed else "call" if syntax.bare else "(call | list)"
    yield f"block: GAP? {body}" + f" GAP? {_text(syntax.closer)}" * bool(syntax.closer)


def _answer(rules: Rules) -> Iterator[str]:
    """Defines `answer`. Free text is watched for the very openings that the reader takes for a call."""
    syntax, opener = rules.syntax, _text(rules.syntax.opener)
    more = f"(GAP? {opener} block)* GAP?" * (rules.many and not (syntax.listed or syntax.bare))
    calls = f"({opener} block | call)" if syntax.bare else f"{opener} block {more}"
    if rules.required:
        yield f"answer: GAP? {calls}"
    elif rules.schema is not None:
        yield f"value: {_json(rules.schema)}"
        yield f"answer: GAP? (value | {calls})" if rules.functions else "answer: GAP? value"
    elif syntax.bare:
        typed = f'{_key("type")} SPACE ":" SPACE {_key("function")} SPACE "," SPACE'
        yield f'HEAD: SPACE ({opener} SPACE)? "{{" SPACE ({typed})? {_key("name")}'
        yield f"FREE: ANY & ~(HEAD ANY) & ~(SPACE {_text(THINK)} ANY)"
        yield "head[lazy]: HEAD"
        yield "answer: FREE | head named"
    else:
        yield f"FREE: ANY & ~(ANY {opener} ANY) & ~(SPACE {_text(THINK)} ANY)"
        yield f"head[lazy]: FREE {opener}"
        yield f"answer: FREE | head block {more}"


def lark(rules: Rules) -> str:
    free = rules.schema is None and not rules.required
    thought = f"thought[lazy]: {'SPACE' if free else 'GAP?'} {_text(THINK)} ANY {_text(END_THINK)}"
    start = "start: thought? answer" if free or rules.thinks else "start: answer"
    return "\n".join([_PREAMBLE, start, thought, *_answer(rules), *(_calls(rules) if rules.functions else ())])
