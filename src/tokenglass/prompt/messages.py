"""Chat messages, checked and brought to one form."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import require_unicode
from tokenglass.runs.checks import not_json
from tokenglass.runs.record import TEXT_PARTS, Request

ROLES = ("system", "developer", "user", "assistant", "tool")
MOST_MESSAGES, DEEPEST = 100_000, 64
Message = dict[str, Any]


def _depth_allowed(value: Any, left: int) -> bool:
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return left > 0 and all(_depth_allowed(item, left - 1) for item in inner)


def json_copy(value: Any, name: str) -> Any:
    """A copy as the run file will hold it, so that a replay gives the template the very same values."""
    if not _depth_allowed(value, DEEPEST):
        raise InputError(f"{name} nests more than {DEEPEST} levels deep. Flatten it.")
    try:
        text = json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be recorded ({error}). Use text, numbers, lists and dicts.") from None
    require_unicode(text)
    copy = json.loads(text)
    if ("NaN" in text or "Infinity" in text) and (fault := not_json(copy, name)):
        raise InputError(f"{fault}, so JSON cannot hold it. Give a finite one.")
    return copy


def text_parts(message: Message) -> list[str]:
    """Return the texts that a message's content joins by line ends. One that was edited since is a single text."""
    content, lengths = message["content"], message.get(TEXT_PARTS)
    if not isinstance(lengths, list) or not all(type(length) is int and length >= 0 for length in lengths):
        return [content]
    starts = accumulate((length + 1 for length in lengths), initial=0)
    texts = [content[start : start + length] for start, length in zip(starts, lengths, strict=False)]
    return texts if texts and list(map(len, texts)) == lengths and "\n".join(texts) == content else [content]


def with_text_parts(message: Message, texts: Sequence[str]) -> Message:
    """Return the message with these texts as its content."""
    rest = {key: value for key, value in message.items() if key != TEXT_PARTS} | {"content": "\n".join(texts)}
    return rest | {TEXT_PARTS: list(map(len, texts))} if len(texts) > 1 else rest


def _texts(message: Message, name: str) -> list[str]:
    content = message.get("content")
    if content is None and (message["role"] == "assistant" or message.get("tool_calls")):
        content = message.get("refusal", "")  # where OpenAI puts the words of an answer that declines
    if isinstance(content, str):
        return text_parts(message | {"content": content})
    if not isinstance(content, list):
        raise InputError(f"{name} has no text as its content, but {content!r:.80}. Give a string, or text parts.")
    for number, part in enumerate(content, 1):
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise InputError(
                f'{name} has no text in part {number}: {part!r:.80}. Give {{"type": "text", "text": ...}}.'
            )
    return [part["text"] for part in content]


def _checked(given: Any, name: str) -> Message:
    if not isinstance(given, Mapping):
        raise InputError(f"{name} needs a role, and is {given!r:.80}. Give a dict with a role and a content.")
    if (role := given.get("role")) not in ROLES:
        found = "" if role is None else f" other than {role!r:.80}"
        raise InputError(f"{name} needs a role{found}. Give one of {', '.join(ROLES)}.")
    message: Message = json_copy({key: value for key, value in given.items() if value is not None}, name)
    if not isinstance(calls := message.get("tool_calls", []), list) or not all(map(called_name, calls)):
        raise InputError(f"{name} has a tool call without a function name. Give each call one.")
    message = with_text_parts(message, _texts(message, name))
    for function in map(called_function, calls):
        function["arguments"] = _as_object(function.get("arguments", {}))
    return {key: value for key, value in message.items() if calls or key != "tool_calls"}


def _as_object(arguments: Any) -> Any:
    """Parse arguments that are JSON in a string, since templates want the object. Malformed ones stay."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        parsed = json.loads(arguments.strip() or "{}")
        json_copy([[[[parsed]]]], "arguments")  # as deep as they lie in their message
    except (ValueError, RecursionError):
        return arguments
    return parsed if isinstance(parsed, dict) else arguments


def called_function(call: Any) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    return function if isinstance(function, dict) else {}


def called_name(call: Any) -> str | None:
    name = called_function(call).get("name")
    return name if isinstance(name, str) else None


def as_messages(prompt: str | Iterable[Any], system: str | None = None) -> tuple[Message, ...]:
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(given, Sequence) or not 0 < len(given) <= MOST_MESSAGES:
        raise InputError(f"A chat needs a string, or a list of 1 to {MOST_MESSAGES:,} messages.")
    first = [] if system is None else [_checked({"role": "system", "content": system}, "The system prompt")]
    return (*first, *(_checked(message, f"Message {n}") for n, message in enumerate(given, 1)))


def messages_of(request: Request) -> tuple[Message, ...]:
    """The messages, or a raw text as one from the user."""
    return ({"role": "user", "content": request.text or ""},) if request.messages is None else request.messages
