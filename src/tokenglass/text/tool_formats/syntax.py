"""What defines a syntax of tool calls or of reasoning, and what several share: the JSON call object and its list."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenglass.text.scanner import SPACE, Scanner, Waiting, unquoted
from tokenglass.text.tool_formats.notation import JSON, Notation

THINK, END_THINK = "<think>", "</think>"
ID_LENGTH = 9  # Mistral's templates take no other
LEFT_OVER = SPACE + "}],;"  # between a call and its closer
# Between two tokens of JSON: one space, or up to two line ends and an indent. Unbounded, it would let a model stall.
GAP = r" |\n{1,2}[ \t]{0,32}"


@dataclass(frozen=True)
class CallableTool:
    name: str
    schema: dict[str, Any] | None  # None allows any object as arguments
    strict: bool = True  # its schema is enforced in full, or refused


Tools = Sequence[CallableTool]
Calls = Sequence[tuple[str, Any]]  # names and arguments


@dataclass(frozen=True)
class CallGrammar:
    """A syntax's part of the Lark grammar. It may use `arguments{n}` and the terminals of `sampling/grammar.py`."""

    calls: str  # an expression for an answer that is only calls
    free: list[str]  # rules that define `answer` as free text, which turns into a call wherever `read` would see one
    rules: list[str]  # the rules that both refer to
    free_in_version_1: list[str] | None = None  # where runs with the first version of the mask had other rules


@dataclass(frozen=True)
class Syntax:
    opener: str
    write: Callable[[Calls], str]
    read: Callable[[Scanner], Waiting[bool]]  # emits any calls that start here; on False, the caller rewinds
    grammar: Callable[[Tools, bool], CallGrammar]  # given whether there may be more than one call
    markers: tuple[str, ...] = ()  # its other control tokens
    adapt: Callable[[dict[str, Any]], dict[str, Any]] = lambda message: message  # to what its templates accept
    notation: Notation = JSON  # of the arguments
    since: int = 1  # the earliest `grammar` of a request that uses it
    ends: tuple[str, ...] = ()  # tokens with which the model ends an answer that has a call


@dataclass(frozen=True)
class ReasoningSyntax:
    opener: str
    closer: str
    markers: tuple[str, ...] = ()  # its control tokens
    since: int = 1
    answer: str = ""  # what the content begins with, where every part of an answer has a header
    answer_rule: str = ""  # the same for the grammar
    read_header: Callable[[Scanner], Waiting[str | None]] | None = None  # says if "reasoning" or "content" follows


THINK_TAGS = ReasoningSyntax(THINK, END_THINK)


def with_thinking(message: dict[str, Any]) -> dict[str, Any]:
    """Give a template the reasoning under the name that it reads. gpt-oss's takes none beside a call's own words."""
    if message.get("reasoning_content") and not (message["content"] and message.get("tool_calls")):
        return {"thinking": message["reasoning_content"]} | message
    return message


def call_id(salt: str) -> str:
    return hashlib.sha256(salt.encode()).hexdigest()[:ID_LENGTH]


