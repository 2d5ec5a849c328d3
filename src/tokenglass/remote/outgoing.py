"""From a request and its settings to the body that an endpoint is sent, and to the record's account of it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.files import TEXT_LIMIT
from tokenglass.prompt.assembly import hashed, label_messages
from tokenglass.prompt.layout import attached, empty_notices
from tokenglass.prompt.messages import Message, called_function, messages_of, with_text_parts
from tokenglass.remote.endpoint import CHAT, COMPLETIONS, OPENAI, OPENROUTER
from tokenglass.runs.record import INSTRUCTIONS, Part, Prompt, Request, hash_of_text
from tokenglass.sampling.settings import BAN, Settings, checked
from tokenglass.text.tool_formats.syntax import write_arguments

STANDARD = ("temperature", "top_p", "seed", "logit_bias", "presence_penalty", "frequency_penalty", "max_tokens", "stop")
EXTENSIONS = ("top_k", "min_p", "repetition_penalty", "ignore_eos")
SENT = (*STANDARD, *EXTENSIONS, "top_logprobs")
Passage = tuple[str, str, str]  # a part's source, name and text


def _contents(request: Request) -> list[list[Passage]]:
    """Return the pieces of each message, or of the one raw text. Blank lines go with the piece before them."""
    messages = messages_of(request)
    contents: list[list[Passage]] = []
    for sent in attached(replace(request, messages=messages), label_messages(messages, request.summaries)):
        pieces: list[Passage] = []
        for label, text in sent.labelled:
            source, name, before = (*label, "") if label else pieces.pop()
            pieces.append((source, name, before + text))
        contents.append(pieces)
    return contents


def prompt_of(request: Request) -> Prompt:
    """The texts that were sent, end to end. What the endpoint's template makes of them cannot be seen."""
    pieces = [piece for content in _contents(request) for piece in content if piece[2]]
    parts, start = [], 0
    for source, name, text in pieces:
        parts.append(Part(source, name, hash_of_text(text), (0, 0), (start, start := start + len(text))))
    if start > TEXT_LIMIT:
        raise InputError(f"The prompt is longer than the limit of {TEXT_LIMIT:,} characters. Shorten it.")
    return Prompt("".join(text for *_, text in pieces), (), (), tuple(parts), hashed(request.left_out))


def _on_the_wire(message: Message, content: str) -> Message:
    def call(given: dict[str, Any]) -> dict[str, Any]:
        function = called_function(given)
        arguments = write_arguments(function.get("arguments", {}))
        outer = given if "function" in given else {}
        return {"type": "function", **outer, "function": {"name": function["name"], "arguments": arguments}}

    calls = {"tool_calls": list(map(call, message["tool_calls"]))} if message.get("tool_calls") else {}
    return {key: v for key, v in with_text_parts(message, [content]).items() if key != INSTRUCTIONS} | calls


def fields_of(request: Request) -> Iterator[tuple[str, Any]]:
    """Yield the fields of a body that come from the request, as against its settings."""
    texts = ["".join(text for *_, text in content) for content in _contents(request)]
    if request.messages is None:
        yield "prompt", texts[0] if request.ids is None else list(request.ids)
    else:
        yield "messages", list(map(_on_the_wire, request.messages, texts))
    if request.tools:
        yield "tools", list(request.tools)
        if request.tool_choice is not None:
            yield "tool_choice", request.tool_choice
        if not request.parallel_tool_calls:
            yield "parallel_tool_calls", False
    if request.schema == {"type": "object"}:
        yield "response_format", {"type": "json_object"}
    elif request.schema is not None:
        described = {"name": "answer", "schema": request.schema, "strict": True}  # or OpenAI takes it as a hint
        yield "response_format", {"type": "json_schema", "json_schema": described}


def sendable(request: Request, settings: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The settings, checked, and what the user should know about them."""
    given = checked(settings)
    if unsent := sorted(given.keys() - set(SENT)):
        raise InputError(f"{unsent[0]} cannot be set at an endpoint, which takes {', '.join(SENT)}. Leave it out.")
    if request.interventions:
        raise InputError("Interventions change a model's insides, which an endpoint hides. Use a local model.")
    if request.prefill:
        raise InputError("Endpoints do not agree on how to continue a message, so prefill is for local models.")
    if request.ids is not None and request.documents:
        raise InputError("Documents cannot be added to a prompt of ids. Give the prompt as text.")
    unsure = [name for name in EXTENSIONS if name in given]
    notices = [f"{name} is not in OpenAI's API. It is sent, and some endpoints ignore it." for name in unsure]
    return given, [*notices, *empty_notices(request.documents)]


def route_of(request: Request) -> str:
    return COMPLETIONS if request.messages is None else CHAT


def body_of(request: Request, given: Mapping[str, Any], model: str, host: str, stream: bool) -> dict[str, Any]:
    body = {"model": model, **dict(fields_of(request)), **given}
    top = body.pop("top_logprobs", Settings().top_logprobs)
    body |= {"logprobs": top} if request.messages is None else {"logprobs": True, "top_logprobs": top}
    if "logit_bias" in body:
        body["logit_bias"] = {str(token): -100 if bias == BAN else bias for token, bias in body["logit_bias"].items()}
    if "repetition_penalty" in body and host != OPENROUTER:
        body["repeat_penalty"] = body["repetition_penalty"]  # llama-server's name for it
    if host == OPENAI and "max_tokens" in body and request.messages:
        body["max_completion_tokens"] = body.pop("max_tokens")
    if host == OPENROUTER:
        body["provider"] = {"require_parameters": True}  # or a provider drops what it lacks without a word
    if stream and not request.tools:  # llama-server gives no logprobs in a stream with tools
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    sent: dict[str, Any] = json.loads(json.dumps(body))
    return sent
