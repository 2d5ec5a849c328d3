"""Messages through a chat template, keeping track of where each one's text went."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from tokenglass.context.messages import Message, called_name
from tokenglass.errors import InputError
from tokenglass.text.tokenizer import Span, Tokenizer, unused_characters

Render = Callable[[Sequence[Message]], str]


@dataclass(frozen=True)
class Rendered:
    text: str
    spans: list[Span | None]  # of each message's content, without its outer white space; None if it has no text
    spelled: list[Span]  # places where a message, in any field, spells a control token


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _spans_by_marks(render: Render, messages: Sequence[Message], text: str, marks: str) -> dict[int, Span]:
    """Render again with marks around each content. The marks go inside any white space that a template may trim."""
    opening, closing = marks[0], marks[1]

    def marked(n: int, content: str) -> str:
        core = content.strip()
        return content.replace(core, f"{opening}{n};{core}{closing}", 1) if core else content

    try:
        pieces = re.split(
            f"({opening}\\d+;|{closing})",
            render([m | {"content": marked(n, m["content"])} for n, m in enumerate(messages)]),
        )
    except InputError:
        return {}
    if "".join(pieces[::2]) != text:  # the template looks into the content, and the marks misled it
        return {}
    spans: dict[int, Span] = {}
    at = len(pieces[0])
    for n in range(1, len(pieces), 2):
        if pieces[n] != closing and pieces[n + 2 : n + 3] == [closing]:
            spans.setdefault(int(pieces[n][1:-1]), (at, at + len(pieces[n + 1])))
        at += len(pieces[n + 1])
    return spans


def _span_by_difference(render: Render, messages: Sequence[Message], n: int, text: str, mark: str) -> Span:
    """Slower, for a content that the template rewrites: see what changes when it is replaced."""
    other = render([m | {"content": mark} if k == n else m for k, m in enumerate(messages)])
    if other == text:
        raise InputError(
            f"The chat template leaves out message {n + 1} ({messages[n]['role']}). Give it another role, or remove it."
        )
    start = len(commonprefix([text, other]))  # noqa: RUF071
    return start, len(text) - len(commonprefix([text[start:][::-1], other[start:][::-1]]))  # noqa: RUF071


def render_messages(render: Render, messages: Sequence[Message], tokenizer: Tokenizer, around: str) -> Rendered:
    """`around` is all the other text that the template may write."""
    strings: list[str] = [around]
    _map_strings(list(messages), lambda text: strings.append(text) or text)  # type: ignore[func-returns-value]
    spare = unused_characters("".join(strings))
    marks = next(spare) + next(spare)
    stand_ins = {head: next(spare) for head in sorted({spelling[0] for spelling in tokenizer.controls})}

    def disguise(text: str) -> str:
        """A stand-in replaces the opening character of each control token, and shows later where it went."""
        characters = list(text)
        for start, _ in tokenizer.control_spans(text):
            characters[start] = stand_ins[text[start]]
        return "".join(characters)

    messages = _map_strings(list(messages), disguise)
    text = render(messages)
    found = _spans_by_marks(render, messages, text, marks)
    spans = [
        (found.get(n) or _span_by_difference(render, messages, n, text, marks[0])) if m["content"].strip() else None
        for n, m in enumerate(messages)
    ]
    for n, message in enumerate(messages):
        if message.get("tool_calls"):
            _require_calls(messages, n, text)
    heads = {ord(stand_in): head for head, stand_in in stand_ins.items()}
    spelled = [(at, at + 1) for at, character in enumerate(text) if ord(character) in heads]
    return Rendered(text.translate(heads), spans, spelled)


def _require_calls(messages: Sequence[Message], n: int, text: str) -> None:
    for name in filter(None, map(called_name, messages[n]["tool_calls"])):
        if text.count(name) <= sum(message["content"].count(name) for message in messages):
            raise InputError(
                f"The chat template leaves out the call to {name} in message {n + 1}. Write the call into its content."
            )