def write_arguments(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def write_objects(calls: Calls, key: str = "arguments") -> list[str]:
    return [f'{{"name": {json.dumps(name, ensure_ascii=False)}, "{key}": {write_arguments(a)}}}' for name, a in calls]


def read_arguments(scan: Scanner, name: str, closer: str = "") -> Waiting[bool]:
    """If a JSON object follows, start a call and emit the object as it arrives."""
    yield from scan.skip()
    if found := (yield from scan.sees("{")):
        scan.emit("name", name)
        yield from scan.value(closer, lambda text: scan.emit("arguments", text))
    return found


def _read_object(scan: Scanner, closer: str, strict: bool) -> Waiting[bool]:
    """Read {"name": "f", "arguments": {}}. Unless `strict`, the arguments may come first, be quoted or be missing."""
    if not (yield from scan.take("{")):
        return False
    name, arguments, given = "", "", False
    while (key := unquoted((yield from scan.value(closer)))) and (yield from scan.take(":")):
        holds_arguments = key in ("arguments", "parameters")
        if holds_arguments and name and not given and (yield from read_arguments(scan, name, closer)):
            given = True
        else:
            value = yield from scan.value(closer)
            if strict and not given and key != "name" and (key, value) != ("type", '"function"'):
                return False  # an answer that happens to be JSON
            name = (unquoted(value) or "") if key == "name" else name
            arguments = value if holds_arguments else arguments
        if not (yield from scan.take(",")):
            break
    closed = yield from scan.take("}")
    if given or strict or not (name and closed):
        return given
    text = arguments if (inner := unquoted(arguments)) is None else inner
    scan.emit("name", name)
    scan.emit("arguments", "{}" if text.strip() in ("", "null") else text)
    return True


def read_objects(scan: Scanner, closer: str = "", *, listed: bool = False, strict: bool = False) -> Waiting[bool]:
    """Read a run of call objects and what closes it. With `listed`, a "[" has been read."""
    start = end = scan.at
    while (yield from _read_object(scan, closer, strict)):
        end = scan.at
        yield from scan.skip(SPACE + ",;")
    scan.at = end
    if end > start and not (yield from take_closer(scan, closer)) and listed:
        yield from scan.take("]")
    return end > start


def take_closer(scan: Scanner, closer: str) -> Waiting[bool]:
    """Consume what closes a call, or as much of it as there is in an answer that was cut off."""
    if (yield from scan.take(closer, LEFT_OVER)):
        return True
    if cut := bool(closer and scan.ended and closer.startswith(scan.text[scan.at :].lstrip(LEFT_OVER))):
        scan.at = len(scan.text)
    return cut


def read_block(scan: Scanner, opener: str, closer: str = "") -> Waiting[bool]:
    """Read an opener and the call objects after it, in a list or not."""
    if not (yield from scan.take(opener)):
        return False
    return (yield from read_objects(scan, closer, listed=(yield from scan.take("["))))


def literal(text: str) -> str:
    return json.dumps(text)


def quoted(text: str) -> str:
    """The Lark literal that matches `text` as a JSON string."""
    return literal(literal(text))


def free_rule(call: str) -> str:
    """Define FREE: any text that starts neither with a match of `call` nor with reasoning."""
    return f"FREE: ANY & ~({call} ANY) & ~(SPACE THINK ANY)"


def after_name(number: int, key: str) -> str:
    """The expression for what follows a tool's name in a call object, to the end of its arguments."""
    return f'GAP? "," GAP? {quoted(key)} GAP? ":" GAP? arguments{number}'


def object_rules(tools: Tools, many: bool, block: str, key: str = "arguments", last: str = "") -> list[str]:
    """Define `call`, `named` (its part after "name"), `list` and `block`. `last` may follow the arguments."""
    each = " | ".join(f"{quoted(tool.name)} {after_name(n, key)}" for n, tool in enumerate(tools))
    more = '("," GAP? call GAP?)*' if many else ""
    return [
        f'named: GAP? ":" GAP? ({each}) GAP? {last} "}}"',
        f'call: "{{" GAP? {quoted("name")} named',
        f'list: "[" GAP? call GAP? {more} "]"',
        f"block: GAP? {block}",
    ]


def block_grammar(opener: str, rules: list[str], repeated: bool) -> CallGrammar:
    """The grammar of an opener, anywhere in the text, and then the `block` that `rules` define."""
    opener = literal(opener)
    more = f"(GAP? {opener} block)* GAP?" if repeated else ""
    free = [free_rule(f"ANY {opener}"), f"head[lazy]: FREE {opener}", f"answer: FREE | head block {more}"]
    return CallGrammar(f"{opener} block {more}", free, rules)


def list_syntax(opener: str) -> Syntax:
    """The list form: one opener, then a JSON list of all the calls, each of which may end with an id."""
    with_id = f'("," GAP? {quoted("id")} ":" GAP? "\\"" ID "\\"" GAP?)?'
    return Syntax(
        opener,
        write=lambda calls: f"{opener}[{', '.join(write_objects(calls))}]",
        read=lambda scan: read_block(scan, opener),
        grammar=lambda tools, many: block_grammar(opener, object_rules(tools, many, "list", last=with_id), False),
    )
