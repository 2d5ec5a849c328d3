"""The texts of a request that a person would edit, and the request with them edited."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import invalid
from tokenglass.prompt.assembly import label_messages
from tokenglass.prompt.history import PINNED
from tokenglass.prompt.messages import called_name, text_parts, with_text_parts
from tokenglass.runs.record import Document, Request

Change = Callable[[str, str], str]  # from a text's name and the text to the new text


def _described(value: Any, name: str, change: Change) -> Any:
    """Edit the descriptions in a tool or a schema. Its other strings are names, which must stay."""
    if isinstance(value, list):
        return [_described(item, name, change) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: change(name, item) if key == "description" and isinstance(item, str) else _described(item, name, change)
        for key, item in value.items()
    }


def _document(document: Document, change: Change) -> Document:
    text = change(document.name, document.text)
    return document if text == document.text else Document(document.name, text)


def edited(request: Request, change: Change) -> Request:
    """Pass each text through `change`, always in the same order."""
    labelled = zip(label_messages(request.messages or (), request.summaries), request.messages or (), strict=True)
    messages = [with_text_parts(m, [change(name, text) for text in text_parts(m)]) for (_, name), m in labelled]
    return replace(
        request,
        messages=tuple(messages) or None,
        text=None if request.text is None else change("prompt", request.text),
        documents=tuple(_document(document, change) for document in request.documents),
        notes=tuple(_document(note, change) for note in request.notes),
        tools=tuple(_described(tool, f"tool {called_name(tool)}", change) for tool in request.tools),
        schema=_described(request.schema, "schema", change),
    )


def texts_of(request: Request) -> list[tuple[str, str]]:
    """List the name and text of all that `edited` passes on."""
    found: list[tuple[str, str]] = []

    def note(name: str, text: str) -> str:
        found.append((name, text))
        return text

    edited(request, note)
    return found


def with_texts(request: Request, texts: Mapping[int, str]) -> Request:
    """Put new texts at some places of `texts_of`."""
    if unknown := texts.keys() - set(places := range(len(texts_of(request)))):
        raise InputError(f"The request has no text number {min(unknown)}. Give one below {len(places)}.")
    numbers = iter(places)
    return edited(request, lambda _, text: texts.get(next(numbers), text))


def with_replaced(request: Request, replacements: Mapping[str, str]) -> Request:
    """Replace every occurrence of some texts, all at once, so that two can change places."""
    if not isinstance(replacements, Mapping) or not all(
        old and isinstance(old, str) and isinstance(new, str) for old, new in replacements.items()
    ):
        raise invalid("replace", replacements, "texts that are not empty, each with the text to take its place")
    texts = [text for _, text in texts_of(request)]
    if missing := [old for old in replacements if not any(old in text for text in texts)]:
        raise InputError(
            f"No message, document or description of the request holds {missing[0]!r:.80}. "
            "Give the text exactly as it was sent; `tokenglass show` prints it."
        )
    pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))
    return edited(request, lambda _, text: pattern.sub(lambda found: replacements[found[0]], text))


def with_system(request: Request, system: str) -> Request:
    """Put a system prompt in place of the first message, if that is one, or else before it."""
    if request.messages is None:
        raise InputError("A system prompt needs a chat, and this request is a raw text. Use --replace.")
    if not isinstance(system, str):
        raise invalid("system", system, "a text")
    first, *rest = request.messages
    if first["role"] in PINNED:
        return replace(request, messages=(with_text_parts(first, [system]), *rest))
    messages = ({"role": "system", "content": system}, *request.messages)
    return replace(request, messages=messages, summaries=tuple(n + 1 for n in request.summaries))
