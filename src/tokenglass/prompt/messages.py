"""Chat messages, checked and brought to one form."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.runs.record import Request
from tokenglass.text.tokenizer import require_unicode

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
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be recorded ({error}). Use text, numbers, lists and dicts.") from None
    require_unicode(text)
    return json.loads(text)


def _content(message: Message, name: str) -> str:
    content = message.get("content", "" if message.get("tool_calls") else None)
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        return "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"{name} has no text as its content. Give a string, or a list of text parts.")
    return content


def _checked(given: Any, name: str) -> Message:
    if not isinstance(given, Mapping) or given.get("role") not in ROLES:
        raise InputError(f"{name} needs a role. Give a dict with content and one of the roles {', '.join(ROLES)}.")
    message: Message = json_copy({key: value for key, value in given.items() if value is not None}, name)
    if not isinstance(calls := message.get("tool_calls", []), list) or not all(map(called_name, calls)):
        raise InputError(f"{name} has a tool call without a function name. Give each call one.")
    message["content"] = _content(message, name)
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
