"""The routes that the proxy records, and each one's request in the fields of a chat completion."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from tokenglass.base.notices import announce
from tokenglass.remote.endpoint import CHAT, COMPLETIONS, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES
from tokenglass.server.body import check_body, json_object
from tokenglass.server.dialects.anthropic import requests as anthropic
from tokenglass.server.dialects.ollama import requests as ollama
from tokenglass.server.dialects.responses import requests as responses
from tokenglass.server.generation.chat_form import ChatForm, FindRun

Body = dict[str, Any]


@dataclass(frozen=True)
class RecordedApi:
    form: Callable[[Body, FindRun], ChatForm]
    settings_in: str | None = None  # the object that holds the settings, if not the body itself
    has_seed: bool = True


def _responses(body: Body, find: FindRun) -> ChatForm:
    form = responses.as_chat(check_body(responses.ResponsesBody, body), find)
    form.lacks_earlier |= any(body.get(name) for name in ("conversation", "prompt"))
    return form


APIS = {
    **dict.fromkeys((CHAT, COMPLETIONS), RecordedApi(lambda body, _: ChatForm(body))),
    RESPONSES: RecordedApi(_responses, has_seed=False),
    MESSAGES: RecordedApi(
        lambda body, find: anthropic.as_chat(check_body(anthropic.MessagesBody, body), find, whole_system=True),
        has_seed=False,
    ),
    OLLAMA_CHAT: RecordedApi(lambda body, _: ollama.chat_as_chat(check_body(ollama.OllamaChatBody, body)), "options"),
    OLLAMA_GENERATE: RecordedApi(
        lambda body, find: ollama.generate_as_chat(check_body(ollama.GenerateBody, body), find), "options"
    ),
}


def recorded_fields(form: ChatForm, body: Body) -> Body:
    """Return a chat completion's fields, and under their own names those that it has no place for."""
    others = {}
    for name in (*form.ignored, *(refusal.param or "" for refusal in form.refusals)):
        with suppress(KeyError, TypeError):  # a field within a list is part of the messages or the tools
            others[name] = reduce(getitem, name.split("."), body)
    return {name: value for name, value in others.items() if name not in ("images", "prompt", "context")} | form.fields


def with_defaults(route: str, content: bytes, defaults: Mapping[str, Any]) -> bytes:
    """Add the settings of `serve --seed` and `--temperature` to a request that lacks them."""
    if not defaults or (api := APIS.get(route)) is None:
        return content
    body = json_object(content)
    if api.settings_in and body.get(api.settings_in) is None:
        body[api.settings_in] = {}
    if not isinstance(settings := body[api.settings_in] if api.settings_in else body, dict):
        return content
    missing = {name: value for name, value in defaults.items() if settings.get(name) is None}
    if not api.has_seed and missing.pop("seed", None) is not None:
        announce(f"A request to /v1/{route} has no field for a seed, so --seed was not sent.")
    settings |= missing
    return json.dumps(body).encode() if missing else content
