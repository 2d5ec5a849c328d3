"""Messages and tools through a chat template, keeping track of where the text of each went."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tokenglass.base.errors import InputError
from tokenglass.base.json_values import map_leaves, strings
from tokenglass.base.prefix import common_length
from tokenglass.prompt.layout import Layout
from tokenglass.prompt.messages import Message, called_function, called_name
from tokenglass.prompt.tools import Tool, name_of
from tokenglass.text.tokenizer import Span, Tokenizer, unused_characters

Render = Callable[[Sequence[Message]], str]
RenderWithTools = Callable[[Sequence[Message], Sequence[Tool]], str]
FEW = 8  # so many contents can each have a rendering of their own


@dataclass(frozen=True)
class Rendered:
    text: str
    spans: list[Span | None]  # of each message's content, without its outer white space; None if it has no text
    tools: Span | None
    spelled: list[Span]  # places where a message or a tool, in any field, spells a control token
    named: set[tuple[str, str]]  # the role and name of each message whose name the template writes


def _attempt(render: Render, messages: Sequence[Message]) -> str:
    """Render, or return "": a template may refuse marked messages, though it took the real ones."""
    try:
        return render(messages)
    except InputError:
        return ""


def _spans_by_marks(
    render: Render, messages: Sequence[Message], keys: Sequence[int], text: str, marks: str
) -> dict[int, list[Span]]:
    """Render again with each content between marks that bear its key, inside any white space that may be trimmed."""
    opener, closer = marks[0], marks[1]

    def marked(key: int, content: str) -> str:
        core = content.strip()
        return content.replace(core, f"{opener}{key};{core}{closer}", 1) if core else content

    changed = [m | {"content": marked(key, m["content"])} for key, m in zip(keys, messages, strict=True)]
    pieces = re.split(f"({opener}\\d+;|{closer})", _attempt(render, changed))
    if "".join(pieces[::2]) != text:  # the template looks into the content, and the marks misled it
        return {}
    spans: dict[int, list[Span]] = {}
    at = len(pieces[0])
    for n in range(1, len(pieces), 2):
        if pieces[n] != closer and pieces[n + 2 : n + 3] == [closer]:
            spans.setdefault(int(pieces[n][1:-1]), []).append((at, at + len(pieces[n + 1])))
        at += len(pieces[n + 1])
    return spans


def _spans_of_equals(render: Render, messages: Sequence[Message], text: str, marks: str) -> dict[int, Span]:
    """Find spans with equal messages marked alike, since Mistral's templates compare them."""
    equals: dict[tuple[str, str], list[int]] = {}
    for n, message in enumerate(messages):
        equals.setdefault((message["role"], message["content"]), []).append(n)
    found = _spans_by_marks(render, messages, [equals[m["role"], m["content"]][0] for m in messages], text, marks)
    whole = (group for group in equals.values() if len(found.get(group[0], ())) == len(group))
    return {n: span for group in whole for n, span in zip(group, found[group[0]], strict=True)}


def _spans_by_gaps(
    render: Render, messages: Sequence[Message], wanted: set[int], text: str, mark: str
) -> dict[int, Span]:
    """For many contents that the template rewrites: replace them all at once, and find the text between them."""
    other = _attempt(render, [m | {"content": f"{mark}{n};"} if n in wanted else m for n, m in enumerate(messages)])
    prefix, *pieces = re.split(f"{mark}(\\d+);", other)
    spans, at = {}, len(prefix) if text.startswith(prefix) else -1
    for n in range(0, len(pieces), 2):
        gap = pieces[n + 1]
        end = (text.rfind if n + 2 == len(pieces) else text.find)(gap, at)
        if min(at, end) < 0 or not gap:
            break
        spans[int(pieces[n])], at = (at, end), end + len(gap)
    return spans


def _difference(text: str, other: str) -> Span:
    start = common_length(text, other)
    return start, len(text) - common_length(text[start:][::-1], other[start:][::-1])


def _content_spans(
    render: Render, messages: Sequence[Message], numbers: Sequence[int], text: str, marks: str
) -> list[Span | None]:
    found = {n: spans[0] for n, spans in _spans_by_marks(render, messages, range(len(messages)), text, marks).items()}
    found = found or _spans_of_equals(render, messages, text, marks)
    missing = {n for n, message in enumerate(messages) if n not in found and message["content"].strip()}
    if len(missing) > FEW:
        found |= _spans_by_gaps(render, messages, missing, text, marks[0])
    for n in sorted(missing - found.keys()):  # the slowest way: see what changes when this one is replaced
        other = render([m | {"content": marks[0]} if k == n else m for k, m in enumerate(messages)])
        if other == text:
            which = f"message {numbers[n]} ({messages[n]['role']})"
            raise InputError(f"The chat template leaves out {which}. Give it another role, or remove it.")
        found[n] = _difference(text, other)
    return [found.get(n) for n in range(len(messages))]


