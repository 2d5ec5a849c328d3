"""From the body that an application sent to the request and settings of its record."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.prompt.messages import as_messages
from tokenglass.remote.endpoint import CHAT, COMPLETIONS
from tokenglass.remote.outgoing import SENT
from tokenglass.runs.record import Exchange, Request, Run
from tokenglass.sampling.settings import Settings, checked, resolve

ABOUT_THE_REPLY = ("stream", "stream_options", "logprobs", "top_logprobs", "user", "metadata", "store")
NOT_TEXT = "The request holds images, sound or files. The record names each, and does not keep it."
HELD_UPSTREAM = "The request goes on from messages that the endpoint holds, and that are not in this record."
_IN_ANY_CHAT = (*SENT, "model", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort")


def refuse_partial(run: Run) -> None:
    """Refuse to ask a request again whose record lacks some of it."""
    lacking = {NOT_TEXT: "images, sound or files", HELD_UPSTREAM: "earlier messages"}
    for notice in lacking.keys() & run.notices:
        raise InputError(f"Run {run.id} lacks the {lacking[notice]} of its request, so it cannot be asked again.")


def foreign_fields(exchange: Exchange | None) -> list[str]:
    """Name the fields of a request to another API that are not sent when it is asked again, as a chat completion."""
    if exchange is None or exchange.route in (CHAT, COMPLETIONS):
        return []
    return [name for name in exchange.parameters if name not in (*_IN_ANY_CHAT, *ABOUT_THE_REPLY)]


def settings_in(body: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
    """Read settings and their sources. The endpoint chooses what is unsent; the exchange keeps what does not fit."""
    given = {name: body.get(name) for name in SENT}
    given["max_tokens"] = body.get("max_completion_tokens", given["max_tokens"])
    given["top_logprobs"] = body.get("top_logprobs", body.get("logprobs"))
    fitting: dict[str, Any] = {}
    for name, value in given.items():
        with suppress(InputError):
            fitting |= checked({name: value})
    settings, sources = resolve({"endpoint": {"seed": 0, "top_logprobs": 0}, "request": fitting})
    return settings, {name: source if source == "request" else "endpoint" for name, source in sources.items()}


def _as_text(message: Any, notices: list[str]) -> Any:
    if not isinstance(message, dict):
        return message
    content = message.get("content") or ""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        if NOT_TEXT not in notices and not all("text" in part for part in content):
            notices.append(NOT_TEXT)
        content = [part if "text" in part else {"text": f"[{part.get('type')}]"} for part in content]
    return message | {"content": content} | ({"role": "tool"} if message.get("role") == "function" else {})


def _chat(body: Mapping[str, Any], notices: list[str]) -> Request:
    if not isinstance(messages := body.get("messages"), list):
        raise InputError("It has no list of messages.")
    schema = None
    match body.get("response_format"):
        case {"json_schema": {"schema": dict(given)}}:
            schema = given
        case {"type": "json_object"}:
            schema = {"type": "object"}
    tools, choice = body.get("tools"), body.get("tool_choice")
    return Request(
        messages=as_messages([_as_text(message, notices) for message in messages]),
        schema=schema,
        tools=tuple(tool for tool in tools if isinstance(tool, dict)) if isinstance(tools, list) else (),
        tool_choice=choice if isinstance(choice, str | dict) else None,
        parallel_tool_calls=body.get("parallel_tool_calls") is not False,
    )


def _is_ids(prompt: Any) -> bool:
    return isinstance(prompt, list) and all(type(token) is int and 0 <= token < 2**31 for token in prompt)


def requests_in(route: str, body: Mapping[str, Any]) -> tuple[list[Request], list[str]]:
    """Return a request for each prompt, and the notices."""
    notices: list[str] = []
    if route == CHAT or (route != COMPLETIONS and "messages" in body):
        return [_chat(body, notices)], notices
    prompt = body.get("prompt")
    prompts = prompt if isinstance(prompt, list) and not _is_ids(prompt) else [prompt]
    if not all(isinstance(one, str) or _is_ids(one) for one in prompts):
        raise InputError("Its prompt is neither text nor token ids.")
    return [Request(text=one) if isinstance(one, str) else Request(ids=tuple(one or ())) for one in prompts], notices