def _marks_in(text: str, mark: str) -> set[str]:
    """Return the numbers that follow a mark, which a template that writes ASCII alone has escaped."""
    return set(re.findall(f"(?:{mark}|\\\\ud...)(\\d+);", text))


def _require_calls(render: Render, messages: Sequence[Message], numbers: Sequence[int], mark: str) -> None:
    calls: list[tuple[int, str | None]] = []

    def marked(n: int, call: Message) -> Message:
        calls.append((numbers[n], called_name(call)))
        function = called_function(call) | {"name": f"{mark}{len(calls)};"}
        return call | {"function": function} if "function" in call else function

    changed = [
        m | {"tool_calls": [marked(n, call) for call in m["tool_calls"]]} if m.get("tool_calls") else m
        for n, m in enumerate(messages)
    ]
    written = _marks_in(_attempt(render, changed), mark) if calls else set()
    for place, (number, name) in enumerate(calls, 1):
        if str(place) not in written:
            raise InputError(
                f"The chat template leaves out the call to {name} in message {number}. Write the call into its content."
            )


def _named(render: Render, messages: Sequence[Message], mark: str) -> list[int]:
    """Return the places of the messages whose `name` the template writes."""
    if not any("name" in message for message in messages):
        return []
    changed = [m | {"name": f"{mark}{n};"} if "name" in m else m for n, m in enumerate(messages)]
    written = _marks_in(_attempt(render, changed), mark)
    return [n for n, message in enumerate(messages) if "name" in message and str(n) in written]


def _tools_span(
    render: Callable[[Sequence[Tool]], str], tools: Sequence[Tool], text: str, walls: Sequence[Span], mark: str
) -> Span:
    """What changes with the tools, widened to take in the template's instructions, as far as the nearest `walls`."""
    function = {"name": mark, "description": mark, "parameters": {"type": "object", "properties": {}}}
    start, end = _difference(text, render([{"type": "function", "function": function}]))
    earliest, latest = _difference(text, render([]))
    start = min(start, max(earliest, max((b for _, b in walls if b <= start), default=0)))
    end = max(end, min(latest, min((a for a, _ in walls if a >= end), default=len(text))))
    if missing := [name for name in map(name_of, tools) if name not in text[start:end]]:
        raise InputError(f"The chat template leaves out the tool {missing[0]}. Describe it in a message.")
    return start, end


def render_layout(render: RenderWithTools, layout: Layout, tokenizer: Tokenizer, around: str) -> Rendered:
    """Render a layout; leaving anything out is an error. `around` is all else that the template may write."""
    messages, tools = [sent.message for sent in layout.messages], list(layout.tools)
    given = "\0".join(strings([messages, tools], keys=True))
    spare = unused_characters(around + given)
    marks = next(spare) + next(spare)
    stand_ins = {head: next(spare) for head in sorted({given[start] for start, _ in tokenizer.control_spans(given)})}

    def disguise(text: str) -> str:
        """Swap the first character of each control token for a stand-in, which shows later where it went."""
        if not (spans := tokenizer.control_spans(text)):
            return text
        characters = list(text)
        for start, _ in spans:
            characters[start] = stand_ins[text[start]]
        return "".join(characters)

    if stand_ins:
        messages, tools = map_leaves([messages, tools], str, disguise)

    def with_tools(changed: Sequence[Message]) -> str:
        return render(changed, tools)

    text, numbers, described = with_tools(messages), [sent.number for sent in layout.messages], None
    _require_calls(with_tools, messages, numbers, marks[0])
    spans = _content_spans(with_tools, messages, numbers, text, marks)
    if tools:
        walls = [*filter(None, spans), *tokenizer.control_spans(text)]
        described = _tools_span(lambda changed: render(messages, changed), tools, text, walls, marks[0])
    spelled = [match.span() for stand_in in stand_ins.values() for match in re.finditer(stand_in, text)]
    for head, stand_in in stand_ins.items():
        text = text.replace(stand_in, head)
    named = (layout.messages[n].message for n in _named(with_tools, messages, marks[0]))
    return Rendered(text, spans, described, spelled, {(m["role"], str(m["name"])) for m in named})
